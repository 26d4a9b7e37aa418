// What the dispatch keys and the codes in a torch tensor's struct have been found to mean.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "core/tensor/device.hpp"

namespace dlspan::python {

/// Any threads may use it at once. It forgets nothing.
class TorchKinds {
 public:
  struct Kind {
    std::uint64_t keys;
    std::uint32_t codes;
    std::uint32_t dtype;
    Device device;
    std::int64_t item_bytes;
  };

  [[gnu::always_inline]] const Kind* find(std::uint64_t keys, std::uint32_t codes) {
    // The last one comes first, since the read can go ahead on it before the codes arrive.
    const Kind* kind = last_.load(std::memory_order_acquire);
    if (kind->keys == keys && kind->codes == codes) [[likely]] {
      return kind;
    }
    for (std::size_t slot = first_slot(codes);; ++slot) {
      kind = slots_[slot].load(std::memory_order_acquire);
      if (kind == nullptr) return nullptr;
      if (kind->keys == keys && kind->codes == codes) break;
    }
    last_.store(kind, std::memory_order_release);
    return kind;
  }

  /// It does nothing if there is no room.
  void add(const Kind& kind) {
    auto kept = std::make_unique<Kind>(kind);
    for (std::size_t slot = first_slot(kind.codes); slot + 1 < slots_.size(); ++slot) {
      const Kind* empty = nullptr;
      if (slots_[slot].compare_exchange_strong(empty, kept.get())) return void(kept.release());
    }
  }

 private:
  static std::size_t first_slot(std::uint32_t codes) { return (codes * 0x9e3779b1U) >> 24; }

  static constexpr Kind no_kind{0, 0, 0, {}, 0};  // Every tensor has a dispatch key.
  std::atomic<const Kind*> last_ = &no_kind;
  /// Open addressing. The last slot stays empty, which ends every search.
  std::array<std::atomic<const Kind*>, 256 + 32> slots_{};
};

}  // namespace dlspan::python
