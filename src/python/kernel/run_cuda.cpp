// The device and the stream of a call, and its fences.
#include "cuda/context.hpp"
#include "python/interop/framework.hpp"
#include "python/kernel/run.hpp"
#include "python/streams/device_work.hpp"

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

DeviceWork start_work(const Inputs& inputs, int device) {
  StreamChoice choice;
  for (const Reading* reading = inputs.last; reading != nullptr; reading = reading->previous) {
    if (is_device_span(inputs, *reading)) choice.offer(reading->claim->home, reading->parameter);
  }
  try {
    return {device, choice.choose(device, inputs.like_framework)};
  } catch (const std::exception&) {
    rethrow_at(inputs.kernel.name + "()");
  }
}

}  // namespace

Ref Run::run_with_cuda(const Binding& binding) {
  for (Reading* reading = inputs_.last; reading != nullptr; reading = reading->previous) {
    if (!is_cuda_memory(reading->device)) continue;
    if (reading->claim == nullptr) {
      reading->claim = &arena_.make<Claim>();
      reading->claim->home = reading->reader->home(reading->object, reading->device.id);
    }
    if (!is_device_span(inputs_, *reading)) {
      wait_on_host(reading->claim->home.stream, reading->device.id);
    }
  }
  if (!inputs_.overload->uses_device) return run_with_results(binding);

  device =
      binding.device() != cpu ? binding.device() : Device{DLS_CUDA, default_device(inputs_.like)};
  DeviceWork work = start_work(inputs_, device.id);
  work_ = &work;
  stream = work.stream().handle;
  for (Reading* reading = inputs_.last; reading != nullptr; reading = reading->previous) {
    if (is_device_span(inputs_, *reading)) work.join(reading->object, *reading->claim, device.id);
  }
  return run_with_results(binding);
}

}  // namespace dlspan::python
