// Choosing among a kernel's overloads.
#pragma once

#include <dlspan/abi.h>

#include <bit>
#include <cstdint>

#include "core/signature/kernel.hpp"
#include "core/tensor/limits.hpp"

namespace dlspan {

/// The tensor that stands for a tensor or a list when an overload is chosen, or null.
inline const DlsTensor* first_tensor(const Param& parameter, const DlsValue& value) {
  if (parameter.is_list()) return value.size > 0 ? value.items[0].tensor : nullptr;
  return value.size == 0 ? value.tensor : nullptr;
}

/// A dtype and a kind of memory in one word. 0 stands for a tensor that is not there.
constexpr std::uint64_t kind_of(DType dtype, Device device) {
  return std::bit_cast<std::uint32_t>(dtype) | std::uint64_t(std::uint32_t(device.type)) << 32;
}

/// The kinds of a call's deciders, in their order, and then of its DType arguments. A kernel
/// remembers which overload each such sequence chose, by 48 bits of its hash. The choice is still
/// checked in full, so a collision could only cause a refusal.
class ChoiceKey {
 public:
  void add(std::uint64_t kind) { hash_ = (std::rotl(hash_, 29) ^ kind ^ 1) * 0x9e3779b97f4a7c15; }

  /// The overload's index, or -1 if the kernel does not remember.
  [[nodiscard]] int recall(const Kernel& kernel) const {
    const std::uint64_t entry = kernel.choices[hash_ >> 56].load(std::memory_order_relaxed);
    return (entry ^ hash_) <= index_mask ? static_cast<int>(entry & index_mask) : -1;
  }

  void remember(const Kernel& kernel, std::size_t overload) const {
    kernel.choices[hash_ >> 56].store((hash_ & ~index_mask) | overload, std::memory_order_relaxed);
  }

 private:
  static constexpr std::uint64_t index_mask = 0xffff;
  static_assert(max_overloads <= index_mask);

  std::uint64_t hash_ = ~std::uint64_t{0};
};

/// The first overload that takes the dtypes and devices of the tensors and DType arguments given.
/// Throws an error that lists them all if none does.
std::size_t search_overloads(const Kernel& kernel, const DlsValue* arguments);

/// The same, but quickly: it may return an overload that Binding then refuses.
const Overload& choose_overload(const Kernel& kernel, const DlsValue* arguments);

}  // namespace dlspan
