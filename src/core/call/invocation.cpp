#include "core/call/invocation.hpp"

#include <memory>

#include "core/tensor/allocation.hpp"

namespace dlspan {
namespace {

struct GiveBack {
  MemoryResource* resource;
  std::size_t bytes;
  void* stream;

  void operator()(void* data) const noexcept { resource->deallocate(data, bytes, stream); }
};

Owned allocate_from(MemoryResource& resource, TensorRef& tensor, Requirement needed, void* stream) {
  // A resource promises no alignment.
  const std::size_t bytes = needed.bytes + needed.alignment;
  std::unique_ptr<void, GiveBack> memory(resource.allocate(bytes, stream),
                                         {&resource, bytes, stream});
  if (!memory) fail(DLS_MEMORY_ERROR, "cannot allocate ", bytes, " bytes");
  tensor.data = align_up(memory.get(), needed.alignment);
  tensor.device = resource.device();
  return manage(tensor, std::move(memory));
}

}  // namespace

Invocation::Invocation(const Kernel& kernel, const Overload& overload, const Binding& binding,
                       const Placement& placement, Arena& arena)
    : DlsContext{sizeof(DlsContext), cpu,           placement.stream, allocate_for_kernel,
                 reserve_for_kernel, record_failure},
      kernel_(kernel),
      function_(*overload.function),
      resource_(placement.resource),
      arena_(arena) {
  if (!overload.uses_device) return;
  device = {DLS_CUDA, placement.device.value_or(binding.device().id)};
  if (binding.device() != cpu && binding.device() != device) {
    fail(DLS_VALUE_ERROR, kernel.name, "(): the tensors are on ", to_string(binding.device()),
         ", but the call is placed on ", to_string(device));
  }
}

Owned Invocation::allocate_for(TensorRef& tensor, const DlsType& type, Requirement needed) const {
  if ((type.flags & DLS_TYPE_ON_DEVICE) == 0) {
    if (resource_ != nullptr && is_host_accessible(resource_->device())) {
      return allocate_from(*resource_, tensor, needed, stream);
    }
    tensor.device = cpu;
    Owned owned = allocate_host(tensor, needed);
    tensor.data = owned->tensor.data;
    return owned;
  }
  if (device == cpu) {
    fail(DLS_VALUE_ERROR, "device memory needs a DeviceSpan parameter or a DeviceTensor result, ",
         "to give the call a device");
  }
  if (resource_ == nullptr || !is_cuda_memory(resource_->device()) ||
      resource_->device().id != device.id) {
    fail(DLS_VALUE_ERROR, "new memory on ", to_string(device),
         " needs a resource of that device in the call's Placement");
  }
  return allocate_from(*resource_, tensor, needed, stream);
}

DlsValue* Invocation::operator()(const DlsValue* arguments) {
  DlsValue* results = arena_.take<DlsValue>(function_.result_count);
  if (function_.call(&function_, this, arguments, results) == DLS_OK) return results;
  if (!failure_) fail(DLS_MEMORY_ERROR, kernel_.name, "(): out of memory");
  fail(failure_->status(), kernel_.name, "(): ", failure_->what());
}

DlsManagedTensor* Invocation::allocate_for_kernel(DlsContext* self, const DlsType* type,
                                                  std::int32_t rank,
                                                  const std::int64_t* shape) noexcept {
  try {
    TensorLayout tensor = requested_tensor(*type, rank, shape);
    const Requirement needed = lay_out(tensor, *type);
    return static_cast<Invocation*>(self)->allocate_for(tensor, *type, needed).release();
  } catch (...) {
    const Failure failure = current_failure();
    record_failure(self, failure.status, failure.message);
    return nullptr;
  }
}

void* Invocation::reserve_for_kernel(DlsContext* self, std::size_t bytes) noexcept {
  try {
    return static_cast<Invocation*>(self)->arena_.take<std::byte>(bytes);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

void Invocation::record_failure(DlsContext* self, int status, const char* message) noexcept {
  std::optional<Error>& failure = static_cast<Invocation*>(self)->failure_;
  try {
    failure.emplace(status, message);
  } catch (const std::bad_alloc&) {
    failure.reset();
  }
}

}  // namespace dlspan
