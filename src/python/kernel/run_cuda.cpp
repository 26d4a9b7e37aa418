// The device and the stream of a call, and its fences.
#include "cuda/context.hpp"
#include "python/exporters/framework.hpp"
#include "python/kernel/run.hpp"
#include "python/support/ordering.hpp"

namespace dlspan::python {
namespace {

/// For a call with no device tensor: the device of `like=` if that is a CUDA tensor.
int default_device(PyObject* like) {
  if (like != nullptr && !PyType_Check(like)) {
    if (const Ref ask = find_attribute(like, "__dlpack_device__")) {
      const Device device = to_device(call(ask));
      if (is_cuda_memory(device)) return device.id;
    }
  }
  return cuda::current_device();
}

bool is_device_span(const Inputs& inputs, const Reading& reading) {
  return (inputs.overload->type(reading.parameter).flags & DLS_TYPE_ON_DEVICE) != 0;
}

/// The choice of `use_stream`, else the stream of the first device tensor that has one of its own.
StreamRef work_stream(const Inputs& inputs, int device) {
  StreamRef stream = chosen_stream(device);
  if (stream.handle) return stream;
  const Reading* first = nullptr;
  for (const Reading* reading = inputs.last; reading != nullptr; reading = reading->previous) {
    if (!is_device_span(inputs, *reading) || !reading->claim->home.stream.handle) continue;
    const auto order = [](const Reading& of) {
      return std::pair(of.claim->home.needs_hold, of.parameter);
    };
    if (first == nullptr || order(*reading) <= order(*first)) first = reading;
  }
  if (first != nullptr) return first->claim->home.stream;
  if (inputs.like_framework != nullptr) stream = inputs.like_framework->current_stream(device);
  return stream.handle ? stream : StreamRef{nullptr, {}};
}

}  // namespace

Ref Run::run_with_cuda(const Binding& binding) {
  for (Reading* reading = inputs_.last; reading != nullptr; reading = reading->previous) {
    if (!is_cuda_memory(reading->device)) continue;
    if (reading->claim == nullptr) {
      reading->claim = &arena_.make<Claim>();
      reading->claim->home = reading->reader->home(reading->object, reading->device.id);
    }
    if (!is_device_span(inputs_, *reading))
      wait_on_host(reading->claim->home.stream, reading->device.id);
  }
  if (!inputs_.overload->uses_device) return run_with_results(binding);

  device =
      binding.device() != cpu ? binding.device() : Device{DLS_CUDA, default_device(inputs_.like)};
  Ordering ordering(device.id, work_stream(inputs_, device.id));
  if (cuda::device_of(ordering.stream()) != device.id) {
    fail(DLS_VALUE_ERROR, inputs_.kernel.name, "(): the tensors are on ", to_string(device),
         ", but the stream belongs to cuda:", cuda::device_of(ordering.stream()));
  }
  const cuda::ContextScope context(ordering.stream());
  ordering_ = &ordering;
  stream = ordering.stream().handle;
  for (Reading* reading = inputs_.last; reading != nullptr; reading = reading->previous) {
    if (is_device_span(inputs_, *reading))
      ordering.join(reading->object, *reading->claim, device.id);
  }
  return run_with_results(binding);
}

}  // namespace dlspan::python
