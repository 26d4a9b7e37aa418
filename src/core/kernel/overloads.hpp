// Choosing among a kernel's overloads.
#pragma once

#include <dlspan/abi.h>

#include <bit>
#include <cstdint>

#include "core/kernel/kernel.hpp"

namespace dlspan {

/// The tensor that stands for a tensor or a list when an overload is chosen, or null.
inline const DlsTensor* first_tensor(const Param& parameter, const DlsValue& value) {
  if (parameter.is_list()) return value.size > 0 ? value.items[0].tensor : nullptr;
  return value.size == 0 ? value.tensor : nullptr;
}

/// Tries each overload in turn. Throws an error that lists them if none matches.
std::size_t search_overloads(const Kernel& kernel, const DlsValue* arguments);

/// The first overload that takes the dtypes and devices of the tensors and DType arguments given.
/// A lone overload is returned unchecked, since the call's own checks explain a mismatch better.
inline const Overload& choose_overload(const Kernel& kernel, const DlsValue* arguments) {
  if (!kernel.overloaded) return kernel.overloads.front();
  std::uint64_t hash = 0;
  const auto mix = [&hash](DType dtype, std::uint64_t device_type) {
    const std::uint64_t word = std::bit_cast<std::uint32_t>(dtype) | device_type << 32;
    hash = (std::rotl(hash, 29) ^ word ^ 1) * 0x9e3779b97f4a7c15;
  };
  const auto mix_tensor = [&](const DlsTensor* tensor) {
    tensor != nullptr ? mix(tensor->dtype, tensor->device.type) : mix({}, 0);
  };
  for (const int i : kernel.tensors)
    mix_tensor(arguments[i].size == 0 ? arguments[i].tensor : nullptr);
  for (const int i : kernel.tensor_lists)
    mix_tensor(first_tensor(kernel.parameters[i], arguments[i]));
  for (const int i : kernel.dtypes) mix(arguments[i].size == 0 ? arguments[i].dtype : DType{}, 0);

  // An entry is the hash's top 48 bits over the overload's index. The choice is still checked in
  // full, so a collision could only cause a refusal.
  constexpr std::uint64_t index_mask = 0xffff;
  auto& remembered = kernel.choices[hash >> 58];
  std::uint64_t entry = remembered.load(std::memory_order_relaxed);
  if ((entry ^ hash) > index_mask) [[unlikely]] {
    entry = (hash & ~index_mask) | search_overloads(kernel, arguments);
    remembered.store(entry, std::memory_order_relaxed);
  }
  return kernel.overloads[entry & index_mask];
}

}  // namespace dlspan
