#include "core/signature/abi_types.hpp"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <dlspan/error.hpp>
#include <dlspan/parameter.hpp>
#include <set>
#include <span>

#include "core/signature/classes.hpp"
#include "core/tensor/limits.hpp"
#include "core/tensor/record.hpp"

namespace dlspan {
namespace {

using detail::feature_of;

// The structs as version 1 first had them. Whatever lies beyond is there only if `size` says so.
constexpr std::size_t least_library = offsetof(DlsLibrary, exports) + sizeof(void*);
constexpr std::size_t least_export = offsetof(DlsExport, functions) + sizeof(void*);
constexpr std::size_t least_function = offsetof(DlsFunction, features);

constexpr int known_type_flags =
    DLS_TYPE_OPTIONAL | DLS_TYPE_WRITABLE | DLS_TYPE_ON_DEVICE | int{DLS_TYPE_BORROWED};
constexpr std::uint32_t known_export_flags =
    DLS_EXPORT_KEEPS_GIL | DLS_EXPORT_GETTER | DLS_EXPORT_SETTER;
constexpr std::uint8_t last_kind = DLS_KIND_STRING_LIST;
constexpr std::uint64_t known_features = (feature_of(last_kind + 1) - 1) | DLS_FEATURE_RECORD;

std::string too_small(const char* name, std::size_t size, std::size_t least) {
  return concat("a ", name, " gives its size as ", size, ", but has at least ", least, " bytes");
}

/// Which rule a type breaks. Like the next two, it is empty if none.
std::string problem_with(const DlsType& type) {
  if (type.kind > last_kind) return concat("has the unknown kind ", type.kind);
  if (type.layout > DLS_LAYOUT_UNIT_STRIDE) return concat("has the unknown layout ", type.layout);
  if ((type.flags & ~known_type_flags) != 0) return concat("has unknown flags, ", type.flags);
  if (has(type, DLS_TYPE_BORROWED) && type.kind != DLS_KIND_OBJECT)
    return "is borrowed, but no object";
  if (!holds_tensors(type)) {
    const int allowed =
        DLS_TYPE_OPTIONAL |
        (type.kind == DLS_KIND_OBJECT ? DLS_TYPE_WRITABLE | int{DLS_TYPE_BORROWED} : 0);
    if ((type.flags & ~allowed) != 0) return "has a flag that only a tensor may have";
    if (type.kind == DLS_KIND_CHOICE && type.rank < DLS_ANY_RANK) return "has a negative rank";
    const DType dtype = type.dtype;
    const bool is_integer = dtype.code <= DLS_UINT && dtype.bits > 0 && dtype.bits <= 64;
    return !holds_integers(type) || is_integer || dtype == DType{} ? "" : "has no integer's dtype";
  }
  if (type.rank < DLS_ANY_RANK || type.rank > DLS_MAX_RANK) {
    return concat("has rank ", int{type.rank});
  }
  if (type.dtype != DType{} && itemsize(type.dtype) == 0) return "has a dtype of no bits or lanes";
  const bool aligns = std::popcount(type.alignment) <= 1 && std::popcount(type.row_alignment) <= 1;
  return aligns ? "" : "has an alignment that is no power of two";
}

std::string problem_among(const char* role, const DlsType* types, int count,
                          std::uint64_t features) {
  if (count > 0 && types == nullptr) return concat("the types of its ", role, "s are null");
  for (int i = 0; i < count; ++i) {
    std::string problem = problem_with(types[i]);
    if (problem.empty() && (feature_of(types[i].kind) & ~features) != 0) {
      problem = concat("has the kind ", types[i].kind, ", whose feature the function lacks");
    }
    if (!problem.empty()) return concat(role, " ", i + 1, " ", problem);
  }
  return "";
}

std::string problem_with_records(const DlsFunction& function) {
  const auto records = records_of(function);
  for (int i = 0; i < function.parameter_count + function.result_count; ++i) {
    const int result = i - function.parameter_count;
    const DlsType& type = result < 0 ? function.parameters[i] : function.results[result];
    if (!holds_tensors(type) || !is_record(type.dtype)) continue;
    if (records.empty() || records[i] == nullptr || records[i]->bytes != type.dtype.lanes) {
      return "a tensor's dtype is a record's, but `records` has none of its size";
    }
    try {
      intern_record(*records[i]);
    } catch (const Error& error) {
      return error.what();
    }
  }
  return "";
}

std::string problem_with_callback(const DlsFunction* type) {
  if (type == nullptr || type->size < offsetof(DlsFunction, callbacks))
    return "is null or incomplete";
  if (type->parameter_count > max_parameters || type->result_count > 1) {
    return "has too many parameters or results";
  }
  std::string problem =
      problem_among("parameter", type->parameters, type->parameter_count, known_features);
  if (problem.empty())
    problem = problem_among("result", type->results, type->result_count, known_features);
  if (problem.empty()) problem = problem_with_records(*type);
  if (!problem.empty()) return "is wrong: " + problem;
  const auto is_plain_number = [](const DlsType& each) {
    return is_number(each.kind) && each.flags == 0;
  };
  const auto can_pass = [&](const DlsType& each) {
    return is_plain_number(each) ||
           (each.kind == DLS_KIND_TENSOR && (each.flags & ~DLS_TYPE_WRITABLE) == 0);
  };
  const bool is_sound =
      std::ranges::all_of(std::span(type->parameters, type->parameter_count), can_pass) &&
      std::ranges::all_of(std::span(type->results, type->result_count), is_plain_number);
  return is_sound ? "" : "takes more than numbers and host tensors, or returns no number";
}

std::string problem_with_callbacks(const DlsFunction& function) {
  if (std::ranges::count(std::span(function.results, function.result_count), DLS_KIND_CALLBACK,
                         &DlsType::kind) > 0) {
    return "a callback can only be a parameter";
  }
  if (function.size < offsetof(DlsFunction, callbacks) + sizeof(void*) ||
      function.callbacks == nullptr) {
    return "it has the feature of callbacks, but no `callbacks`";
  }
  for (int i = 0; i < function.parameter_count; ++i) {
    if (function.parameters[i].kind != DLS_KIND_CALLBACK) continue;
    const std::string problem = problem_with_callback(function.callbacks[i]);
    if (!problem.empty())
      return concat("the type of the callback at parameter ", i + 1, " ", problem);
  }
  return "";
}

std::string problem_with_enums(const DlsFunction& function) {
  for (int i = 0; i < function.parameter_count; ++i) {
    const DlsEnum* type = enum_at(function, i);
    if (type != nullptr && (type->size < offsetof(DlsEnum, is_listed) + 1 ||
                            type->names == nullptr || type->values == nullptr)) {
      return "a DlsEnum is incomplete";
    }
  }
  return "";
}

std::string problem_of(const DlsFunction* function) {
  if (function == nullptr) return "a function is null";
  if (function->size < least_function) {
    return too_small("DlsFunction", function->size, least_function);
  }
  const bool has_features = function->size >= least_function + sizeof function->features;
  const std::uint64_t features = has_features ? function->features : 0;
  if (const std::uint64_t unknown = features & ~known_features) {
    return concat("it needs feature ", std::countr_zero(unknown),
                  " of the ABI, which this dlspan lacks; upgrade dlspan");
  }
  if (function->call == nullptr) return "its `call` is null";
  if (function->result_count > 1 && function->returns_tuple == 0) {
    return "it has several results, but `returns_tuple` is 0";
  }
  std::string problem =
      problem_among("parameter", function->parameters, function->parameter_count, features);
  if (!problem.empty()) return problem;
  if (std::ranges::count(std::span(function->parameters, function->parameter_count),
                         DLS_KIND_RESOURCE, &DlsType::kind) > 0) {
    return "a memory resource can only be a result";
  }
  problem = problem_among("result", function->results, function->result_count, features);
  if (!problem.empty()) return problem;
  if (std::ranges::count(std::span(function->results, function->result_count), DLS_KIND_CHOICE,
                         &DlsType::kind) > 0) {
    return "a choice can only be a parameter";
  }
  if ((features & DLS_FEATURE_CALLBACK) != 0) problem = problem_with_callbacks(*function);
  if (problem.empty()) problem = problem_with_records(*function);
  if (problem.empty()) problem = problem_with_enums(*function);
  if (!problem.empty()) return problem;
  return (features & feature_of(DLS_KIND_OBJECT)) != 0 ? problem_with_classes(*function) : "";
}

void check_export(const DlsExport& entry) {
  if (entry.size < least_export) {
    fail(DLS_LOAD_ERROR, too_small("DlsExport", entry.size, least_export));
  }
  const auto refuse = [&](const std::string& problem) {
    refuse_export(entry, entry.name != nullptr ? entry.name : "an export", problem);
  };
  if (entry.name == nullptr || entry.signature == nullptr || entry.functions == nullptr) {
    refuse("its name, its signature or its list of functions is null");
  }
  if ((entry.flags & ~known_export_flags) != 0)
    refuse(concat("it has unknown flags, ", entry.flags));
  for (const DlsFunction* function : std::span(entry.functions, entry.function_count)) {
    if (const std::string problem = problem_of(function); !problem.empty()) refuse(problem);
  }
}

}  // namespace

std::span<const DlsRecord* const> records_of(const DlsFunction& function) {
  const bool has_field = function.size >= offsetof(DlsFunction, records) + sizeof(void*);
  if (!has_field || (function.features & DLS_FEATURE_RECORD) == 0 || function.records == nullptr)
    return {};
  return {function.records, std::size_t(function.parameter_count) + function.result_count};
}

const DlsEnum* enum_at(const DlsFunction& function, int parameter) {
  const bool has_field = function.size >= offsetof(DlsFunction, enums) + sizeof(void*);
  return has_field && function.enums != nullptr ? function.enums[parameter] : nullptr;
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
    case DLS_KIND_INTEGER_LIST:
    case DLS_KIND_REAL_LIST: text = "list of " + element; break;
    case DLS_KIND_STRING: text = "str"; break;
    case DLS_KIND_STRING_LIST: text = "list of str"; break;
    case DLS_KIND_CALLBACK: text = "callback"; break;
    case DLS_KIND_CHOICE: text = "enum"; break;
    case DLS_KIND_DTYPE: text = "dtype"; break;
    case DLS_KIND_RESOURCE: text = "memory resource"; break;
    case DLS_KIND_OBJECT: text = "object"; break;
    default: text = element;
  }
  return has(type, DLS_TYPE_OPTIONAL) ? "optional " + text : text;
}

std::string place_of(const DlsExport& entry) {
  return concat(entry.file != nullptr ? entry.file : "an unknown file", ":", entry.line);
}

void refuse_export(const DlsExport& entry, std::string_view name, const std::string& problem) {
  fail(DLS_LOAD_ERROR, place_of(entry), ": ", name, ": ", problem);
}

void check_tensor_type(const DlsType& type) {
  if (type.kind != DLS_KIND_TENSOR || !problem_with(type).empty() ||
      (type.dtype != DType{} && !is_known(type.dtype))) {
    fail(DLS_VALUE_ERROR, "a DlsType does not describe a tensor; make it with dls_tensor_type()");
  }
}

std::vector<const DlsExport*> checked_exports(const DlsLibrary& table) {
  if (table.size < least_library) {
    fail(DLS_LOAD_ERROR, too_small("DlsLibrary", table.size, least_library));
  }
  if (table.abi_version > DLS_ABI_VERSION_WITH_FEATURES) {
    fail(DLS_LOAD_ERROR, "the library has ABI version ", table.abi_version,
         ", but this dlspan knows ", int{DLS_ABI_VERSION_WITH_FEATURES},
         " at most; upgrade dlspan");
  }
  std::vector<const DlsExport*> exports;
  std::set<const DlsExport*> seen;
  for (const DlsExport* entry = table.exports; entry != nullptr; entry = entry->next) {
    if (!seen.insert(entry).second) fail(DLS_LOAD_ERROR, "the list of exports runs in a circle");
    check_export(*entry);
    exports.push_back(entry);
  }
  std::ranges::reverse(exports);
  return exports;
}

}  // namespace dlspan
