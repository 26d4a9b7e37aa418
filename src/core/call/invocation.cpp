#include "core/call/invocation.hpp"

#include <algorithm>
#include <thread>

#include "core/call/gather.hpp"
#include "core/platform/ticker.hpp"
#include "core/tensor/limits.hpp"
#include "core/tensor/record.hpp"
#include "core/tensor/validate.hpp"

namespace dlspan {
namespace {

TensorRef describe_request(const DlsType& type, int rank, const std::int64_t* shape) {
  if (!is_known(type.dtype)) fail(DLS_TYPE_ERROR, "cannot allocate ", to_string(type.dtype));
  check_tensor_type(type);
  if (type.rank != DLS_ANY_RANK ? rank != type.rank : rank < 0 || rank > max_rank_of(type)) {
    fail(DLS_VALUE_ERROR, "cannot allocate this type of tensor with rank ", rank);
  }
  if (shape == nullptr && rank > 0) fail(DLS_VALUE_ERROR, "cannot allocate with a null shape");
  auto* extents = const_cast<std::int64_t*>(shape);
  return {{nullptr, cpu, rank, type.dtype, extents, extents, 0}, false};
}

}  // namespace

/// Threads seldom meet at the arena, so a flag will do.
class Invocation::ArenaLock {
 public:
  explicit ArenaLock(Invocation& run) : is_taken_(run.is_arena_taken_) {
    while (is_taken_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  ArenaLock(const ArenaLock&) = delete;
  ArenaLock& operator=(const ArenaLock&) = delete;
  ~ArenaLock() { is_taken_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& is_taken_;
};

RequestedTensor::RequestedTensor(const DlsType& type, int axes, const std::int64_t* extents)
    : TensorLayout(describe_request(type, axes, extents)), needed(lay_out(*this, type)) {}

void Invocation::keep_warning(const char* message) noexcept try {
  const ArenaLock lock(*this);
  if (!has_warnings_) warnings_ = &call_->arena.make<std::vector<std::string>>();
  has_warnings_ = true;
  if (warnings_->size() > max_warnings || std::ranges::count(*warnings_, message) > 0) return;
  warnings_->emplace_back(warnings_->size() < max_warnings ? message
                                                           : "further warnings are left out");
} catch (const std::bad_alloc&) {
  keep_failure(true);
}

void Invocation::issue_warnings() {
  for (const std::string& each : *warnings_)
    issue_warning(concat(call_->kernel.name, "(): ", each));
}

void Invocation::fail_call(int status) {
  try {
    if (has_warnings_) issue_warnings();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the failure says more
  }
  try {
    if (failure_ != nullptr) std::rethrow_exception(*failure_);
    if (status == DLS_MEMORY_ERROR || lost_failure_) throw std::bad_alloc();
    fail(status, "the function failed without saying why");
  } catch (const std::bad_alloc&) {
    fail(DLS_MEMORY_ERROR, call_->kernel.name, "(): out of memory");
  } catch (...) {
    rethrow_error_at(call_->kernel.name + "()");
  }
}

// The kernel may recover and return normally, so a failure is only kept.
void Invocation::keep_failure(bool interrupts) noexcept {
  const ArenaLock lock(*this);
  if (is_interrupted_) return;
  is_interrupted_ = interrupts;
  try {
    Arena& arena = call_ != nullptr ? call_->arena : *arena_;
    failure_ = &arena.make<std::exception_ptr>(std::current_exception());
  } catch (const std::bad_alloc&) {
    failure_ = nullptr;
    lost_failure_ = true;
  }
}

DlsManagedTensor* Invocation::allocate_for_kernel(DlsContext* self, const DlsType* type,
                                                  std::int32_t rank,
                                                  const std::int64_t* shape) noexcept {
  Invocation& run = *static_cast<Invocation*>(self);
  try {
    DlsType asked = type != nullptr ? *type : DlsType{};
    if (is_record(asked.dtype)) [[unlikely]]
      asked.dtype = known_by_size(asked.dtype);
    RequestedTensor tensor(asked, rank, shape);
    const bool on_device = has(asked, DLS_TYPE_ON_DEVICE);
    if (on_device && !run.call_->plan.uses_device && !run.call_->plan.has_objects) {
      fail(DLS_VALUE_ERROR, "device memory needs a DeviceSpan parameter or a DeviceTensor result, ",
           "to give the call a device");
    }
    if (on_device && run.call_->kernel.promises.only_launches) {
      fail(DLS_VALUE_ERROR, "a launch_only kernel cannot allocate device memory, since XLA would ",
           "free it while its graph still uses it; declare an output after '->' instead");
    }
    // A caller's allocator may need a lock that the calling thread holds, such as the GIL.
    if (run.size == sizeof(DlsContext) && this_thread() != run.thread_) {
      if (!on_device) return run.note_allocation(allocate_host(tensor, tensor.needed)).release();
      fail(DLS_VALUE_ERROR, "only the calling thread can allocate device memory; allocate it ",
           "before the parallel loop");
    }
    if (!on_device) {
      const bool may_return = run.call_->plan.returns_host_tensor;
      return run.note_allocation(run.allocate(tensor, tensor.needed, may_return)).release();
    }
    const ArenaLock lock(run);
    if (run.device == cpu) run.open_device();
    tensor.device = run.device;
    return run.allocate(tensor, tensor.needed, true).release();
  } catch (...) {
    run.keep_failure();
    return nullptr;
  }
}

Owned Invocation::hold(const Operand& /*argument*/, const TensorRef& /*part*/) {
  fail(DLS_TYPE_ERROR, "keep() cannot hold an argument of a compiled program; call the kernel ",
       "outside of it");
}

DlsManagedTensor* Invocation::keep_for_kernel(DlsContext* self, const DlsType* type,
                                              const DlsTensor* part) noexcept {
  Invocation& run = *static_cast<Invocation*>(self);
  try {
    if (type == nullptr || part == nullptr) fail(DLS_VALUE_ERROR, "keep() takes no null pointer");
    if (this_thread() != run.thread_) {
      fail(DLS_VALUE_ERROR, "only the calling thread can keep() an argument; keep it before the ",
           "parallel loop");
    }
    const ArenaLock lock(run);
    DlsTensor described = *part;
    described.dtype = known_by_size(without_padding(part->dtype));
    TensorRef kept;
    import_tensor(described, is_padded(part->dtype) ? DLS_FLAG_PADDED : 0, kept, *run.arena_);
    kept.readonly = !has(*type, DLS_TYPE_WRITABLE);
    if (kept.size() == 0) return manage(kept, nullptr).release();
    if (run.arguments_ == nullptr)
      run.arguments_ = new (run.arena_->take<ArgumentIndex>()) ArgumentIndex(*run.call_);
    const Operand* argument = run.arguments_->around(kept);
    if (argument == nullptr) {
      fail(
          DLS_VALUE_ERROR, "keep() takes the memory of an argument, and this is none; a Tensor ",
          "owns its memory already, and one in a shared_ptr is returned by adopt(*tensor, tensor)");
    }
    if (run.bool_copies_ != nullptr && run.bool_copies_->contains(argument)) {
      kept.device = cpu;
      return manage(kept, run.bool_copies_->at(argument)).release();
    }
    kept.device = argument->device;
    return run.hold(*argument, kept).release();
  } catch (...) {
    run.keep_failure();
    return nullptr;
  }
}

void* Invocation::reserve_for_kernel(DlsContext* self, std::size_t bytes) noexcept {
  Invocation& run = *static_cast<Invocation*>(self);
  const ArenaLock lock(run);
  try {
    return bytes >> 62 == 0 ? run.call_->arena.take<std::byte>(bytes) : nullptr;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

void Invocation::record_failure(DlsContext* self, int status, const char* message) noexcept {
  try {
    throw Error(status, message != nullptr ? message : "the function failed without saying why");
  } catch (...) {
    static_cast<Invocation*>(self)->keep_failure();
  }
}

void Invocation::lend_threads(Arena& arena) noexcept {
  size = sizeof(DlsContext);
  parallel_for = [](DlsContext* self, std::int64_t count, std::int64_t grain, DlsLoopBody body,
                    void* data) {
    return static_cast<Invocation*>(self)->run_loop(count, grain, body, data);
  };
  check_interrupt = [](DlsContext* self) {
    return static_cast<Invocation*>(self)->check_for_stop();
  };
  clock = &Ticker::time;
  checked_at = 0;
  is_new = [](DlsContext* self, const DlsTensor* argument) -> int {
    const auto& operand = *static_cast<const Operand*>(argument);
    return operand.is_new ||
           (static_cast<Invocation*>(self)->outputs_are_new_ && operand.rule->output);
  };
  keep = keep_for_kernel;
  warn = [](DlsContext* self, const char* message) {
    static_cast<Invocation*>(self)->keep_warning(message != nullptr ? message : "");
  };
  thread_ = this_thread();
  arena_ = &arena;
  bool_copies_ = nullptr;
  arguments_ = nullptr;
  threads_.store(nullptr, std::memory_order_relaxed);
}

/// Has the calling thread make the checks that the other threads of a loop ask for.
class Invocation::Attendant final : public LoopObserver {
 public:
  explicit Attendant(Invocation& run) : LoopObserver(&run), run_(run) {}

  int attend() noexcept override {
    const bool is_wanted = this_thread() == run_.thread_ && run_.is_check_wanted_.exchange(false);
    return is_wanted ? run_.check_on_calling_thread() : DLS_OK;
  }

  void notice_failure() noexcept override { std::atomic_ref(run_.checked_at).store(0); }

 private:
  Invocation& run_;
};

int Invocation::run_loop(std::int64_t count, std::int64_t grain, DlsLoopBody body,
                         void* data) noexcept {
  Attendant attendant(*this);
  // Finding them may take a look at each tensor. With no call, more may have been added since.
  const Threads* lent = threads_.load(std::memory_order_acquire);
  if (lent == nullptr || call_ == nullptr)
    threads_.store(lent = &threads(), std::memory_order_release);
  const int status = dlspan::run_loop(*lent, {count, grain, body, data, &attendant});
  // A request that came too late must not interrupt a later loop, which may not expect it.
  if (this_thread() == thread_) is_check_wanted_.store(false, std::memory_order_relaxed);
  return status;
}

int Invocation::check_for_stop() noexcept {
  if (std::atomic_ref(checked_at).load(std::memory_order_relaxed) == Ticker::now()) return DLS_OK;
  if (this_thread() == thread_) {
    check_on_calling_thread();
  } else if (!is_check_wanted_.load(std::memory_order_relaxed)) {
    is_check_wanted_ = true;
  }
  if (!is_interrupted_ && !is_in_failed_loop(this)) return DLS_OK;
  std::atomic_ref(checked_at).store(0);
  return DLS_RUNTIME_ERROR;
}

int Invocation::check_on_calling_thread() noexcept {
  // For the thread, so that a run of short calls polls as seldom as a long one.
  constinit thread_local std::uint32_t polled_at = 0;
  const std::uint32_t now = Ticker::now();
  if (!is_interrupted_ && std::exchange(polled_at, now) != now) {
    Ticker::request_tick();
    try {
      poll();
    } catch (const std::exception&) {
      keep_failure(true);
    }
  }
  // If this hides a failure that another thread has just noticed, the next tick shows it.
  std::atomic_ref(checked_at).store(is_interrupted_ ? 0 : now, std::memory_order_relaxed);
  return is_interrupted_ ? DLS_RUNTIME_ERROR : DLS_OK;
}

void Invocation::rethrow_interruption() const {
  if (!is_interrupted_ || this_thread() != thread_) return;
  if (failure_ == nullptr) throw std::bad_alloc();
  std::rethrow_exception(*failure_);
}

}  // namespace dlspan
