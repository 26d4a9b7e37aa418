// dlspan's own source of device memory.
#pragma once

#include <dlspan/memory.hpp>

namespace dlspan::cuda {

/// The stream-ordered resource of a device, over the driver's current memory pool there. It lasts
/// until the process ends. A device that does not exist is a ValueError, and so is allocating on a
/// stream of another device. Allocating also calls `release_finished`. The first allocation makes
/// the pool keep its free memory, unless it has a release threshold already.
///
/// It adds no nodes to a graph, so a graph can be replayed any number of times: memory allocated
/// during a capture exists at once, and memory freed on a capturing stream lasts as long as the
/// graph. The work that the stream had before its capture began must be done by then.
MemoryResource& device_resource(int device);

}  // namespace dlspan::cuda
