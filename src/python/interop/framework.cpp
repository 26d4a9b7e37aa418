#include "python/interop/framework.hpp"

#include "core/tensor/overlap.hpp"
#include "cuda/resource.hpp"
#include "python/cpython/gil.hpp"

namespace dlspan::python {
namespace {

struct StandIn {
  DetachedRef array;
  const Framework* owner;
  Owned original;  ///< The description, which whoever holds the stand-in may change.
};

std::int64_t zero = 0;

}  // namespace

constinit const TensorRef empty_tensor{{nullptr, cpu, 1, dtype_of<float>, &zero, &zero, 0}, false};

Owned Framework::allocate(const TensorRef& tensor, AllocationSize needed,
                          const StreamRef& work) const {
  if (tensor.device == cpu) return allocate_host(tensor, needed);
  MemoryResource& resource = cuda::device_resource(tensor.device.id);
  const StreamRef stream = work.handle ? work : python::current_stream(tensor.device.id);
  DetachedRef held(stream.object);
  // The driver's allocation may have to wait for the device.
  const GilRelease unlocked;
  return allocate_from(resource, tensor, needed, stream.handle.value_or(nullptr), std::move(held));
}

Owned Framework::stand_in_for(Ref array, const TensorRef& tensor) const {
  return manage(tensor, StandIn{DetachedRef(std::move(array)), this, manage(tensor, nullptr)});
}

PyObject* Framework::array_behind(const DlsManagedTensor& tensor) const {
  const StandIn* kept = keeper_of<StandIn>(tensor);
  if (kept == nullptr || kept->owner != this) return nullptr;
  const TensorRef now = describe(tensor);
  const TensorRef before = describe(*kept->original);
  return now.dtype == before.dtype && is_same_memory(now, before) ? kept->array.get() : nullptr;
}

void fail_needs_copy(const char* problem) {
  fail(DLS_BUFFER_ERROR, problem, "; a view's to(..., copy=True) gives a copy that will do");
}

}  // namespace dlspan::python
