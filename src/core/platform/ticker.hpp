// A clock that an inner loop can read with one load.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "core/platform/fork_safe_mutex.hpp"
#include "core/platform/thread.hpp"

namespace dlspan {

/// A thread moves it on, and ends once nobody is waiting for that.
class Ticker {
 public:
  /// Always odd, so that 0 can stand for no time.
  static constinit inline std::uint32_t time = 1;

  static std::uint32_t now() { return std::atomic_ref(time).load(std::memory_order_relaxed); }

  /// Makes sure that the time changes again, within 50 ms.
  static void request_tick() noexcept {
    static_cast<void>(&registered_);
    const std::scoped_lock lock(mutex_);
    is_requested_ = true;
    if (!is_running_) is_running_ = start_thread("dlspan ticker", run, nullptr);
    if (!is_running_) tick();
  }

 private:
  static void tick() { std::atomic_ref(time).fetch_add(2, std::memory_order_relaxed); }

  static void* run(void* /*data*/) {
    for (bool again = true; again;) {
      usleep(50'000);
      const std::scoped_lock lock(mutex_);
      again = is_running_ = std::exchange(is_requested_, false);
      tick();
    }
    return nullptr;
  }

  static void after_fork() {
    is_running_ = false;
    tick();
  }

  static constinit inline ForkSafeMutex<Ticker> mutex_;
  static constinit inline bool is_running_ = false;
  static constinit inline bool is_requested_ = false;
  static inline const int registered_ = pthread_atfork(nullptr, nullptr, after_fork);
};

}  // namespace dlspan
