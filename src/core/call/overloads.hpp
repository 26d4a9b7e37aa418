// A kernel's memory of the overloads that the resolver has chosen.
#pragma once

#include <dlspan/abi.h>

#include <bit>
#include <cstddef>

#include "core/signature/kernel.hpp"
#include "core/tensor/limits.hpp"

namespace dlspan {

/// A dtype and a kind of memory in one word. 0 stands for a tensor that is not there.
constexpr std::uint64_t kind_of(std::uint32_t dtype, Device device) {
  return dtype | std::uint64_t{static_cast<std::uint32_t>(device.type)} << 32;
}

/// The kinds of a call's DType arguments, and then of its selectors. A kernel remembers which
/// overload each such sequence chose, by 48 bits of its hash. The choice is still checked in full,
/// so a collision could only cause a refusal.
class OverloadKey {
 public:
  explicit OverloadKey(const Kernel& kernel) : kernel_(kernel) {}
  OverloadKey(const Kernel& kernel, const DlsValue* arguments) : kernel_(kernel) {
    for (const int i : kernel.dtypes) add(arguments[i].size == 0 ? bits_of(arguments[i].dtype) : 0);
  }

  void add(std::uint64_t kind) { hash_ = (std::rotl(hash_, 29) ^ kind ^ 1) * 0x9e3779b97f4a7c15; }

  /// Null if the kernel does not remember.
  [[nodiscard]] const Plan* recall() const {
    // The last choice comes first, since the call can go ahead on it before the hash is known.
    std::uint64_t entry = kernel_.last_overload.load(std::memory_order_relaxed);
    if ((entry ^ hash_) > index_mask) [[unlikely]] {
      entry = slot().load(std::memory_order_relaxed);
      if ((entry ^ hash_) > index_mask) return nullptr;
      kernel_.last_overload.store(entry, std::memory_order_relaxed);
    }
    return &kernel_.plans[entry & index_mask];
  }

  const Plan& remember(std::size_t overload) const {
    slot().store((hash_ & ~index_mask) | overload, std::memory_order_relaxed);
    return kernel_.plans[overload];
  }

 private:
  static constexpr std::uint64_t index_mask = 0xffff;
  static_assert(max_overloads <= index_mask);

  /// Its own or an empty one among a few, so that two keys that meet do not both miss for good.
  [[nodiscard]] std::atomic<std::uint64_t>& slot() const {
    auto& slots = kernel_.known_overloads;
    for (std::size_t step = 0; step < 8; ++step) {
      auto& each = slots[((hash_ >> 56) + step) % slots.size()];
      const std::uint64_t entry = each.load(std::memory_order_relaxed);
      if ((entry ^ hash_) <= index_mask || entry == 0) return each;
    }
    return slots[hash_ >> 56];
  }

  const Kernel& kernel_;
  std::uint64_t hash_ = ~std::uint64_t{0};
};

/// The tensor that stands for a parameter when an overload is chosen, or null.
inline const DlsTensor* first_tensor(const Param& parameter, const DlsValue& value) {
  if (parameter.is_list()) return value.size > 0 ? value.items[0].tensor : nullptr;
  return parameter.kind == DLS_KIND_TENSOR && value.size == 0 ? value.tensor : nullptr;
}

/// As `search_overloads`, but from memory: it may return an overload that the checker then refuses.
const Plan& choose_overload(const Kernel& kernel, const DlsValue* arguments);

}  // namespace dlspan
