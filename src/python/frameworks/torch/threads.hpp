// PyTorch's threads, through its stable C interface.
#pragma once

#include <pthread.h>

#include <atomic>

#include "core/platform/symbols.hpp"
#include "core/platform/threads.hpp"

namespace dlspan::python {

/// Before PyTorch 2.10 there is no such interface, and these are dlspan's own threads.
class TorchThreads final : public Threads {
 public:
  [[nodiscard]] int count() const override {
    std::uint32_t answer = 0;
    return get_count_ != nullptr && get_count_(&answer) == 0 ? static_cast<int>(answer)
                                                             : own_threads().count();
  }

  void share(const std::shared_ptr<SharedLoop>& loop, int helpers) const noexcept override {
    // OpenMP would wait for ever for the threads that the parent had.
    if (parallel_for_ == nullptr || is_forked_) return own_threads().share(loop, helpers);
    // OpenMP would start a whole team for each calling thread.
    if (!is_busy_.exchange(true)) {
      const Body body = [](std::int64_t, std::int64_t, void* data) {
        take_part(*static_cast<SharedLoop*>(data));
      };
      parallel_for_(0, helpers + 1, 1, body, loop.get());
      is_busy_ = false;
    }
    take_part(*loop);
  }

 private:
  using Body = void (*)(std::int64_t begin, std::int64_t end, void* data);
  using ParallelFor = std::int32_t(std::int64_t begin, std::int64_t end, std::int64_t grain, Body,
                                   void* data);
  using GetCount = std::int32_t(std::uint32_t*);

  static constexpr const char* library = "libtorch_cpu.so";
  ParallelFor* parallel_for_ = find_loaded_function<ParallelFor>(library, "torch_parallel_for");
  GetCount* get_count_ = find_loaded_function<GetCount>(library, "torch_get_num_threads");

  static constinit inline std::atomic<bool> is_busy_ = false;
  static constinit inline bool is_forked_ = false;
  static inline const int registered_ = pthread_atfork(nullptr, nullptr, [] { is_forked_ = true; });
};

}  // namespace dlspan::python
