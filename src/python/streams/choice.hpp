// Which stream a kernel call, a launch or a copy runs on.
#pragma once

#include "cuda/stream.hpp"
#include "python/interop/framework.hpp"
#include "python/interop/reader.hpp"

namespace dlspan::python {

/// It is the choice of `use_stream`, else the stream of the first tensor on the work's device. A
/// tensor whose producer has no stream of its own comes after all the others.
class StreamChoice {
 public:
  explicit StreamChoice(int device) : device_(device) {}

  /// For each tensor, in order.
  [[gnu::always_inline]] void offer(Device where, const StreamRef& stream,
                                    bool needs_hold = false) {
    if (!stream.handle) return;
    is_unanimous_ &= !needs_hold && where.id == device_ &&
                     leader_.handle.value_or(*stream.handle) == *stream.handle;
    if (where.id != device_ || (leader_.handle && (needs_hold || !leader_needs_hold_))) return;
    leader_.handle.emplace(*stream.handle);
    leader_.object = stream.object;
    leader_needs_hold_ = needs_hold;
  }

  [[gnu::always_inline]] void offer(Device where, const Home& home) {
    if (home.is_private) {
      is_unanimous_ = false;
    } else {
      offer(where, home.stream, home.needs_hold);
    }
  }

  /// Call it once. With neither, it is the current stream of `fallback`, else `last_resort`, else
  /// the default one. Both may be null.
  [[nodiscard, gnu::always_inline]] StreamRef&& choose(const Framework* fallback = nullptr,
                                                       const StreamRef* last_resort = nullptr) {
    if (has_chosen_streams()) [[unlikely]] {
      if (StreamRef chosen = chosen_stream(device_); chosen.handle) {
        is_unanimous_ &= !leader_.handle || leader_.handle == chosen.handle;
        leader_ = std::move(chosen);
      }
    }
    if (!leader_.handle && fallback != nullptr) leader_ = fallback->current_stream(device_);
    if (!leader_.handle && last_resort != nullptr) leader_ = *last_resort;
    if (!leader_.handle) leader_.handle = nullptr;
    return std::move(leader_);
  }

  /// Whether every tensor is ready on the stream that was chosen, and none needs to be held.
  [[nodiscard]] bool is_unanimous() const { return is_unanimous_; }

 private:
  int device_;
  StreamRef leader_;
  bool leader_needs_hold_ = false;
  bool is_unanimous_ = true;
};

}  // namespace dlspan::python
