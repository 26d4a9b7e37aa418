// What the files of the stand-in driver share.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string_view>
#include <vector>

#include "control.h"

struct CUctx_st {
  int device;
};

namespace standin {

/// Something queued on a stream. It is done once it has no action and nothing to come after.
struct Work {
  std::function<void()> action;
  std::vector<std::shared_ptr<Work>> after;
};

/// A place in a stream: in its queue, or else in the graph that it is being captured into.
struct Position {
  std::shared_ptr<Work> last;
  CUgraph graph = nullptr;
  /// The graph's steps that come before this place.
  std::set<std::size_t> steps;
};

/// A new object that is never destroyed, since calls still come in during exit.
template <class T>
T& immortal() noexcept {
  return *std::make_unique<T>().release();
}

/// Makes the driver function that is running return `error`.
struct Refusal : std::exception {
  explicit Refusal(CUresult code) : error(code) {}
  CUresult error;
};

inline void require(bool condition, CUresult error) {
  if (!condition) throw Refusal(error);
}

/// Held by every entry point, and so also while queued work runs.
std::recursive_mutex& mutex();

void count_call(std::string_view symbol);

/// Runs the body of the driver function `symbol`.
CUresult enter(std::string_view symbol, const auto& body) {
  const std::scoped_lock lock(mutex());
  count_call(symbol);
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    return refusal.error;
  }
}

/// Fails if this thread has no context.
CUcontext current_context();

/// The stream that a handle names. It fails unless the stream is of the current context, which is
/// stricter than the driver is for some calls.
CUstream resolve(CUstream handle);

/// Queues `action` on a resolved stream, or captures it. Returns the stream's new position.
Position enqueue(CUstream stream, std::function<void()> action);

bool is_captured(CUstream stream);
bool is_done(const std::shared_ptr<Work>& work);

/// Fails, and invalidates the captures, if any capture forbids this thread's unsafe calls.
void require_unsafe_calls_allowed();

}  // namespace standin
