// Which stream a kernel call, a launch or a copy runs on.
#pragma once

#include "python/interop/framework.hpp"
#include "python/interop/reader.hpp"

namespace dlspan::python {

/// It is the choice of `use_stream`, else the stream of the first tensor on the work's device. A
/// tensor whose producer has no stream of its own comes after all the others.
class StreamChoice {
 public:
  explicit StreamChoice(int device) : device_(device) {}

  /// For each tensor, in order. `stream` must outlive this object.
  void offer(Device where, const StreamRef& stream, bool needs_hold = false) {
    if (!stream.handle || where.id != device_) return;
    if (leader_ != nullptr && (needs_hold || !leader_needs_hold_)) return;
    leader_ = &stream;
    leader_needs_hold_ = needs_hold;
  }

  /// With neither, it is the current stream of `fallback`, which may be null, or the default one.
  [[nodiscard]] StreamRef choose(const Framework* fallback = nullptr) const {
    StreamRef stream = chosen_stream(device_);
    if (stream.handle) return stream;
    if (leader_ != nullptr) return *leader_;
    if (fallback != nullptr) stream = fallback->current_stream(device_);
    return stream.handle ? stream : StreamRef{nullptr, {}};
  }

 private:
  int device_;
  const StreamRef* leader_ = nullptr;
  bool leader_needs_hold_ = false;
};

}  // namespace dlspan::python
