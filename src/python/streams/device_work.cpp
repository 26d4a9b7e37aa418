#include "python/streams/device_work.hpp"

#include <memory>

namespace dlspan::python {
namespace {

cuda::Stream stream_on(int device, const StreamRef& work) {
  const cuda::Stream stream{device, work.handle.value_or(nullptr)};
  if (const int own = cuda::device_of(stream); own != device) {
    fail(DLS_VALUE_ERROR, "the tensors are on cuda:", device,
         ", but the stream belongs to cuda:", own);
  }
  return stream;
}

}  // namespace

StreamRef StreamChoice::choose(int device, const Framework* fallback) const {
  StreamRef stream = chosen_stream(device);
  if (stream.handle) return stream;
  if (leader_ != nullptr) return leader_->stream;
  if (fallback != nullptr) stream = fallback->current_stream(device);
  return stream.handle ? stream : StreamRef{nullptr, {}};
}

DeviceWork::DeviceWork(int device, const StreamRef& work)
    : ContextScope(stream_on(device, work)), Ordering(device, work) {}

bool DeviceWork::join_pool(const Framework& framework) {
  return join(framework.current_stream(stream().device), stream().device);
}

Owned DeviceWork::allocate(const Framework& framework, const TensorRef& tensor, Requirement needed,
                           Arena& arena) {
  Owned owned = framework.allocate(tensor, needed, work());
  if (!join_pool(framework)) return owned;
  // A pool on another stream must not get the memory back before the last fence.
  auto& shared = arena.make<std::shared_ptr<DlsManagedTensor>>(std::move(owned));
  return manage(describe(*shared), shared);
}

StreamRef DeviceWork::ready_for(const Framework& framework) const {
  StreamRef own = framework.current_stream(stream().device);
  return own.handle ? own : work();
}

}  // namespace dlspan::python
