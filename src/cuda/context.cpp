#include "cuda/context.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <dlspan/error.hpp>
#include <utility>

#include "core/tensor/device.hpp"
#include "cuda/attributes.hpp"

namespace dlspan::cuda {
namespace {

// Retained for good, since memory may outlive every other user of its context. So a race between
// two first calls only retains it twice.
void* primary_context(int device) {
  check_device(device);
  static auto* const contexts = new std::atomic<void*>[driver_state().device_count] {};
  void* context = contexts[device].load();
  if (context == nullptr) {
    driver().primary_context_retain(&context, device_handle(device));
    contexts[device].store(context);
  }
  return context;
}

void* current_context() {
  void* context = nullptr;
  driver().context_current(&context);
  return context;
}

// The count spares the usual call, which pushes nothing, the cost of a thread's own variable.
std::atomic<int> pushed_count = 0;
constinit thread_local const ContextScope* innermost_pushed = nullptr;

}  // namespace

ContextScope::ContextScope(int device) : ContextScope(Stream{device}) {}

ContextScope::ContextScope(Stream stream) {
  void* const current = current_context();
  void* wanted = nullptr;
  if (stream.is_default()) {
    const Entry entry = entry_behind(current);
    const bool serves = entry.context != nullptr && entry.device == stream.device;
    wanted = serves ? entry.context : primary_context(stream.device);
  } else {
    driver().stream_context(stream.handle, &wanted);
  }
  if (wanted != current) push(wanted, current);
}

ContextScope::Entry ContextScope::entry_behind(void* current) {
  if (pushed_count.load(std::memory_order_relaxed) != 0) [[unlikely]] {
    // Unless code inside that scope has made another context current.
    if (innermost_pushed != nullptr && innermost_pushed->pushed_ == current) {
      return innermost_pushed->entry_;
    }
  }
  return {current, current != nullptr ? entered_device() : 0};
}

void ContextScope::push(void* wanted, void* current) {
  entry_ = entry_behind(current);
  driver().context_push(wanted);
  pushed_ = wanted;
  outer_ = std::exchange(innermost_pushed, this);
  pushed_count.fetch_add(1, std::memory_order_relaxed);
}

void ContextScope::pop() noexcept {
  pushed_count.fetch_sub(1, std::memory_order_relaxed);
  innermost_pushed = outer_;
  driver().context_pop.unchecked(&pushed_);
}

void check_device(int device) {
  driver();
  const int count = driver_state().device_count;
  if (device < 0 || device >= count) [[unlikely]] {
    fail(DLS_VALUE_ERROR, "there is no device cuda:", device, "; the driver reports ", count,
         count == 1 ? " device" : " devices");
  }
}

int entered_device() {
  int device = 0;
  driver().context_device(&device);
  return device;
}

int current_device() {
  return may_have_context() && current_context() != nullptr ? entered_device() : 0;
}

int device_of(Stream stream) {
  if (stream.is_default()) return stream.device;
  const ContextScope scope(stream);
  return entered_device();
}

Device locate(const void* address) {
  int type = 0;
  int managed = 0;
  int device = 0;
  void* pool = nullptr;
  std::array attributes{int{cu::pointer_memory_type}, int{cu::pointer_is_managed},
                        int{cu::pointer_device}, int{cu::pointer_pool}};
  std::array<void*, attributes.size()> answers{&type, &managed, &device, &pool};
  // No ContextScope: the query needs none, and creating one on the wrong device would cost memory.
  driver().pointer_attributes(attributes.size(), attributes.data(), answers.data(), address);
  // Some drivers take a managed pool's memory for pinned. Since CUDA 13.2 the pool knows better.
  if (int kind = 0;
      pool != nullptr && type == cu::memory_host &&
      driver().pool_attribute.attempt(pool, cu::pool_allocation_type, &kind) == cu::success) {
    managed |= int{kind == cu::allocation_managed};
  }
  if (managed != 0) return {DLS_CUDA_MANAGED, std::max(device, 0)};
  if (type == cu::memory_device) return {DLS_CUDA, device};
  return type == cu::memory_host ? Device{DLS_CUDA_HOST, 0} : cpu;
}

}  // namespace dlspan::cuda
