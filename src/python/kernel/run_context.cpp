// What a running kernel may ask of its caller. It may not have the GIL.
#include <optional>

#include "core/layout.hpp"
#include "python/exporters/framework.hpp"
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
    const bool on_device = (type->flags & DLS_TYPE_ON_DEVICE) != 0;
    const int limit = on_device ? DLS_MAX_DEVICE_RANK : DLS_MAX_RANK;
    if (type->rank != DLS_ANY_RANK ? rank != type->rank : rank < 0 || rank > limit) {
      fail(DLS_VALUE_ERROR, "cannot allocate this type of tensor with rank ", rank);
    }
    if (!is_known(type->dtype)) fail(DLS_TYPE_ERROR, "cannot allocate ", to_string(type->dtype));
    auto* extents = const_cast<std::int64_t*>(shape);
    TensorLayout tensor(
        {{nullptr, run.device_for(*type), rank, type->dtype, extents, extents, 0}, false});
    const Block block = lay_out(tensor, *type);
    const Framework& framework = run.framework_for(*type);
    if (on_device || framework.allocation_needs_gil()) gil.emplace();
    return run.allocate_result(framework, tensor, block).release();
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
