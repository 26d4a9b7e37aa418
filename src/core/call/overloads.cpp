#include "core/call/overloads.hpp"

#include <algorithm>
#include <dlspan/error.hpp>
#include <string>

#include "core/tensor/device.hpp"

namespace dlspan {
namespace {

/// The tensor that stands for a tensor or a list when an overload is chosen, or null.
inline const DlsTensor* first_tensor(const Param& parameter, const DlsValue& value) {
  if (parameter.is_list()) return value.size > 0 ? value.items[0].tensor : nullptr;
  return value.size == 0 ? value.tensor : nullptr;
}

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

bool takes_dtypes(const Kernel& kernel, const Plan& plan, const DlsValue* arguments) {
  for (const int i : kernel.tensors) {
    const DType dtype = requested_dtype(kernel, arguments, i);
    if (dtype != DType{} && !plan.rules[i].takes(dtype)) return false;
  }
  return true;
}

bool takes_devices(const Kernel& kernel, const Plan& plan, const DlsValue* arguments) {
  for (const int i : kernel.tensors) {
    const DlsTensor* tensor = first_tensor(kernel.parameters[i], arguments[i]);
    if (tensor != nullptr && !plan.rules[i].takes(tensor->device)) return false;
  }
  return true;
}

template <class Describe>
std::string list_tensors(const Kernel& kernel, Describe describe) {
  std::string text;
  for (const int i : kernel.tensors) {
    const std::string what = describe(i);
    if (!what.empty()) {
      text += concat(text.empty() ? "" : ", ", kernel.parameters[i].name, ": ", what);
    }
  }
  return concat("(", text, ")");
}

[[noreturn]] void fail_no_overload(int status, const Kernel& kernel, const DlsValue* arguments) {
  const bool devices_matter =
      status == DLS_VALUE_ERROR || std::ranges::any_of(kernel.plans, &Plan::uses_device);
  const std::string given = list_tensors(kernel, [&](int i) {
    const DType dtype = requested_dtype(kernel, arguments, i);
    const DlsTensor* tensor = first_tensor(kernel.parameters[i], arguments[i]);
    if (dtype == DType{}) return std::string();
    if (tensor == nullptr || (tensor->device == cpu && !devices_matter)) return to_string(dtype);
    return concat(to_string(dtype), " on ", to_string(tensor->device));
  });
  std::string offered;
  for (const Plan& plan : kernel.plans) {
    offered += "\n  " + list_tensors(kernel, [&](int i) {
                 const DlsType& type = plan.type(i);
                 const char* on_host = devices_matter ? " on cpu" : "";
                 return concat(type.dtype == DType{} ? "any dtype" : to_string(type.dtype),
                               (type.flags & DLS_TYPE_ON_DEVICE) != 0 ? " on cuda" : on_host);
               });
  }
  fail(status, kernel.name, "(): no overload takes ", given, ". These exist:", offered);
}

}  // namespace

std::size_t search_overloads(const Kernel& kernel, const DlsValue* arguments) {
  int status = DLS_TYPE_ERROR;
  for (std::size_t i = 0; i < kernel.plans.size(); ++i) {
    if (!takes_dtypes(kernel, kernel.plans[i], arguments)) continue;
    if (takes_devices(kernel, kernel.plans[i], arguments)) return i;
    status = DLS_VALUE_ERROR;
  }
  fail_no_overload(status, kernel, arguments);
}

const Plan& choose_overload(const Kernel& kernel, const DlsValue* arguments) {
  ChoiceKey key(kernel, arguments);
  for (const int i : kernel.deciders) {
    const DlsTensor* tensor = first_tensor(kernel.parameters[i], arguments[i]);
    key.add(tensor != nullptr ? kind_of(bits_of(tensor->dtype), tensor->device) : 0);
  }
  const Plan* known = key.recall();
  return known != nullptr ? *known : key.remember(search_overloads(kernel, arguments));
}

}  // namespace dlspan
