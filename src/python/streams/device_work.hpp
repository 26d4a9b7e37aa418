// A function that queues work on one device, whether it is a kernel or another module's.
#pragma once

#include "cuda/context.hpp"
#include "python/interop/framework.hpp"
#include "python/streams/ordering.hpp"

namespace dlspan::python {

/// An Ordering that also keeps the stream's context current, and allocates in the stream's order.
class DeviceWork : cuda::ContextScope, public Ordering {
 public:
  /// Throws a ValueError if `work` belongs to another device.
  DeviceWork(int device, StreamRef&& work);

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
