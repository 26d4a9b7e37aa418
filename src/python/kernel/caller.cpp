#include "python/kernel/caller.hpp"

#include "python/cpython/gil.hpp"
#include "python/streams/choice.hpp"
#include "python/view/interop.hpp"

namespace dlspan::python {

void PythonCaller::add(const Call& call) {
  Added** end = &added_;
  while (*end != nullptr) end = &(*end)->next;
  *end = new (arena_.take<Added>()) Added{call, nullptr};
}

std::optional<int> PythonCaller::first_device() const {
  std::optional<int> found;
  for_each([&](const Reading& reading) {
    if (!found && reading.rule->on_device) found = reading.device.id;
  });
  return found;
}

inline const Home& PythonCaller::home_of(Reading& reading) {
  if (reading.claim == nullptr) {
    reading.claim = &arena_.make<Claim>();
    reading.claim->home.stream = reading.reader->framework->current_stream(reading.device.id);
  }
  return reading.claim->home;
}

DeviceWork& PythonCaller::start_work(int device_id) {
  if (work) {
    if (device_id == device.id) return *work;
    fail(DLS_VALUE_ERROR, "a tensor is on cuda:", device_id,
         ", but another is on cuda:", device.id);
  }
  StreamChoice choice(device_id);
  const Reading* asked = nullptr;
  for_each([&](Reading& reading) {
    if (!reading.rule->on_device) return;
    // A framework is asked for its stream once, for all the borrowed tensors that follow.
    if (reading.claim == nullptr && asked != nullptr && asked->reader == reading.reader) {
      reading.claim = asked->claim;
      return;
    }
    if (reading.claim == nullptr) asked = &reading;
    const Home& home = home_of(reading);
    choice.offer(reading.device, home.stream, home.needs_hold);
  });
  DeviceWork& started = work.emplace(device_id, choice.choose(like_));
  device = {DLS_CUDA, device_id};
  stream = started.stream().handle;
  return started;
}

void PythonCaller::order(Reading& reading) {
  const Home& home = home_of(reading);
  if (!reading.rule->on_device) return wait_on_host(home.stream, reading.device.id);
  start_work(reading.device.id).join(reading.object, *reading.claim, reading.device.id);
}

const Framework& PythonCaller::framework_for(bool on_device) const {
  if (like_ != nullptr) return *like_;
  const Framework* of_output = nullptr;
  const Framework* of_input = nullptr;
  for_each([&](const Reading& reading) {
    if (reading.rule->on_device != on_device || is_cuda_memory(reading.device) != on_device) return;
    const Framework* framework = reading.reader->framework;
    if (call_ != nullptr && reading.rule->output) {
      if (of_output == nullptr) of_output = framework;
    } else if (of_input == nullptr && framework != &view_framework()) {
      of_input = framework;
    }
  });
  return of_output != nullptr ? *of_output : of_input != nullptr ? *of_input : view_framework();
}

Owned PythonCaller::allocate(const TensorRef& tensor, Requirement needed, bool may_return) {
  const bool on_device = tensor.device != cpu;
  const Framework& framework = framework_for(on_device);
  if (!on_device && !framework.allocates_on_host(may_return)) return allocate_host(tensor, needed);
  const GilAcquire gil;
  try {
    if (!on_device) return framework.allocate(tensor, needed, {});
    return start_work(tensor.device.id).allocate(framework, tensor, needed, arena_);
  } catch (const PythonError&) {
    throw_detached();
  }
}

Ref PythonCaller::wrap(Owned& tensor, const Framework& framework) const {
  const bool is_queued = work && is_cuda_memory(tensor->tensor.device);
  const StreamRef ready = is_queued ? work->ready_for(framework) : StreamRef{};
  return framework.wrap(std::move(tensor), ready);
}

}  // namespace dlspan::python
