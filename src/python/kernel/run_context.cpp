// What a running kernel may ask of its caller. It may not have the GIL.
#include <optional>

#include "core/tensor/allocation.hpp"
#include "python/interop/framework.hpp"
#include "python/kernel/run.hpp"

namespace dlspan::python {

void Run::fail_call() const {
  if (report_ == nullptr) fail(DLS_MEMORY_ERROR, inputs_.kernel.name, "(): out of memory");
  if (!report_->exception) fail(report_->status, inputs_.kernel.name, "(): ", report_->message);
  restore_exception(std::move(report_->exception));
  throw_python_error();
}

DlsManagedTensor* Run::allocate_for_kernel(DlsContext* self, const DlsType* type, std::int32_t rank,
                                           const std::int64_t* shape) noexcept {
  Run& run = *static_cast<Run*>(self);
  std::optional<GilAcquire> gil;
  try {
    TensorLayout tensor = requested_tensor(*type, rank, shape);
    tensor.device = run.device_for(*type);
    const Requirement needed = lay_out(tensor, *type);
    const Framework& framework = run.framework_for(*type);
    if (tensor.device != cpu || framework.allocation_needs_gil()) gil.emplace();
    return run.allocate_result(framework, tensor, needed).release();
  } catch (const PythonError&) {
    // Set aside, since the kernel may recover and return normally.
    Ref exception = take_exception();
    record_failure(self, DLS_RUNTIME_ERROR, "");
    if (run.report_ != nullptr) run.report_->exception = std::move(exception);
  } catch (const std::exception&) {
    const Failure failure = current_failure();
    record_failure(self, failure.status, failure.message);
  }
  return nullptr;
}

void* Run::reserve_for_kernel(DlsContext* self, std::size_t bytes) noexcept {
  try {
    return static_cast<Run*>(self)->arena_.take<std::byte>(bytes);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

void Run::record_failure(DlsContext* self, int status, const char* message) noexcept {
  Run& run = *static_cast<Run*>(self);
  try {
    run.report_ = &run.arena_.make<Report>(Report{status, message, {}});
  } catch (const std::bad_alloc&) {
    run.report_ = nullptr;
  }
}

}  // namespace dlspan::python
