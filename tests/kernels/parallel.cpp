// Loops on the caller's threads, and interrupts.
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <dlspan/dlspan.hpp>
#include <stdexcept>
#include <string_view>

namespace {

using dlspan::Context;
using dlspan::Span;
using std::int64_t;

/// Runs `body(index, is_caller)` for each of `count` items, once `expected` threads have met.
void once_met(Context& ctx, int64_t count, int expected, const auto& body) {
  std::atomic<int> arrived = 0;
  const pid_t caller = gettid();
  ctx.parallel_for(count, 1, [&](int64_t begin, int64_t end) {
    ++arrived;
    for (int waited = 0; arrived < expected; ++waited) {
      DLSPAN_CHECK(waited < 30'000, "too few threads came");
      usleep(1000);
    }
    for (int64_t i = begin; i < end; ++i) body(i, gettid() == caller);
  });
}

void thread_ids(Context& ctx, Span<const float, 1> x, int expected, Span<int, 1> ids) {
  once_met(ctx, x.size(), expected, [&](int64_t i, bool /*is_caller*/) {
    ids[i] = gettid();
    usleep(200);
  });
}
DLSPAN_EXPORT(thread_ids, "x[n], expected -> ids[n]", dlspan::pure);

void throw_on_worker(Context& ctx, Span<const float, 1> x, Span<float, 1> /*y*/) {
  once_met(ctx, x.size(), 2, [](int64_t /*index*/, bool is_caller) {
    if (!is_caller) throw std::out_of_range("from a worker");
  });
}
DLSPAN_EXPORT(throw_on_worker, "x[n] -> y[n]", dlspan::pure);

dlspan::Tensor<int, 1> made_on_worker(Context& ctx, Span<const float, 1> /*x*/) {
  dlspan::Tensor<int, 1> made = ctx.empty<int>(0);
  once_met(ctx, 2, 2, [&](int64_t /*index*/, bool is_caller) {
    if (is_caller) return;
    made = ctx.empty<int>(1);
    made[0] = 7;
  });
  return made;
}
DLSPAN_EXPORT(made_on_worker, "x[n]");

/// Signals the process, and checks until `done[0]` is set. It counts in `done[1]` if it gives up.
void await_signal(Context& ctx, int number, Span<int, 1> done) {
  ctx.check_interrupt();
  kill(getpid(), number);
  for (int waited = 0; std::atomic_ref(done[0]) == 0; ++waited) {
    if (waited == 30'000) return static_cast<void>(++done[1]);
    ctx.check_interrupt();
    usleep(1000);
  }
}

void signalled(Context& ctx, int number, Span<int, 1> done, std::string_view where) {
  if (where == "plain") return await_signal(ctx, number, done);
  if (where == "swallowed") {
    try {
      await_signal(ctx, number, done);
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }
    return;
  }
  once_met(ctx, 2, 2, [&](int64_t /*index*/, bool is_caller) {
    if (is_caller == (where == "caller")) await_signal(ctx, number, done);
  });
}
DLSPAN_EXPORT(signalled, "number, done[2], where");

}  // namespace
