#include "cuda/hold.hpp"

#include <algorithm>
#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <tuple>

#include "core/platform/fork_safe_mutex.hpp"
#include "cuda/stream.hpp"

namespace dlspan::cuda {
namespace {

using Flag = std::shared_ptr<std::atomic<bool>>;

struct Held {
  Release release;
  void* owner;
  Event event;
};

/// Owners that finish in order, so that a poll can stop at the first unfinished one: those of one
/// stream, or else a single one that waits for the end of a graph.
struct Queue {
  Stream stream;
  Flag graph_is_gone;
  std::list<Held> held;

  [[nodiscard]] bool front_is_done() const noexcept try {
    if (graph_is_gone) return *graph_is_gone;
    // By device, since the stream may have been destroyed by now.
    const ContextScope scope(stream.device);
    const OutsideCapture outside;
    return driver().event_query.unchecked(held.front().event.get()) != cu::not_ready;
  } catch (...) {
    return false;
  }
};

struct Registry {
  ForkSafeMutex<Registry> mutex;
  std::list<Queue> queues;
};

std::atomic<bool> holds_any = false;

// Never destroyed: at exit the driver and the owners' runtime may be gone.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

/// A flag that the driver raises when the graph that `stream` is captured into can run no more.
Flag watch_graph(Stream stream) {
  int status = cu::capture_none;
  void* graph = nullptr;
  driver().stream_capture_info(stream.handle, &status, nullptr, &graph, nullptr, nullptr, nullptr);
  Flag flag = std::make_shared<std::atomic<bool>>(status != cu::capture_active);
  if (*flag) return flag;  // An invalidated capture yields no graph.

  const auto raise = [](void* data) { **std::unique_ptr<Flag>(static_cast<Flag*>(data)) = true; };
  auto drivers_flag = std::make_unique<Flag>(flag);
  void* object = nullptr;
  driver().user_object_create(&object, drivers_flag.get(), raise, 1, cu::user_object_no_sync);
  std::ignore = drivers_flag.release();
  driver().graph_retain_user_object(graph, object, 1, cu::user_object_move);
  return flag;
}

}  // namespace

void hold_until_done(Stream stream, Release release, void* owner) {
  release_finished();
  const ContextScope scope(stream);
  Queue added{{device_of(stream), stream.handle}, nullptr, {}};
  if (is_capturing(stream)) added.graph_is_gone = watch_graph(stream);
  added.held.push_back({release, owner, added.graph_is_gone ? nullptr : record_event(stream)});

  auto& [mutex, queues] = registry();
  const std::scoped_lock lock(mutex);
  const auto same = std::ranges::find_if(queues, [&](const Queue& queue) {
    return queue.stream == stream && queue.graph_is_gone == added.graph_is_gone;
  });
  if (same == queues.end()) {
    queues.push_back(std::move(added));
  } else {
    same->held.splice(same->held.end(), added.held);
  }
  holds_any.store(true, std::memory_order_relaxed);
}

void release_finished() noexcept {
  if (!holds_any.load(std::memory_order_relaxed)) return;
  std::list<Held> finished;
  {
    auto& [mutex, queues] = registry();
    const std::scoped_lock lock(mutex);
    for (Queue& queue : queues) {
      while (!queue.held.empty() && queue.front_is_done()) {
        finished.splice(finished.end(), queue.held, queue.held.begin());
      }
    }
    queues.remove_if([](const Queue& queue) { return queue.held.empty(); });
    holds_any.store(!queues.empty(), std::memory_order_relaxed);
  }
  for (const Held& held : finished) held.release(held.owner);
}

}  // namespace dlspan::cuda
