#include "cuda/resource.hpp"

#include <algorithm>
#include <deque>
#include <memory>
#include <mutex>
#include <tuple>
#include <vector>

#include "core/platform/fork_safe_mutex.hpp"
#include "cuda/hold.hpp"
#include "cuda/stream.hpp"

namespace dlspan::cuda {
namespace {

/// Runs `release`. It fails only once the driver has shut down or lost the context, and then the
/// memory is gone anyway.
void ignore_failure(const auto& release) noexcept {
  try {
    release();
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
}

/// Memory that a graph uses, and that goes back when the graph does.
struct GraphMemory {
  int device;
  void* data;

  static void release(void* owner) noexcept {
    const std::unique_ptr<GraphMemory> memory(static_cast<GraphMemory*>(owner));
    ignore_failure([&] {
      const ContextScope scope(memory->device);
      const OutsideCapture outside;
      driver().free(memory->data);
    });
  }
};

class DeviceResource final : public MemoryResource {
 public:
  explicit DeviceResource(int id) : MemoryResource({DLS_CUDA, id}) {}

  void* allocate(std::size_t bytes, void* handle) override {
    const Stream stream{device().id, handle};
    release_finished(stream);
    const ContextScope scope(stream);
    if (const int other = device_of(stream); other != stream.device) {
      fail(DLS_VALUE_ERROR, "cannot allocate on cuda:", stream.device,
           " with a stream of cuda:", other);
    }
    const OutsideCapture outside;
    const std::size_t size = std::max<std::size_t>(bytes, 1);
    void* data = nullptr;
    const bool capturing = is_capturing(stream);
    const cu::Result result = capturing ? driver().allocate.attempt(&data, size)
                                        : driver().allocate_async.attempt(&data, size, handle);
    if (result == cu::out_of_memory) {
      fail(DLS_MEMORY_ERROR, "cuda:", stream.device, " has no room for ", bytes, " bytes");
    }
    if (result != cu::success) {
      fail_call(capturing ? driver().allocate.name : driver().allocate_async.name, result);
    }
    return data;
  }

  void deallocate(void* data, std::size_t /*bytes*/, void* handle) noexcept override {
    ignore_failure([&] {
      const Stream stream{device().id, handle};
      const ContextScope scope(stream);
      if (is_capturing(stream)) {
        auto memory = std::make_unique<GraphMemory>(GraphMemory{stream.device, data});
        hold_until_done(stream, GraphMemory::release, memory.get());
        std::ignore = memory.release();
        return;
      }
      const OutsideCapture outside;
      if (stream.is_default()) {
        free_on_legacy_stream(data);
      } else {
        driver().free_async(data, handle);
      }
    });
  }

 private:
  // This serves per-thread streams too: the last user of memory may be another thread than the one
  // that frees it, and the legacy stream waits for them all.
  void free_on_legacy_stream(void* data) {
    const std::scoped_lock lock(mutex_);
    postponed_.push_back(data);
    // Using it while a blocking stream is captured would invalidate that capture, and a garbage
    // collector can free at any time.
    int status = cu::capture_none;
    if (driver().stream_is_capturing.attempt(nullptr, &status) == cu::capture_implicit) return;
    for (void* block : postponed_) driver().free_async.unchecked(block, nullptr);
    postponed_.clear();
  }

  ForkSafeMutex<DeviceResource> mutex_;
  std::vector<void*> postponed_;
};

}  // namespace

MemoryResource& device_resource(int device) {
  check_device(device);
  // Never destroyed, since their memory may be freed by other static destructors.
  static auto* const resources = [] {
    auto* all = new std::deque<DeviceResource>;
    for (int id = 0; id < driver_state().device_count; ++id) all->emplace_back(id);
    return all;
  }();
  return (*resources)[device];
}

}  // namespace dlspan::cuda
