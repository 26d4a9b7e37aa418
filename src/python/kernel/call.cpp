// A kernel call from Python, from start to end.
#include <array>

#include "core/call/check.hpp"
#include "python/cpython/function.hpp"
#include "python/cpython/gil.hpp"
#include "python/kernel/kernel_object.hpp"
#include "python/kernel/results.hpp"
#include "python/kernel/source.hpp"
#include "python/kernel/watched.hpp"

namespace dlspan::python {
namespace {

/// The keyword `like=`. Both are null if it was not given.
struct Like {
  PyObject* object;
  const Framework* framework;
};

const Framework& framework_of_like(const Kernel& kernel, PyObject* like) try {
  return to_framework(like);
} catch (const std::exception&) {
  rethrow_at(kernel.name + "(): like");
}

/// For a call with no device tensor: the device of `like=` if that is a CUDA tensor.
int default_device(PyObject* like) {
  if (like != nullptr && !PyType_Check(like)) {
    if (const Ref ask = find_attribute(like, "__dlpack_device__")) {
      const Device device = to_device(call(ask));
      if (is_cuda_memory(device)) return device.id;
    }
  }
  return current_device();
}

void order_cuda_memory(const Checker& call, const Like& like, PythonCaller& caller) try {
  if (call.plan.uses_device) {
    caller.start_work(call.device() != cpu ? call.device().id : default_device(like.object));
    if (caller.is_on_one_stream() && !call.reads_managed_memory()) return;
  }
  for_each_reading(call, [&](Reading& reading) {
    if (is_cuda_memory(reading.device)) caller.order(reading);
  });
} catch (const std::exception&) {
  rethrow_at(call.kernel.name + "()");
}

/// For a tensor that its reader did not bind. Returns whether the checker says yes.
[[gnu::noinline]] bool read_then_bind(const TensorRule& rule, TensorSource& source, Checker& call) {
  const DlsValue& value =
      Gatherer(call.kernel, source, call.values, call.arena).read_tensors_of(rule.parameter);
  if (value.size != 0) return true;
  return source.settle_number(rule, operand_of(value)) && call.bind(rule, operand_of(value));
}

/// `watched` leaves the rest of the tensors unread.
enum class Binding { failed, passed, watched };

/// Reads the tensors from `rule` on, and binds each at once.
[[gnu::noinline]] Binding bind_rest(const TensorRule* rule, TensorSource& source, Checker& call,
                                    RoomyReading* room, Watchers heeded) {
  bool is_bound = true;
  const std::span rules = call.plan.singles();
  while (rule != std::to_address(rules.end())) {
    const TensorRule* left = source.bind(rule, room + (rule - rules.data()), call, heeded);
    if (left == rule) {
      if (heeded != 0 && source.is_watched(rule->parameter, heeded)) return Binding::watched;
      is_bound &= read_then_bind(*left++, source, call);
    }
    rule = left;
  }
  return is_bound ? Binding::passed : Binding::failed;
}

[[gnu::always_inline]] inline Binding bind_tensors(TensorSource& source, Checker& call,
                                                   RoomyReading* room, Watchers heeded) {
  const TensorRule* left = source.bind(call.plan.singles().data(), room, call, heeded);
  if (left->parameter >= source.objects().count && left->parameter >= call.kernel.input_count)
      [[likely]] {
    Gatherer(call.kernel, source, call.values, call.arena).leave_out(left->parameter);
    return Binding::passed;
  }
  return bind_rest(left, source, call, room, heeded);
}

/// What a call gives when it was not made, because it is watched.
Ref unmade() { return Ref::borrow(Py_NotImplemented); }

[[gnu::always_inline]] inline const DlsValue* invoke(const KernelState& state, const Call& call,
                                                     const TensorSource& source,
                                                     PythonCaller& caller) {
  if (source.tracks_writes()) {
    const void* told = nullptr;
    for_each_reading(
        call, [&](const Reading& reading) { told = reading.mark_written(told); },
        call.kernel.first_written);
  }
  return state.release_gil.load(std::memory_order_relaxed) ? caller.run<GilRelease>()
                                                           : caller.run();
}

/// For a call that has results or CUDA memory.
[[gnu::noinline]] Ref invoke_in_full(const KernelState& state, const Checker& call,
                                     const TensorSource& source, const Like& like) {
  PythonCaller caller(call, like.framework);
  if (call.plan.uses_device || call.reads_managed_memory()) order_cuda_memory(call, like, caller);
  if (call.new_outputs() != nullptr) allocate_outputs(call, caller);
  const DlsValue* returned = invoke(state, call, source, caller);
  if (caller.work) caller.work->finish();
  if (!call.plan.has_results) return none();
  return collect_results(state, call, source.objects(), returned, caller);
}

[[gnu::always_inline]] inline Ref make_call(const KernelState& state, Objects objects,
                                            const Like& like, Watchers heeded, Arena& arena) {
  const Kernel& kernel = state.kernel;
  std::array<DlsValue, max_parameters> values;
  std::array<RoomyReading, KernelState::max_bound> room;
  TensorSource source(kernel, objects, arena);
  const auto gatherer = [&] { return Gatherer(kernel, source, values.data(), arena); };

  // If the overload is known beforehand, each tensor is checked as it is read.
  const Plan* plan = state.only_plan;
  if (plan == nullptr) {
    gatherer().read_dtypes();
    if (state.binds_as_it_reads) plan = source.foresee(values.data());
    if (plan == nullptr && heeded != 0 && find_watchers(kernel, objects, heeded).watchers != 0) {
      return unmade();
    }
  }
  Checker call({kernel, plan != nullptr ? *plan : gatherer().read_tensors(), values.data(), arena});
  const Binding binding =
      plan != nullptr ? bind_tensors(source, call, room.data(), heeded) : Binding::failed;
  if (binding == Binding::watched) [[unlikely]] {
    return unmade();
  }
  bool is_bound = binding == Binding::passed;
  if (state.has_scalars) {
    gatherer().read_scalars(call.plan);
    is_bound = is_bound && (kernel.sizing_scalars.empty() || call.bind_scalars());
  }
  if (is_bound && !source.ran_python()) [[likely]] {
    call.finish();
  } else {
    if (source.ran_python()) source.read_again(call);
    source.settle_numbers(values.data());
    plan != nullptr ? call.check_afresh() : call.check();
  }

  if (call.plan.has_results || call.plan.uses_device || call.reads_managed_memory()) {
    return invoke_in_full(state, call, source, like);
  }
  PythonCaller caller(call, like.framework);
  invoke(state, call, source, caller);
  return none();
}

[[gnu::noinline]] PyObject* call_in_order(const KernelState& state, Objects objects,
                                          const Like& like, Watchers heeded) {
  Arena arena;
  try {
    return make_call(state, objects, like, heeded, arena).release();
  } catch (const std::exception&) {
    raise_current();
  }
  // The arena holds tensors, whose deleters may run Python code.
  const ExceptionScope pending;
  arena.clean_up();
  return nullptr;
}

/// A call's arguments in the order of the parameters, and then `like`.
struct Arranged {
  Arranged(const KernelState& state, const Arguments& arguments)
      : objects{slots.data(), state.kernel.parameter_count} {
    arrange(state.kernel.name, state.names, state.kernel.positional_count, arguments, slots.data());
  }

  std::array<PyObject*, max_parameters + 1> slots;
  Objects objects;
};

[[gnu::noinline]] PyObject* call_with_keywords(const KernelState& state, const Arguments& arguments,
                                               Watchers heeded) {
  return guarded([&] {
    const Arranged arranged(state, arguments);
    Like like{};
    if (PyObject* object = arranged.slots[arranged.objects.count]; is_given(object)) {
      like = {object, &framework_of_like(state.kernel, object)};
    }
    return Ref::steal(call_in_order(state, arranged.objects, like, heeded));
  });
}

[[gnu::always_inline]] inline PyObject* attempt(const KernelState& state,
                                                const Arguments& arguments, Watchers heeded) {
  static constexpr Like no_like{};
  if (arguments.keywords == nullptr && arguments.positional <= state.kernel.positional_count)
      [[likely]] {
    return call_in_order(state, {arguments.values, arguments.positional}, no_like, heeded);
  }
  return call_with_keywords(state, arguments, heeded);
}

[[gnu::noinline]] PyObject* hand_over(PyObject* self, const Arguments& arguments) {
  return guarded([&] {
    const Ref unmade = Ref::steal(Py_NotImplemented);
    const KernelState& state = state_of(self);
    const Arranged arranged(state, arguments);
    const Sighting sighting = find_watchers(state.kernel, arranged.objects, state.heeded);
    // Another thread may have stopped the profiler since.
    return sighting.watchers != 0 ? call_watched(self, sighting, arguments)
                                  : Ref::steal(attempt(state, arguments, 0));
  });
}

}  // namespace

PyObject* call_kernel(PyObject* self, PyObject* const* values, std::size_t count,
                      PyObject* keywords) {
  const KernelState& state = state_of(self);
  const Py_ssize_t positional = PyVectorcall_NARGS(count);
  PyObject* result =
      attempt(state, {values, positional, keywords}, state.heeded.load(std::memory_order_relaxed));
  return result != Py_NotImplemented ? result : hand_over(self, {values, positional, keywords});
}

Ref call_unless_watched(PyObject* self, const Arguments& arguments) {
  if (arguments.positional == 0) fail_missing("_call", "heeded");
  const auto heeded = static_cast<Watchers>(to_integer(arguments.values[0]));
  return Ref::steal(attempt(state_of(self),
                            {arguments.values + 1, arguments.positional - 1, arguments.keywords},
                            heeded));
}

}  // namespace dlspan::python
