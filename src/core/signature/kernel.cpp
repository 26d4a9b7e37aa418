#include "core/signature/kernel.hpp"

#include <algorithm>
#include <dlspan/error.hpp>
#include <iterator>
#include <utility>

#include "core/signature/annotation.hpp"
#include "core/signature/callback_plan.hpp"
#include "core/signature/choices.hpp"
#include "core/signature/classes.hpp"
#include "core/signature/condition_plan.hpp"
#include "core/signature/defaults.hpp"
#include "core/signature/dtype_plan.hpp"
#include "core/signature/extent_plan.hpp"
#include "core/signature/layout_plan.hpp"
#include "core/tensor/limits.hpp"

namespace dlspan {
namespace {

std::string pattern_of(const Entry& entry) {
  std::string text;
  for (const ShapePattern& shape : entry.brackets) {
    std::vector<std::string> parts;
    std::ranges::transform(shape.extents, std::back_inserter(parts), [](const Expression& each) {
      return each.broadcasts ? "#" + each.text : each.text;
    });
    if (shape.ellipsis) {
      parts.insert(parts.begin() + shape.ellipsis_at,
                   (shape.ellipsis_broadcasts ? "#" : "") + shape.ellipsis->text);
    }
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

/// Takes the entries with no brackets off the end, which name what the function returns.
std::vector<Entry> take_returned(std::vector<Entry>& entries, const DlsFunction& function) {
  std::vector<Entry> returned;
  while (entries.size() > function.parameter_count && entries.back().after_arrow &&
         entries.back().brackets.empty()) {
    const Entry& last = entries.back();
    if (last.optional_output || last.is_scratch || last.like || !last.aliases.empty() ||
        !last.choices.empty()) {
      fail_at(last.name, "a returned value has only a name and a type, and an output has a shape");
    }
    returned.insert(returned.begin(), last);
    if (returned.size() > function.result_count) {
      fail_at(last.name, "the function has no parameter or returned value for this name");
    }
    entries.pop_back();
  }
  if (!returned.empty() && returned.size() != function.result_count) {
    throw SignatureError(0,
                         concat("name all ", function.result_count, " returned values, or none"));
  }
  return returned;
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
  } else if (pairs > (is_value_list(type.kind) ? 1 : 0)) {
    misfit(", which has no shape");
  }
  if (pairs == 0) return;
  const ShapePattern& first = entry.brackets.front();
  if (type.kind != DLS_KIND_TENSOR && (first.extents.size() != 1 || first.ellipsis)) {
    misfit(", whose length is one extent");
  }
  const ShapePattern& shape = entry.brackets.back();
  const auto count = std::ssize(shape.extents);
  const int limit = max_rank_of(type);
  if (count > limit) fail_at(name, "the rank of ", name.text, " can be at most ", limit);
  if (is_value_list(type.kind) || type.rank == DLS_ANY_RANK) return;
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
  if (entry.is_scratch && (parameter.is_list() || parameter.optional || !entry.aliases.empty())) {
    fail_at(name, "scratch is one tensor, with no '?' and no aliases");
  }
  if (!entry.aliases.empty() && !parameter.written) {
    fail_at(entry.aliases[0], "only a tensor that the kernel writes has aliases");
  }
}

void check_agreement(const Entry& entry, const DlsType& first, const DlsType& other) {
  const bool same_kind = first.kind == other.kind ||
                         (is_number(first.kind) && is_number(other.kind)) ||
                         (is_number_list(first.kind) && is_number_list(other.kind));
  const int differing = first.flags ^ other.flags;
  if (same_kind && (differing & (DLS_TYPE_OPTIONAL | DLS_TYPE_WRITABLE)) == 0) return;
  fail_at(entry.name, "the overloads disagree on ", entry.name.text, ": ", to_string(first),
          " in one, ", to_string(other), " in another");
}

class Builder {
 public:
  Builder(Kernel& kernel, Signature&& signature)
      : kernel_(kernel),
        entries_(std::move(signature.entries)),
        conditions_(std::move(signature.conditions)) {}

  void build() {
    check_names(entries_);
    const DlsFunction& first = *kernel_.plans[0].function;
    const std::vector<Entry> returned = take_returned(entries_, first);
    for (const Entry& entry : returned) kernel_.returned_names.push_back(entry.name.text);
    for (const Plan& plan : kernel_.plans) {
      const DlsFunction& function = *plan.function;
      check_count(entries_, function, static_cast<int>(kernel_.signature.size()));
      if (function.result_count != first.result_count ||
          function.returns_tuple != first.returns_tuple) {
        throw SignatureError(0, "the overloads return different numbers of values");
      }
    }
    apply_annotations(kernel_.plans, entries_, returned);
    for (int i = 0; i < std::ssize(entries_); ++i) add_parameter(i);
    plan_objects(kernel_);
    plan_callbacks(kernel_);
    plan_extents(kernel_, entries_);
    plan_dtypes(kernel_, entries_);
    plan_layouts(kernel_, entries_);
    for (Plan& plan : kernel_.plans) complete(plan);
    plan_defaults(kernel_, entries_);
    plan_conditions(kernel_, std::move(conditions_));
    name_results(kernel_.returned_names, first);
    if (kernel_.tensor_lists.empty()) pair_tensors();
    for (const int i : kernel_.scalars) {
      const Param& parameter = kernel_.parameters[i];
      if (parameter.slot >= 0 || parameter.group >= 0) kernel_.sizing_scalars.push_back(i);
    }
    kernel_.has_conditions_or_lists = !kernel_.conditions.empty() || !kernel_.list_groups.empty();
    kernel_.has_relations = !kernel_.equations.empty() || kernel_.has_conditions_or_lists ||
                            !kernel_.derived_defaults.empty() || !kernel_.dtype_followers.empty() ||
                            !kernel_.broadcasters.empty();
    kernel_.first_group_slot = static_cast<int>(kernel_.slot_names.size());
    const std::size_t slots = kernel_.slot_of_group(static_cast<int>(kernel_.group_names.size()));
    kernel_.initial_slots.resize(std::max(slots, Kernel::few_slots), unbound);
    kernel_.has_many_slots = slots > Kernel::few_slots;
    kernel_.parameter_count = static_cast<int>(entries_.size());
    kernel_.overloaded = kernel_.plans.size() > 1;
  }

 private:
  void add_parameter(int index) {
    const Entry& entry = entries_[index];
    const DlsType& type = kernel_.plans[0].type(index);
    if (kernel_.accessor != 0 && type.kind == DLS_KIND_CHOICE) {
      fail_at(entry.name, "a property has no choices, and so cannot take an enum; take a string, ",
              "or export a method");
    }
    for (const Plan& plan : kernel_.plans) {
      check_agreement(entry, type, plan.type(index));
      check_brackets(entry, plan.type(index));
      check_choices(entry, plan.type(index));
    }
    if (entry.derived_default) leave_default_to_call(entry, entry.derived_default->column, index);
    Param& parameter = kernel_.parameters.emplace_back();
    parameter.name = entry.name.text;
    parameter.pattern = pattern_of(entry);
    parameter.kind = type.kind;
    parameter.output = entry.after_arrow;
    parameter.keyword_only = entry.keyword_only;
    parameter.optional = has(type, DLS_TYPE_OPTIONAL);
    parameter.written = holds_tensors(type) && has(type, DLS_TYPE_WRITABLE);
    parameter.default_value = entry.default_value;
    for (const Name& choice : entry.choices) parameter.choices.push_back(choice.text);
    if (type.kind == DLS_KIND_CHOICE) parameter.choice_values = plan_choices(entry, kernel_, index);
    check_role(entry, parameter);
    if (entry.dtype_source) parameter.dtype_source = find(*entry.dtype_source);
    if (entry.like) parameter.like = find(*entry.like);
    for (const Name& alias : entry.aliases) parameter.aliases.push_back(find_alias(alias, index));

    if (!entry.keyword_only && !entry.default_value && index > 0 &&
        entries_[index - 1].default_value) {
      fail_at(entry.name, entry.name.text,
              " has no default but follows a parameter with one; put "
              "'*' before it to make it keyword-only");
    }
    if (!entry.is_scratch && kernel_.first_scratch++ != index) {
      fail_at(entry.name, "scratch stands after the other outputs");
    }
    if (!entry.keyword_only) ++kernel_.positional_count;
    if (!entry.after_arrow) ++kernel_.input_count;
    auto& others = type.kind == DLS_KIND_DTYPE ? kernel_.dtypes : kernel_.scalars;
    (parameter.holds_tensors() ? kernel_.tensors : others).push_back(index);
    if (parameter.is_list()) kernel_.tensor_lists.push_back(index);
    if (!parameter.written && kernel_.first_written == index) ++kernel_.first_written;
  }

  /// To every caller the parameter is optional. The checker gives it its value.
  void leave_default_to_call(const Entry& entry, int column, int index) {
    for (Plan& plan : kernel_.plans) {
      DlsType& type = plan.parameters[index];
      if (type.kind != DLS_KIND_INTEGER) {
        throw SignatureError(column,
                             concat("expected a number, a quoted string, True, False, None or a "
                                    "tuple: only an integer's default may be an expression, and ",
                                    entry.name.text, " is ", to_string(type)));
      }
      type.flags |= DLS_TYPE_OPTIONAL;
    }
  }

  void pair_tensors() {
    for (const int written : kernel_.tensors) {
      if (!kernel_.parameters[written].written) continue;
      for (const int other : kernel_.tensors) {
        if (other > written || !kernel_.parameters[other].written) {
          kernel_.pairs.push_back({written, other});
        }
      }
    }
  }

  [[nodiscard]] int find(const Name& name) const {
    for (int i = 0; i < std::ssize(entries_); ++i) {
      if (entries_[i].name.text == name.text) return i;
    }
    fail_at(name, "there is no parameter named ", name.text);
  }

  [[nodiscard]] int find_alias(const Name& name, int owner) const {
    const int index = find(name);
    const Plan& plan = kernel_.plans[0];
    if (index == owner || plan.type(index).kind != plan.type(owner).kind) {
      fail_at(name, "a tensor aliases another tensor, and a list another list");
    }
    return index;
  }

  void complete(Plan& plan) const {
    for (int i = 0; i < std::ssize(entries_); ++i) {
      const Param& parameter = kernel_.parameters[i];
      if (!parameter.choices.empty()) plan.parameters[i].kind = DLS_KIND_CHOICE;
      plan.add_rule(parameter.shape, parameter.output, parameter.like >= 0);
    }
  }

  void name_results(const std::vector<std::string>& returned, const DlsFunction& function) {
    std::vector<std::string>& names = kernel_.result_names;
    for (int i = kernel_.input_count; i < kernel_.first_scratch; ++i) {
      names.push_back(kernel_.parameters[i].name);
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
  std::vector<Condition> conditions_;
};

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

void fail_export(const DlsExport& where, const std::string& name, const SignatureError& error) {
  // One line of the signature around the place, with a caret under it.
  constexpr int context = 60;
  const int start = std::max(0, error.column - context);
  std::string line = std::string(where.signature).substr(start, 2 * context);
  std::ranges::replace_if(line, [](char c) { return c == '\n' || c == '\t' || c == '\r'; }, ' ');
  const std::string caret = std::string(error.column - start, ' ') + '^';
  refuse_export(where, name, concat(error.what(), "\n    ", line, "\n    ", caret));
}

Kernel::Kernel(std::string exported_name, std::span<const DlsExport* const> exports)
    : name(std::move(exported_name)), signature(exports[0]->signature), promises(name, exports) {
  const DlsExport* current = nullptr;
  try {
    for (const DlsExport* entry : exports) {
      current = entry;
      const std::uint32_t role = entry->flags & (DLS_EXPORT_GETTER | DLS_EXPORT_SETTER);
      if (entry != exports[0] && (role | accessor) != 0) {
        throw SignatureError(0, concat("this name is also exported at ", place_of(*exports[0]),
                                       ", and one of them is a property"));
      }
      accessor = role;
      if (without_spaces(entry->signature) != without_spaces(signature)) {
        throw SignatureError(0, concat("this name is also exported at ", place_of(*exports[0]),
                                       ", with another signature"));
      }
      if (entry->function_count == 0) throw SignatureError(0, "the export names no function");
      if (plans.size() + entry->function_count > max_overloads) {
        throw SignatureError(0, concat("a kernel has at most ", max_overloads, " overloads"));
      }
      if (entry->doc != nullptr && doc.empty()) doc = entry->doc;
      keeps_gil |= (entry->flags & DLS_EXPORT_KEEPS_GIL) != 0;
      for (const DlsFunction* function : std::span(entry->functions, entry->function_count)) {
        plans.emplace_back(*function);
      }
    }
    if (!has_python_name(*this)) throw SignatureError(0, "Python cannot spell this kernel's name");
    current = exports[0];
    Builder(*this, parse_signature(signature)).build();
  } catch (const SignatureError& error) {
    fail_export(*current, name, error);
  }
}

int Kernel::find_parameter(std::string_view wanted) const {
  const auto found = std::ranges::find(parameters, wanted, &Param::name);
  return found != parameters.end() ? static_cast<int>(found - parameters.begin()) : -1;
}

}  // namespace dlspan
