#include "python/streams/device_work.hpp"

#include <memory>

namespace dlspan::python {

DeviceWork::DeviceWork(int device, StreamRef&& work)
    : ContextScope(cuda::Stream{device, work.handle.value_or(nullptr)}),
      Ordering(device, std::move(work)) {
  if (const int own = stream().is_default() ? device : cuda::entered_device(); own != device) {
    fail(DLS_VALUE_ERROR, "the tensors are on cuda:", device,
         ", but the stream belongs to cuda:", own);
  }
}

bool DeviceWork::join_pool(const Framework& framework) {
  return join(framework.current_stream(stream().device), stream().device);
}

Owned DeviceWork::allocate(const Framework& framework, const TensorRef& tensor, Requirement needed,
                           Arena& arena) {
  Owned owned = framework.allocate(tensor, needed, work());
  if (!join_pool(framework)) return owned;
  // A pool on another stream must not get the memory back before the last fence.
  if (PyObject* array = framework.array_behind(*owned)) {
    arena.make<Ref>(Ref::borrow(array));
    return owned;
  }
  auto& shared = arena.make<std::shared_ptr<DlsManagedTensor>>(std::move(owned));
  return manage(describe(*shared), shared);
}

StreamRef DeviceWork::ready_for(const Framework& framework) const {
  StreamRef own = framework.current_stream(stream().device);
  return own.handle ? own : work();
}

}  // namespace dlspan::python
