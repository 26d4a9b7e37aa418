#include "python/kernel/object_call.hpp"

#include <algorithm>

#include "core/call/gather.hpp"
#include "python/cpython/gil.hpp"
#include "python/interop/target.hpp"

namespace dlspan::python {
namespace {

ObjectState& object_of(const ObjectLocks::Held& held) {
  return static_cast<ObjectState&>(*held.instance);
}

void check_device(const Kernel& kernel, const ObjectLocks::Held& held, int device) {
  const ObjectStreams& own = object_of(held).object_streams;
  if (own.streams.empty() || own.device == device) return;
  fail(DLS_VALUE_ERROR, place_of(kernel, held.parameter, -1),
       " has its memory on cuda:", own.device, ", but the call is on cuda:", device);
}

/// Null for a framework that says nothing, or that lasts no longer than the call. A `like=` may
/// have only one kind of memory, as NumPy and CuPy do.
const Framework* to_remember(const PythonCaller& caller, bool on_device) {
  const Framework& framework = caller.framework_for(on_device);
  if (&framework == &view_framework() ||
      dynamic_cast<const StandardFramework*>(&framework) != nullptr) {
    return nullptr;
  }
  const Device device = on_device ? Device{DLS_CUDA, caller.device.id} : cpu;
  return caller.environment->like == nullptr || framework.takes(dtype_of<float>, device)
             ? &framework
             : nullptr;
}

}  // namespace

void PythonWaiting::pause(void (*sleep)(void*), void* data) {
  // The call that has the object may resize what this one has borrowed.
  if (!views_) views_ = PythonCaller(call_, nullptr).view_movable_tensors();
  {
    const GilRelease unlocked;
    sleep(data);
  }
  checked(PyErr_CheckSignals());
}

void bring_objects(const Call& call, const ObjectLocks& locks, CallEnvironment& environment) {
  environment.locks = &locks;
  if (locks.end() - locks.begin() > 1 && std::ranges::any_of(locks, &ObjectLocks::Held::changes))
    environment.family_of(call);
  ObjectStreams& object_streams = environment.object_streams;
  for (const ObjectLocks::Held& held : locks) {
    const ObjectState& object = object_of(held);
    const ObjectLock lock(object.object);
    for (const int on_device : {0, 1}) {
      const Framework*& framework = environment.frameworks[on_device];
      if (framework == nullptr) framework = object.frameworks[on_device];
    }
    if (!object_streams.streams.empty()) check_device(call.kernel, held, object_streams.device);
    object_streams.add(object.object_streams);
  }
}

void join_objects(const Checker& call, const ObjectLocks& locks, PythonCaller& caller) {
  if (!call.plan.uses_device && call.plan.function->takes_context == 0) return;
  const ObjectStreams& object_streams = caller.environment->object_streams;
  const int device = call.device() != cpu ? call.device().id : object_streams.device;
  for (const ObjectLocks::Held& held : locks) {
    const ObjectLock lock(object_of(held).object);
    check_device(call.kernel, held, device);
  }
  try {
    DeviceWork& work = caller.start_work(device);
    bool is_elsewhere = false;
    for (const StreamRef& stream : object_streams.streams)
      is_elsewhere |= work.join(stream, device);
    if (is_elsewhere) caller.environment->deferred_free.emplace();
  } catch (const std::exception&) {
    rethrow_at(call.kernel.name + "()");
  }
}

ChangedObjects::~ChangedObjects() {
  for (const ObjectLocks::Held& held : locks_) {
    if (!held.changes()) continue;
    const ObjectLock lock(object_of(held).object);
    object_of(held).object_streams.add(object_streams_);
  }
}

Ref take_object(PyObject* classes, const DlsClass& type, DlsValue& result,
                const PythonCaller& caller) {
  auto state = std::make_unique<ObjectState>(type, result);
  state->frameworks = {to_remember(caller, false), to_remember(caller, true)};
  state->object_streams = caller.environment->object_streams;
  ObjectState& made = *state;
  const Ref found =
      Ref::own(PyObject_GetItem(classes, to_python(reinterpret_cast<std::uintptr_t>(&type))));
  Ref object = new_object(as_type(found), std::move(state));
  CallEnvironment& environment = *caller.environment;
  const ObjectLocks& locks = *environment.locks;
  inherit_kept(made, locks, environment.kept != nullptr ? *environment.kept : KeptSpan());
  const Call& call = caller.current_call();
  if (locks.begin() != locks.end() || call.plan.function->result_count > 1)
    made.family.join(environment.family_of(call));
  return object;
}

}  // namespace dlspan::python
