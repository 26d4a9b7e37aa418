// Running a function whose arguments have passed their checks.
#pragma once

#include <dlspan/abi.h>

#include <exception>
#include <variant>

#include "core/call/results.hpp"
#include "core/tensor/allocation.hpp"

namespace dlspan {

/// The context that a kernel sees, whoever calls. A caller derives from it, and lends its
/// allocator, its device and its stream.
class Invocation : DlsContext {
 public:
  Invocation(const Invocation&) = delete;
  Invocation& operator=(const Invocation&) = delete;

  /// Memory for a tensor that is laid out, and is on the CPU or on the call's device. Unless
  /// `may_return`, it is only scratch. The kernel may be running.
  virtual Owned allocate(const TensorRef& tensor, Requirement needed, bool may_return) = 0;

  using DlsContext::device;
  using DlsContext::stream;

  /// Runs the function while a `Scope` lives, such as one that lets go of a lock. Returns its
  /// results as `take_results` leaves them. Throws what it reported, under the kernel's name.
  template <class Scope = std::monostate>
  [[gnu::always_inline]] DlsValue* run() {
    const DlsFunction& function = *call_->plan.function;
    DlsValue* results = function.result_count != 0 ? blank_results(*call_) : nullptr;
    int status = DLS_OK;
    {
      [[maybe_unused]] const Scope scope;
      status = function.call(&function, this, call_->values, results);
    }
    if (status != DLS_OK) [[unlikely]] {
      fail_call(status);
    }
    if (results != nullptr) take_results(*call_, results);
    return results;
  }

 protected:
  /// With no call, it only allocates.
  explicit Invocation(const Call* call)
      : DlsContext{sizeof(DlsContext), cpu,           nullptr, allocate_for_kernel,
                   reserve_for_kernel, record_failure},
        call_(call) {}
  ~Invocation() = default;

  const Call* const call_;

 private:
  [[noreturn]] void fail_call(int status) const;
  void keep_failure() noexcept;

  static DlsManagedTensor* allocate_for_kernel(DlsContext* self, const DlsType* type,
                                               std::int32_t rank,
                                               const std::int64_t* shape) noexcept;
  static void* reserve_for_kernel(DlsContext* self, std::size_t bytes) noexcept;
  static void record_failure(DlsContext* self, int status, const char* message) noexcept;

  std::exception_ptr* failure_ = nullptr;  // In the arena, so that a sound call destroys nothing.
  bool lost_failure_ = false;              // for lack of memory
};

/// A tensor that a function asks for by its type and shape, laid out and on the CPU. Throws if the
/// request breaks a rule of the ABI, or cannot be met.
struct RequestedTensor : TensorLayout {
  RequestedTensor(const DlsType& type, int axes, const std::int64_t* extents);

  Requirement needed;
};

}  // namespace dlspan
