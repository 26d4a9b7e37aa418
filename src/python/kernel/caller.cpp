#include "python/kernel/caller.hpp"

#include <algorithm>
#include <vector>

#include "core/platform/thread.hpp"
#include "python/cpython/gil.hpp"
#include "python/interop/registry.hpp"
#include "python/kernel/keeping.hpp"
#include "python/kernel/lent_arrays.hpp"
#include "python/streams/choice.hpp"
#include "python/view/view.hpp"

namespace dlspan::python {

int default_device(PyObject* like) {
  if (like != nullptr && !PyType_Check(like)) {
    if (const Ref ask = find_attribute(like, "__dlpack_device__")) {
      const Device device = to_device(call(ask));
      if (is_cuda_memory(device)) return device.id;
    }
  }
  return current_device();
}

void warn_user(const std::string& message) {
  static constinit const Hook warn("warn");
  if (!can_take_gil()) return;
  with_gil([&] {
    call(warn,
         Ref::own(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "backslashreplace")));
  });
}

void PythonCaller::add(const Call& call) {
  Added** end = &added_;
  while (*end != nullptr) end = &(*end)->next;
  *end = new (arena_.take<Added>()) Added{call, nullptr};
  frameworks_[0] = frameworks_[1] = beside_tensors_ = nullptr;
}

std::optional<int> PythonCaller::first_device() const {
  const Reading* first = find([](const Reading& reading) { return reading.rule->on_device; });
  return first != nullptr ? std::optional(first->device.id) : std::nullopt;
}

DeviceWork& PythonCaller::start_work(int device_id) {
  if (work) {
    if (device_id == device.id) return *work;
    fail(DLS_VALUE_ERROR, "a tensor is on cuda:", device_id,
         ", but another is on cuda:", device.id);
  }
  StreamChoice choice(device_id);
  const Reader* asked = nullptr;
  const auto offer = [&](const Reading& reading) __attribute__((always_inline)) {
    if (!reading.rule->on_device) return false;
    if (const ImportState* imported = reading.imported) {
      choice.offer(reading.device, imported->producer);
    } else if (std::exchange(asked, reading.reader) != reading.reader) {
      // One answer serves all the borrowed tensors of a framework.
      choice.offer(reading.device, reading.reader->framework->current_stream(device_id));
    }
    return false;
  };
  if (has_one_framework_) {
    choice.offer({DLS_CUDA, device_id}, frameworks_[1]->current_stream(device_id));
  } else {
    find(offer);
  }
  const Framework* named =
      like_ == nullptr && environment != nullptr ? environment->frameworks[1] : like_;
  const StreamRef* own =
      environment != nullptr ? environment->object_streams.stream_on(device_id) : nullptr;
  DeviceWork& started = work.emplace(device_id, choice.choose(named, own));
  device = {DLS_CUDA, device_id};
  stream = started.stream().is_legacy() ? cuda::legacy_handle() : started.stream().handle;
  is_on_one_stream_ = choice.is_unanimous();
  return started;
}

void PythonCaller::order(Reading& reading) {
  if (reading.imported == nullptr) {
    reading.imported = &arena_.make<ImportState>();
    reading.imported->producer.stream =
        reading.reader->framework->current_stream(reading.device.id);
  }
  if (!reading.rule->on_device)
    return wait_on_host(reading.imported->producer.stream, reading.device.id);
  start_work(reading.device.id)
      .join(reading.object, reading.imported->producer, reading.device.id, reading.imported);
}

Owned PythonCaller::allocate(const TensorRef& tensor, AllocationSize needed, bool may_return) {
  const bool on_device = tensor.device != cpu;
  const Framework& framework = framework_for(on_device);
  if (!on_device && !framework.allocates_on_host(may_return)) return allocate_host(tensor, needed);
  return with_gil([&] {
    if (!on_device) {
      Owned made = framework.allocate(tensor, needed, {});
      if (work) work->reenter();
      return made;
    }
    DeviceWork& queued = start_work(tensor.device.id);
    Owned made = queued.allocate(framework, tensor, needed, arena_);
    if (!has_objects()) return made;
    return reside_on(queued.ready_for(framework), std::move(made));
  });
}

Owned PythonCaller::note_allocation(Owned tensor) {
  if (environment == nullptr || environment->lent_arrays == nullptr) return tensor;
  return environment->lent_arrays->share(std::move(tensor));
}

void PythonCaller::open_device() {
  with_gil([&] { start_work(default_device(environment->like)); });
}

Owned PythonCaller::reside_on(const StreamRef& own, Owned tensor) const {
  environment->object_streams.add(device.id, own);
  return DeferredFree::allow_for(std::move(tensor));
}

const Threads& PythonCaller::threads() const {
  if (environment != nullptr && environment->stays_on_thread) return no_threads();
  const Threads* lent = like_ != nullptr ? like_->threads() : nullptr;
  find([&](const Reading& reading) {
    const Framework* framework = reading.framework();
    if (lent == nullptr && framework != nullptr) lent = framework->threads();
    return lent != nullptr;
  });
  return lent != nullptr ? *lent : own_threads();
}

Ref PythonCaller::view_movable_tensors() const {
  Ref views = Ref::own(PyList_New(0));
  find([&](const Reading& reading) {
    if (!reading.reader->tracks_writes || reading.device != cpu) return false;
    try {
      checked(PyList_Append(views, make_view(reading.object)));
    } catch (const PythonError&) {
      ignore_refusal();
    }
    return false;
  });
  return views;
}

void PythonCaller::poll() {
  // Python runs signal handlers on no other thread, so those need not wait for the GIL.
  if (!is_main_thread() || !can_take_gil()) return;
  with_gil([&] {
    if (!views_) views_ = view_movable_tensors();
    checked(PyErr_CheckSignals());
  });
  if (work) work->reenter();
}

Ref PythonCaller::wrap(Owned& tensor, const Framework& framework, const Tracking* tracking) const {
  const bool is_queued = work && is_cuda_memory(tensor->tensor.device);
  if (is_queued && environment != nullptr) DeferredFree::disallow_for(tensor);
  const StreamRef ready = is_queued ? work->ready_for(framework) : StreamRef{};
  const Framework& placed = framework.has_host_devices() ? beside_tensors(framework) : framework;
  if (KeptArgument* kept = kept_behind(*tensor)) tracking = &kept->hand_over();
  return tracking != nullptr ? placed.wrap_tracked(std::move(tensor), ready, *tracking)
                             : placed.wrap(std::move(tensor), ready);
}

const Framework& PythonCaller::find_framework(bool on_device) const {
  const auto has_framework = [on_device](const Reading& reading) {
    return reading.is_in(on_device) && reading.framework() != nullptr;
  };
  const Reading* found =
      call_ != nullptr ? find_reading(*call_, has_framework, call_->kernel.input_count) : nullptr;
  if (found == nullptr) {
    found = find([&](const Reading& reading) {
      return has_framework(reading) && reading.framework() != &view_framework();
    });
  }
  if (found != nullptr) return *found->framework();
  const Framework* fallback =
      environment != nullptr ? environment->frameworks[int{on_device}] : nullptr;
  if (fallback != nullptr) return *fallback;
  // NumPy's, if the call has numbers or lists and no tensor.
  bool has_constant = false;
  const Reading* tensor = find([&](const Reading& reading) {
    return !(has_constant = reading.imported != nullptr && reading.imported->is_constant);
  });
  return tensor == nullptr && has_constant && !on_device ? find_numpy() : view_framework();
}

const Framework& PythonCaller::find_numpy() {
  const auto is_numpy = [](const Registration& each) {
    return std::string_view(each.name) == "numpy";
  };
  return std::ranges::find_if(registered_frameworks(), is_numpy)->framework();
}

const Framework& PythonCaller::beside_tensors(const Framework& framework) const {
  if (beside_tensors_ != nullptr) return *beside_tensors_;
  std::vector<PyObject*> tensors;
  find([&](const Reading& reading) {
    tensors.push_back(reading.origin());
    return false;
  });
  return *(beside_tensors_ = &framework.beside(tensors));
}

}  // namespace dlspan::python
