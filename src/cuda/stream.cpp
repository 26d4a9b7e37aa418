#include "cuda/stream.hpp"

#include <dlspan/error.hpp>

namespace dlspan::cuda {
namespace {

void wait_for(Stream waiter, Stream awaited) {
  const ContextScope awaited_scope(awaited);
  const Event event = record_event(awaited);
  const ContextScope waiter_scope(waiter);
  driver().stream_wait_event(waiter.handle, event.get(), 0);
}

}  // namespace

void detail::fence_before(Stream work, Stream home) {
  if (!is_capturing(home)) {
    if (is_capturing(work)) return;
  } else if (work.is_legacy()) {
    fail(DLS_VALUE_ERROR,
         "the tensor's stream is being captured into a graph, which the legacy default stream "
         "cannot join; use the capturing stream or another one that you created");
  }
  wait_for(work, home);
}

void detail::fence_after(Stream work, Stream home) {
  // `home` alone is capturing if it began after fence_before. Waiting for work outside the graph
  // would invalidate its capture.
  if (is_capturing(work) == is_capturing(home)) wait_for(home, work);
}

bool is_capturing(Stream stream) {
  // It never is, and the question is an error while a blocking stream is.
  if (stream.is_legacy()) return false;
  const ContextScope scope(stream);
  int status = cu::capture_none;
  driver().stream_is_capturing(stream.handle, &status);
  return status != cu::capture_none;
}

void synchronize(Stream stream) {
  const ContextScope scope(stream);
  if (is_capturing(stream)) {
    fail(DLS_RUNTIME_ERROR,
         "the host must wait for a stream here, but that stream is being captured into a graph");
  }
  const OutsideCapture outside;
  driver().stream_synchronize(stream.handle);
}

void EventDeleter::operator()(void* event) const noexcept {
  driver().event_destroy.unchecked(event);
}

Event record_event(Stream stream) {
  // An event can be recorded only in the context that it was created in.
  const ContextScope scope(stream);
  void* handle = nullptr;
  driver().event_create(&handle, cu::event_disable_timing);
  Event event(handle);
  driver().event_record(handle, stream.handle);
  return event;
}

}  // namespace dlspan::cuda
