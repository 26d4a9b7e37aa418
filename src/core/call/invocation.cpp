#include "core/call/invocation.hpp"

#include "core/call/gather.hpp"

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

RequestedTensor::RequestedTensor(const DlsType& type, int axes, const std::int64_t* extents)
    : TensorLayout(describe_request(type, axes, extents)), needed(lay_out(*this, type)) {}

void Invocation::fail_call(int status) const {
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
void Invocation::keep_failure() noexcept {
  try {
    failure_ = &call_->arena.make<std::exception_ptr>(std::current_exception());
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
    RequestedTensor tensor(type != nullptr ? *type : DlsType{}, rank, shape);
    const bool on_device = has(*type, DLS_TYPE_ON_DEVICE);
    if (on_device && !run.call_->plan.uses_device) {
      fail(DLS_VALUE_ERROR, "device memory needs a DeviceSpan parameter or a DeviceTensor result, ",
           "to give the call a device");
    }
    if (on_device) tensor.device = run.device;
    const bool may_return = on_device || run.call_->plan.returns_host_tensor;
    return run.allocate(tensor, tensor.needed, may_return).release();
  } catch (...) {
    run.keep_failure();
    return nullptr;
  }
}

void* Invocation::reserve_for_kernel(DlsContext* self, std::size_t bytes) noexcept {
  try {
    return bytes >> 62 == 0 ? static_cast<Invocation*>(self)->call_->arena.take<std::byte>(bytes)
                            : nullptr;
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

}  // namespace dlspan
