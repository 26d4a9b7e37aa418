#include "cuda/resource.hpp"

#include <algorithm>
#include <atomic>
#include <deque>
#include <limits>
#include <memory>
#include <mutex>
#include <tuple>
#include <vector>

#include "core/platform/fork_safe_mutex.hpp"
#include "cuda/attributes.hpp"
#include "cuda/hold.hpp"
#include "cuda/stream.hpp"

namespace dlspan::cuda {
namespace {

/// For a step that fails only once the driver has shut down or lost the context, when the memory is
/// gone anyway.
void ignore_failure(const auto& step) noexcept {
  try {
    step();
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
}

/// By default a pool gives its free memory back to the system at every synchronisation, and the
/// next allocation has to map it again. A threshold that somebody has chosen stays.
void keep_free_memory(int device) {
  void* pool = nullptr;
  driver().device_pool(&pool, device_handle(device));
  std::uint64_t threshold = 0;
  driver().pool_attribute(pool, cu::pool_release_threshold, &threshold);
  if (threshold != 0) return;
  threshold = std::numeric_limits<std::uint64_t>::max();
  driver().set_pool_attribute(pool, cu::pool_release_threshold, &threshold);
}

/// Memory that a graph uses, and that goes back when the graph does.
struct GraphMemory {
  MemoryResource& resource;
  void* data;

  // Not with cuMemFree, which waits for the device, on a thread that may hold the GIL.
  static void release(void* owner) noexcept {
    const std::unique_ptr<GraphMemory> memory(static_cast<GraphMemory*>(owner));
    memory->resource.deallocate(memory->data, 0, nullptr);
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
    if (!has_set_pool_.load(std::memory_order_relaxed) && !capturing) {
      has_set_pool_ = true;
      ignore_failure([&] { keep_free_memory(stream.device); });
    }
    return data;
  }

  void deallocate(void* data, std::size_t /*bytes*/, void* handle) noexcept override {
    ignore_failure([&] {
      const Stream stream{device().id, handle};
      const ContextScope scope(stream);
      if (is_capturing(stream)) {
        auto memory = std::make_unique<GraphMemory>(GraphMemory{*this, data});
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

  std::atomic<bool> has_set_pool_ = false;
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
