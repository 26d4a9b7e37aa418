// A lock for global state that threads use without the GIL.
#pragma once

#include <pthread.h>

#include <mutex>

namespace dlspan {

/// The one mutex for `Guarded`. A fork waits for it, so the child inherits neither a lock that
/// nobody will release nor a change that is half made. Hold it briefly, and take no other under it.
template <class Guarded>
class ForkSafeMutex {
 public:
  static void lock() {
    static_cast<void>(&registered_);  // Instantiates it.
    mutex_.lock();
  }

  static void unlock() { mutex_.unlock(); }

 private:
  static constinit inline std::mutex mutex_;
  static inline const int registered_ = pthread_atfork(lock, unlock, unlock);
};

}  // namespace dlspan
