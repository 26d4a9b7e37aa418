// A function that queues work on one device, whether it is a kernel or another module's.
#pragma once

#include <utility>

#include "cuda/context.hpp"
#include "python/interop/framework.hpp"
#include "python/streams/ordering.hpp"

namespace dlspan::python {

/// Picks the stream of such a function: the choice of `use_stream`, else that of its first tensor.
/// A tensor whose producer has no stream of its own comes after all the others.
class StreamChoice {
 public:
  /// Of two tensors with the same `place`, the one offered last wins.
  void offer(const Home& home, int place) {
    const std::pair order(home.needs_hold, place);
    if (!home.stream.handle || (leader_ != nullptr && order_ < order)) return;
    leader_ = &home;
    order_ = order;
  }

  /// With neither, it is the current stream of `fallback`, which may be null, or the default one.
  [[nodiscard]] StreamRef choose(int device, const Framework* fallback = nullptr) const;

 private:
  const Home* leader_ = nullptr;
  std::pair<bool, int> order_;
};

/// An Ordering that also keeps the stream's context current, and allocates in the stream's order.
class DeviceWork : cuda::ContextScope, public Ordering {
 public:
  /// Throws a ValueError if `work` belongs to another device.
  DeviceWork(int device, const StreamRef& work);

  /// Call it after taking memory from a framework, whose pool may hand out what earlier work on its
  /// own stream still uses. Returns whether that is another stream.
  bool join_pool(const Framework& framework);

  /// Device memory that the function may drop at any time. `arena` must outlive this object.
  Owned allocate(const Framework& framework, const TensorRef& tensor, Requirement needed,
                 Arena& arena);

  /// The stream on which a framework's result is ready after `finish`.
  [[nodiscard]] StreamRef ready_for(const Framework& framework) const;
};

}  // namespace dlspan::python
