#include "core/call/overloads.hpp"

#include <algorithm>
#include <dlspan/error.hpp>
#include <iterator>
#include <string>

#include "core/tensor/device.hpp"

namespace dlspan {
namespace {

/// The dtype that the arguments ask of a parameter, or all zero.
DType requested_dtype(const Kernel& kernel, const DlsValue* arguments, int index) {
  const Param& parameter = kernel.parameters[index];
  if (parameter.kind == DLS_KIND_DTYPE) {
    return arguments[index].size == 0 ? arguments[index].dtype : DType{};
  }
  if (const DlsTensor* tensor = first_tensor(parameter, arguments[index])) return tensor->dtype;
  const bool follows = parameter.dtype_source >= 0 && parameter.output;
  return follows ? requested_dtype(kernel, arguments, parameter.dtype_source) : DType{};
}

bool takes_dtypes(const Kernel& kernel, const Overload& overload, const DlsValue* arguments) {
  for (int i = 0; i < std::ssize(kernel.parameters); ++i) {
    if (!kernel.parameters[i].holds_tensors() || overload.rules[i].dtype == DType{}) continue;
    const DType dtype = requested_dtype(kernel, arguments, i);
    if (dtype != DType{} && dtype != overload.rules[i].dtype) return false;
  }
  return true;
}

bool takes_devices(const Kernel& kernel, const Overload& overload, const DlsValue* arguments) {
  for (int i = 0; i < std::ssize(kernel.parameters); ++i) {
    if (!kernel.parameters[i].holds_tensors()) continue;
    const DlsTensor* tensor = first_tensor(kernel.parameters[i], arguments[i]);
    if (tensor != nullptr && !overload.rules[i].takes(tensor->device)) return false;
  }
  return true;
}

template <class Describe>
std::string list_tensors(const Kernel& kernel, Describe describe) {
  std::string text;
  for (int i = 0; i < std::ssize(kernel.parameters); ++i) {
    if (!kernel.parameters[i].holds_tensors()) continue;
    const std::string what = describe(i);
    if (!what.empty()) {
      text += concat(text.empty() ? "" : ", ", kernel.parameters[i].name, ": ", what);
    }
  }
  return concat("(", text, ")");
}

[[noreturn]] void fail_no_overload(int status, const Kernel& kernel, const DlsValue* arguments) {
  const std::string given = list_tensors(kernel, [&](int i) {
    const DType dtype = requested_dtype(kernel, arguments, i);
    const DlsTensor* tensor = first_tensor(kernel.parameters[i], arguments[i]);
    if (dtype == DType{}) return std::string();
    if (tensor == nullptr || tensor->device == cpu) return to_string(dtype);
    return concat(to_string(dtype), " on ", to_string(tensor->device));
  });
  std::string offered;
  for (const Overload& overload : kernel.overloads) {
    offered += "\n  " + list_tensors(kernel, [&](int i) {
                 const DlsType& type = overload.type(i);
                 return concat(type.dtype == DType{} ? "any dtype" : to_string(type.dtype),
                               (type.flags & DLS_TYPE_ON_DEVICE) != 0 ? " on cuda" : "");
               });
  }
  fail(status, kernel.name, "(): no overload takes ", given, ". These exist:", offered);
}

}  // namespace

std::size_t search_overloads(const Kernel& kernel, const DlsValue* arguments) {
  int status = DLS_TYPE_ERROR;
  for (std::size_t i = 0; i < kernel.overloads.size(); ++i) {
    if (!takes_dtypes(kernel, kernel.overloads[i], arguments)) continue;
    if (takes_devices(kernel, kernel.overloads[i], arguments)) return i;
    status = DLS_VALUE_ERROR;
  }
  fail_no_overload(status, kernel, arguments);
}

const Overload& choose_overload(const Kernel& kernel, const DlsValue* arguments) {
  if (!kernel.overloaded) return kernel.overloads.front();
  ChoiceKey key;
  for (const int i : kernel.deciders) {
    const DlsTensor* tensor = first_tensor(kernel.parameters[i], arguments[i]);
    key.add(tensor != nullptr ? kind_of(tensor->dtype, tensor->device) : 0);
  }
  for (const int i : kernel.dtypes) {
    key.add(arguments[i].size == 0 ? kind_of(arguments[i].dtype, {}) : 0);
  }
  if (const int known = key.recall(kernel); known >= 0) return kernel.overloads[known];
  const std::size_t index = search_overloads(kernel, arguments);
  key.remember(kernel, index);
  return kernel.overloads[index];
}

}  // namespace dlspan
