// Running a kernel whose arguments have passed their checks, and collecting what it gives.
#pragma once

#include <dlspan/abi.h>

#include "core/call/check.hpp"
#include "python/cpython/gil.hpp"
#include "python/kernel/inputs.hpp"
#include "python/kernel/kernel_object.hpp"

namespace dlspan::python {

class DeviceWork;

/// It is also the context that the kernel sees.
class Run : DlsContext {
 public:
  Run(const KernelState& state, const Inputs& inputs, Arena& arena)
      : DlsContext{sizeof(DlsContext), cpu,           nullptr, allocate_for_kernel,
                   reserve_for_kernel, record_failure},
        state_(state),
        inputs_(inputs),
        arena_(arena) {}

  [[gnu::always_inline]] Ref operator()(const Binding& binding) {
    if (inputs_.overload->uses_device || binding.reads_managed_memory()) [[unlikely]] {
      return run_with_cuda(binding);
    }
    if (!inputs_.overload->has_results) {
      invoke(nullptr);
      return none();
    }
    return run_with_results(binding);
  }

 private:
  /// Why the kernel's call failed, or will.
  struct Report {
    int status = DLS_RUNTIME_ERROR;
    std::string message;
    Ref exception;  // if it was Python's
  };

  [[gnu::always_inline]] void invoke(DlsValue* results) {
    const DlsFunction& function = *inputs_.overload->function;
    inputs_.mark_written();
    int status = DLS_OK;
    if (state_.release_gil.load(std::memory_order_relaxed)) {
      const GilRelease unlocked;
      status = function.call(&function, this, inputs_.values, results);
    } else {
      status = function.call(&function, this, inputs_.values, results);
    }
    if (status != DLS_OK) [[unlikely]] {
      fail_call();
    }
  }

  Ref run_with_cuda(const Binding& binding);
  Ref run_with_results(const Binding& binding);

  [[nodiscard]] const Framework& framework_for(const DlsType& type) const;
  [[nodiscard]] Device device_for(const DlsType& type) const;
  [[nodiscard]] StreamRef ready_stream(const Framework& framework, const TensorRef& tensor) const;

  Owned allocate_result(const Framework& framework, const TensorRef& tensor, Requirement needed);
  void allocate_output(NewOutput& output);
  Ref take_output(const DlsValue& value) const;
  [[nodiscard]] Ref output(int parameter) const;
  Ref returned(DlsValue& value, const DlsType& type) const;
  [[noreturn]] void fail_call() const;

  static DlsManagedTensor* allocate_for_kernel(DlsContext* self, const DlsType* type,
                                               std::int32_t rank,
                                               const std::int64_t* shape) noexcept;
  static void* reserve_for_kernel(DlsContext* self, std::size_t bytes) noexcept;
  static void record_failure(DlsContext* self, int status, const char* message) noexcept;

  const KernelState& state_;
  const Inputs& inputs_;
  Arena& arena_;
  DeviceWork* work_ = nullptr;
  Report* report_ = nullptr;
};

}  // namespace dlspan::python
