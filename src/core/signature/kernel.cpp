#include "core/signature/kernel.hpp"

#include <algorithm>
#include <dlspan/error.hpp>
#include <iterator>
#include <variant>

#include "core/signature/dtype_plan.hpp"
#include "core/signature/extent_plan.hpp"
#include "core/tensor/allocation.hpp"
#include "core/tensor/device.hpp"
#include "core/tensor/limits.hpp"

namespace dlspan {
namespace {

template <class... Parts>
[[noreturn]] void fail_at(const Name& name, const Parts&... parts) {
  throw SignatureError(name.column, concat(parts...));
}

bool has(const DlsType& type, int flag) { return (type.flags & flag) != 0; }

std::string pattern_of(const Entry& entry) {
  std::string text;
  for (const ShapePattern& shape : entry.brackets) {
    std::vector<std::string> parts;
    std::ranges::transform(shape.extents, std::back_inserter(parts), &Expression::text);
    if (shape.ellipsis) parts.insert(parts.begin() + shape.ellipsis_at, shape.ellipsis->text);
    text += '[';
    for (const std::string& part : parts) text += concat(text.ends_with('[') ? "" : ", ", part);
    text += ']';
  }
  return text;
}

void check_names(std::span<const Entry> entries) {
  for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
    const Name& name = entry->name;
    if (name.text == "like") {
      fail_at(name, "'like' is reserved for choosing the results' framework");
    }
    if (entry->after_arrow && name.text.starts_with('_')) {
      fail_at(name, "a result's name cannot start with '_', since it may be a named tuple's field");
    }
    const auto same = [&](const Entry& other) { return other.name.text == name.text; };
    if (std::any_of(entries.begin(), entry, same)) fail_at(name, name.text, " is declared twice");
  }
}

/// Takes the bare names off the end, which name what the function returns.
std::vector<std::string> take_returned_names(std::vector<Entry>& entries,
                                             const DlsFunction& function) {
  std::vector<std::string> names;
  while (entries.size() > function.parameter_count && entries.back().after_arrow &&
         entries.back().brackets.empty()) {
    const Entry& last = entries.back();
    if (last.optional_output || last.dtype_source || !last.aliases.empty()) {
      fail_at(last.name, "the name of a returned value stands alone, and an output has a shape");
    }
    names.insert(names.begin(), last.name.text);
    if (names.size() > function.result_count) {
      fail_at(last.name, "the function has no parameter or returned value for this name");
    }
    entries.pop_back();
  }
  if (!names.empty() && names.size() != function.result_count) {
    throw SignatureError(0,
                         concat("name all ", function.result_count, " returned values, or none"));
  }
  return names;
}

void check_count(std::span<const Entry> entries, const DlsFunction& function, int end) {
  if (entries.size() > max_parameters) {
    throw SignatureError(0, concat("a kernel has at most ", max_parameters, " parameters"));
  }
  const std::size_t count = function.parameter_count;
  if (entries.size() == count) return;
  throw SignatureError(entries.size() > count ? entries[count].name.column : end,
                       concat("the signature has ", entries.size(),
                              " entries, but the function has ", count, " parameters"));
}

void check_brackets(const Entry& entry, const DlsType& type) {
  const Name& name = entry.name;
  const std::size_t pairs = entry.brackets.size();
  const auto misfit = [&](const char* remedy) {
    fail_at(name, "the function takes ", name.text, " as ", to_string(type), remedy);
  };
  if (type.kind == DLS_KIND_TENSOR) {
    if (pairs != 1) misfit(", which needs one pair of brackets: [n], [...] or []");
  } else if (type.kind == DLS_KIND_TENSOR_LIST) {
    if (pairs != 2) misfit(", which needs a length and a shape: [t][...]");
  } else if (pairs > (type.kind == DLS_KIND_INTEGER_LIST ? 1 : 0)) {
    misfit(", which has no shape");
  }
  if (pairs == 0) return;
  const ShapePattern& first = entry.brackets.front();
  if (type.kind != DLS_KIND_TENSOR && (first.extents.size() != 1 || first.ellipsis)) {
    misfit(", whose length is one extent");
  }
  const ShapePattern& shape = entry.brackets.back();
  const auto count = std::ssize(shape.extents);
  const int limit = has(type, DLS_TYPE_ON_DEVICE) && type.rank == DLS_ANY_RANK ? DLS_MAX_DEVICE_RANK
                                                                               : DLS_MAX_RANK;
  if (count > limit) fail_at(name, "the rank of ", name.text, " can be at most ", limit);
  if (type.kind == DLS_KIND_INTEGER_LIST || type.rank == DLS_ANY_RANK) return;
  if (shape.ellipsis ? count > type.rank : count != type.rank) {
    fail_at(name, name.text, " has ", count, " extents, but its span has rank ", int{type.rank});
  }
}

void check_role(const Entry& entry, const Param& parameter) {
  const Name& name = entry.name;
  if (parameter.output && !parameter.written) {
    fail_at(name, "the output ", name.text, " must be a span of non-const elements");
  }
  if (parameter.output && parameter.optional != entry.optional_output) {
    fail_at(name, "an output has a '?' exactly when the function takes it as a std::optional");
  }
  if (!entry.aliases.empty() && !parameter.written) {
    fail_at(entry.aliases[0], "only a tensor that the kernel writes has aliases");
  }
}

void check_agreement(const Entry& entry, const DlsType& first, const DlsType& other) {
  const bool same_kind = first.kind == other.kind || (is_number(first) && is_number(other));
  const int differing = first.flags ^ other.flags;
  if (same_kind && (differing & (DLS_TYPE_OPTIONAL | DLS_TYPE_WRITABLE)) == 0) return;
  fail_at(entry.name, "the overloads disagree on ", entry.name.text, ": ", to_string(first),
          " in one, ", to_string(other), " in another");
}

/// `literal` as a value of `type`. It points into the literal.
std::optional<DlsValue> value_of(const Literal& literal, const DlsType& type) {
  DlsValue value{};
  const auto* integer = std::get_if<std::int64_t>(&literal);
  const auto* real = std::get_if<double>(&literal);
  const auto* text = std::get_if<std::string>(&literal);
  const auto* list = std::get_if<std::vector<std::int64_t>>(&literal);
  const auto fits_type = [&](std::int64_t item) { return fits(type.dtype, item); };
  if (std::holds_alternative<None>(literal) && has(type, DLS_TYPE_OPTIONAL)) {
    value.size = DLS_ABSENT;
  } else if (type.kind == DLS_KIND_BOOL && std::holds_alternative<bool>(literal)) {
    value.integer = std::get<bool>(literal) ? 1 : 0;
  } else if (type.kind == DLS_KIND_INTEGER && integer != nullptr && fits_type(*integer)) {
    value.integer = *integer;
  } else if (type.kind == DLS_KIND_REAL && (real != nullptr || integer != nullptr)) {
    value.real = real != nullptr ? *real : static_cast<double>(*integer);
  } else if (type.kind == DLS_KIND_STRING && text != nullptr) {
    value.text = text->c_str();
    value.size = std::ssize(*text);
  } else if (type.kind == DLS_KIND_DTYPE && text != nullptr && parse_dtype(*text)) {
    value.dtype = parse_dtype(*text).value_or(DType{});
  } else if (type.kind == DLS_KIND_INTEGER_LIST && list != nullptr &&
             std::ranges::all_of(*list, fits_type)) {
    value.integers = list->data();
    value.size = std::ssize(*list);
  } else {
    return std::nullopt;
  }
  return value;
}

std::uint32_t device_mask(bool (*accepts)(Device)) {
  std::uint32_t mask = 0;
  for (int type = 0; type < 32; ++type) mask |= std::uint32_t{accepts({type, 0})} << type;
  return mask;
}

TensorRule rule_for(const Param& parameter, int index, const DlsType& type) {
  const bool on_device = has(type, DLS_TYPE_ON_DEVICE);
  int min_rank = static_cast<int>(parameter.shape.slots.size());
  int max_rank = min_rank;
  if (parameter.shape.group >= 0) max_rank = on_device ? DLS_MAX_DEVICE_RANK : DLS_MAX_RANK;
  if (type.rank != DLS_ANY_RANK) min_rank = max_rank = std::uint8_t(type.rank);
  return {
      type.dtype,
      device_mask(on_device ? is_cuda_memory : is_host_accessible),
      static_cast<std::uint8_t>(index),
      static_cast<std::uint8_t>(min_rank),
      static_cast<std::uint8_t>(max_rank),
      parameter.written,
      type.dtype != DType{} && type.layout != DLS_LAYOUT_COLUMN_MAJOR && type.row_alignment == 0,
      static_cast<std::uint32_t>(element_alignment(type, type.dtype) - 1),
      &parameter.shape};
}

class Builder {
 public:
  explicit Builder(Kernel& kernel) : kernel_(kernel), entries_(parse_signature(kernel.signature)) {}

  void build() {
    check_names(entries_);
    const DlsFunction& first = *kernel_.overloads[0].function;
    const std::vector<std::string> returned = take_returned_names(entries_, first);
    for (const Overload& overload : kernel_.overloads) {
      const DlsFunction& function = *overload.function;
      check_count(entries_, function, static_cast<int>(kernel_.signature.size()));
      if (function.result_count != first.result_count ||
          function.returns_tuple != first.returns_tuple) {
        throw SignatureError(0, "the overloads return different numbers of values");
      }
    }
    for (int i = 0; i < std::ssize(entries_); ++i) add_parameter(i);
    plan_extents(kernel_, entries_);
    plan_dtypes(kernel_, entries_);
    for (Overload& overload : kernel_.overloads) complete(overload);
    name_results(returned, first);
    for (const int i : kernel_.scalars) {
      const Param& parameter = kernel_.parameters[i];
      if (parameter.slot >= 0 || parameter.group >= 0) kernel_.sizing_scalars.push_back(i);
    }
    kernel_.has_relations = !kernel_.equations.empty() || !kernel_.families.empty() ||
                            !kernel_.sizing_scalars.empty() || !kernel_.dtype_followers.empty() ||
                            !kernel_.group_names.empty();

    kernel_.overloaded = kernel_.overloads.size() > 1;
  }

 private:
  void add_parameter(int index) {
    const Entry& entry = entries_[index];
    const DlsType& type = kernel_.overloads[0].type(index);
    for (const Overload& overload : kernel_.overloads) {
      check_agreement(entry, type, overload.type(index));
      check_brackets(entry, overload.type(index));
    }
    Param& parameter = kernel_.parameters.emplace_back();
    parameter.name = entry.name.text;
    parameter.pattern = pattern_of(entry);
    parameter.kind = type.kind;
    parameter.output = entry.after_arrow;
    parameter.keyword_only = entry.keyword_only;
    parameter.optional = has(type, DLS_TYPE_OPTIONAL);
    parameter.written = has(type, DLS_TYPE_WRITABLE);
    parameter.default_value = entry.default_value;
    check_role(entry, parameter);
    if (entry.dtype_source) parameter.dtype_source = find(*entry.dtype_source);
    for (const Name& alias : entry.aliases) parameter.aliases.push_back(find_alias(alias, index));

    if (!entry.keyword_only && !entry.default_value && index > 0 &&
        entries_[index - 1].default_value) {
      fail_at(entry.name, entry.name.text,
              " has no default but follows a parameter with one; put "
              "'*' before it to make it keyword-only");
    }
    if (!entry.keyword_only) ++kernel_.positional_count;
    if (!entry.after_arrow) ++kernel_.input_count;
    switch (type.kind) {
      case DLS_KIND_TENSOR: kernel_.tensors.push_back(index); break;
      case DLS_KIND_TENSOR_LIST: kernel_.tensor_lists.push_back(index); break;
      case DLS_KIND_DTYPE: kernel_.dtypes.push_back(index); break;
      default: kernel_.scalars.push_back(index);
    }
    if (type.kind == DLS_KIND_TENSOR && parameter.written) kernel_.written_tensors.push_back(index);
  }

  [[nodiscard]] int find(const Name& name) const {
    for (int i = 0; i < std::ssize(entries_); ++i) {
      if (entries_[i].name.text == name.text) return i;
    }
    fail_at(name, "there is no parameter named ", name.text);
  }

  [[nodiscard]] int find_alias(const Name& name, int owner) const {
    const int index = find(name);
    const Overload& overload = kernel_.overloads[0];
    if (index == owner || overload.type(index).kind != overload.type(owner).kind) {
      fail_at(name, "a tensor aliases another tensor, and a list another list");
    }
    return index;
  }

  void complete(Overload& overload) const {
    for (int i = 0; i < std::ssize(entries_); ++i) {
      const Param& parameter = kernel_.parameters[i];
      const DlsType& type = overload.type(i);
      overload.rules.push_back(rule_for(parameter, i, type));

      overload.uses_device |= has(type, DLS_TYPE_ON_DEVICE);
      const auto value = parameter.default_value ? value_of(*parameter.default_value, type)
                                                 : std::optional(DlsValue{});
      if (!value) {
        fail_at(entries_[i].name, "the default of ", parameter.name, " does not fit its type, ",
                to_string(type));
      }
      overload.defaults.push_back(*value);
    }
    overload.has_results = kernel_.input_count < std::ssize(entries_) ||
                           overload.function->result_count > 0 ||
                           overload.function->returns_tuple != 0;
    for (int i = 0; i < overload.function->result_count; ++i) {
      overload.uses_device |= has(overload.function->results[i], DLS_TYPE_ON_DEVICE);
    }
  }

  void name_results(const std::vector<std::string>& returned, const DlsFunction& function) {
    std::vector<std::string>& names = kernel_.result_names;
    for (const Param& parameter : kernel_.parameters) {
      if (parameter.output) names.push_back(parameter.name);
    }
    if (names.empty() && returned.empty()) return;
    names.insert(names.end(), returned.begin(), returned.end());
    for (int i = 0; i < function.result_count && returned.empty(); ++i) {
      std::string name = function.returns_tuple != 0 ? concat("result", i) : "result";
      while (std::ranges::find(names, name) != names.end()) name += '_';
      names.push_back(name);
    }
    if (names.size() == 1 && function.returns_tuple == 0) names.clear();
  }

  Kernel& kernel_;
  std::vector<Entry> entries_;
};

[[noreturn]] void fail_export(const DlsExport& where, const std::string& name,
                              const SignatureError& error) {
  // One line of the signature around the place, with a caret under it.
  constexpr int context = 60;
  const int start = std::max(0, error.column - context);
  std::string line = std::string(where.signature).substr(start, 2 * context);
  std::ranges::replace_if(line, [](char c) { return c == '\n' || c == '\t' || c == '\r'; }, ' ');
  fail(DLS_LOAD_ERROR, where.file, ":", where.line, ": ", name, ": ", error.what(), "\n    ", line,
       "\n    ", std::string(error.column - start, ' '), "^");
}

/// Those inside a quoted default stay.
std::string without_spaces(std::string_view text) {
  std::string kept;
  char quote = 0;
  bool escaped = false;
  for (const char c : text) {
    if (quote != 0 || std::string_view(" \t\r\n").find(c) == text.npos) kept += c;
    if (quote == 0 && (c == '\'' || c == '"')) {
      quote = c;
    } else if (c == quote && !escaped) {
      quote = 0;
    }
    escaped = c == '\\' && !escaped;
  }
  return kept;
}

}  // namespace

Kernel::Kernel(std::string exported_name, std::span<const DlsExport* const> exports)
    : name(std::move(exported_name)), signature(exports[0]->signature) {
  const DlsExport* current = nullptr;
  try {
    for (const DlsExport* entry : exports) {
      current = entry;
      if (without_spaces(entry->signature) != without_spaces(signature)) {
        throw SignatureError(0, concat("this name is also exported at ", exports[0]->file, ":",
                                       exports[0]->line, ", with another signature"));
      }
      if (entry->function_count == 0) throw SignatureError(0, "the export names no function");
      if (overloads.size() + entry->function_count > max_overloads) {
        throw SignatureError(0, concat("a kernel has at most ", max_overloads, " overloads"));
      }
      if (entry->doc != nullptr && doc.empty()) doc = entry->doc;
      keeps_gil |= (entry->flags & DLS_EXPORT_KEEPS_GIL) != 0;
      for (const DlsFunction* function : std::span(entry->functions, entry->function_count)) {
        overloads.push_back({function, {}, {}});
      }
    }
    if (!is_python_name(name)) throw SignatureError(0, "Python cannot spell this kernel's name");
    current = exports[0];
    Builder(*this).build();
  } catch (const SignatureError& error) {
    fail_export(*current, name, error);
  }
}

std::string to_string(const DlsType& type) {
  const std::string element = type.dtype == DType{} ? "" : to_string(type.dtype);
  const std::string tensor =
      concat(has(type, DLS_TYPE_WRITABLE) ? "writable " : "", element, element.empty() ? "" : " ",
             has(type, DLS_TYPE_ON_DEVICE) ? "CUDA " : "", "tensor");
  std::string text;
  switch (type.kind) {
    case DLS_KIND_TENSOR: text = tensor; break;
    case DLS_KIND_TENSOR_LIST: text = concat("list of ", tensor, "s"); break;
    case DLS_KIND_INTEGER_LIST: text = "list of " + element; break;
    case DLS_KIND_STRING: text = "str"; break;
    case DLS_KIND_DTYPE: text = "dtype"; break;
    case DLS_KIND_RESOURCE: text = "memory resource"; break;
    default: text = element;
  }
  return has(type, DLS_TYPE_OPTIONAL) ? "optional " + text : text;
}

}  // namespace dlspan
