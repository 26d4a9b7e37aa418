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
    const bool is_placed = tensor != nullptr && tensor->dtype != DType{};  // A number is not.
    if (is_placed && !plan.rules[i].takes(tensor->device)) return false;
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
                               has(type, DLS_TYPE_ON_DEVICE) ? " on cuda" : on_host);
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

DType dtype_of_number(const Kernel& kernel, const DlsValue* arguments, int parameter) {
  const Param& declared = kernel.parameters[parameter];
  const auto some_overload = [&](auto accept) {
    return std::ranges::any_of(kernel.plans, [&](const Plan& plan) {
      return accept(plan.rules[parameter]) &&
             (!kernel.overloaded ||
              (takes_dtypes(kernel, plan, arguments) && takes_devices(kernel, plan, arguments)));
    });
  };
  const Plan& first = kernel.plans[kernel.overloaded ? search_overloads(kernel, arguments) : 0];
  if (!some_overload([](const TensorRule& rule) { return !rule.on_device; })) {
    fail(DLS_TYPE_ERROR, kernel.name, "(): ", declared.name,
         " must be in CUDA memory, which a number is not; pass a tensor of rank 0");
  }
  const DType own = first.type(parameter).dtype;
  const auto differs = [&](const TensorRule& rule) { return rule.type->dtype != own; };
  if (own != DType{} && !some_overload(differs)) return own;

  const auto offer = [&](int source) {
    const DType dtype = requested_dtype(kernel, arguments, source);
    const auto takes = [&](const TensorRule& rule) { return rule.takes(dtype); };
    return dtype != DType{} && some_overload(takes) ? dtype : DType{};
  };
  DType dtype = declared.dtype_source >= 0 ? offer(declared.dtype_source) : DType{};
  // An input that can have only one dtype, such as a mask, says the least.
  for (const bool asks_fixed : {false, true}) {
    for (const int i : kernel.tensors) {
      if (dtype != DType{}) return dtype;
      const DType its = first.type(i).dtype;
      const auto has_it = [&](const Plan& plan) { return plan.type(i).dtype == its; };
      const bool is_fixed = its != DType{} && std::ranges::all_of(kernel.plans, has_it);
      if (i < kernel.input_count && is_fixed == asks_fixed) dtype = offer(i);
    }
  }
  if (dtype != DType{}) return dtype;
  fail(DLS_TYPE_ERROR, kernel.name, "(): ", declared.name,
       " is a number, and no other input decides its dtype; pass a tensor of rank 0");
}

const Plan& choose_overload(const Kernel& kernel, const DlsValue* arguments) {
  OverloadKey key(kernel, arguments);
  for (const int i : kernel.deciders) {
    const DlsTensor* tensor = first_tensor(kernel.parameters[i], arguments[i]);
    key.add(tensor != nullptr ? kind_of(bits_of(tensor->dtype), tensor->device) : 0);
  }
  const Plan* known = key.recall();
  return known != nullptr ? *known : key.remember(search_overloads(kernel, arguments));
}

}  // namespace dlspan
