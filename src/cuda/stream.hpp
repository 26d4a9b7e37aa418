// Ordering between streams.
#pragma once

#include <memory>

#include "cuda/context.hpp"

namespace dlspan::cuda {

namespace detail {
void fence_before(Stream work, Stream home);
void fence_after(Stream work, Stream home);
}  // namespace detail

/// Makes what is queued on `work` from now on wait for what is now on `home`, the stream on which a
/// tensor is ready. It never blocks the host, and with equal streams it does not load the driver.
///
/// If `home` is being captured into a graph, this is how `work` joins the capture; the legacy
/// stream cannot, which is a ValueError. If only `work` is being captured, there is no fence.
inline void fence_before(Stream work, Stream home) {
  if (work != home) detail::fence_before(work, home);
}

/// The way back: `home` waits for what is now on `work`, which also keeps a stream-ordered
/// allocator from reusing the tensor early. There is no fence if just one of them is being
/// captured.
inline void fence_after(Stream work, Stream home) {
  if (work != home) detail::fence_after(work, home);
}

/// Whether work on `stream` goes into a graph instead of running.
bool is_capturing(Stream stream);

/// Blocks until the work now on `stream` is done. While it is being captured that is a
/// RuntimeError, which leaves the capture valid.
void synchronize(Stream stream);

struct EventDeleter {
  void operator()(void* event) const noexcept;
};

/// An event may be destroyed while streams still wait for it.
using Event = std::unique_ptr<void, EventDeleter>;

/// A new event that completes with the work now on `stream`.
Event record_event(Stream stream);

}  // namespace dlspan::cuda
