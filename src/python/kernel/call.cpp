// A kernel call from Python, from start to end.
#include <array>
#include <optional>

#include "core/call/check.hpp"
#include "python/cpython/function.hpp"
#include "python/cpython/gil.hpp"
#include "python/kernel/adapter.hpp"
#include "python/kernel/callbacks.hpp"
#include "python/kernel/intercepted.hpp"
#include "python/kernel/keeping.hpp"
#include "python/kernel/kernel_object.hpp"
#include "python/kernel/labels.hpp"
#include "python/kernel/lent_arrays.hpp"
#include "python/kernel/object_call.hpp"
#include "python/kernel/results.hpp"
#include "python/kernel/source.hpp"

namespace dlspan::python {
namespace {

/// What one call keeps on the stack. Each step takes this alone, and so saves few registers.
struct CallFrame {
  [[gnu::always_inline]] CallFrame(PyObject* kernel, Objects objects, const Like& named, Mode how)
      : self(kernel), like(named), mode(how), source(state().kernel, objects, arena, how) {}

  [[nodiscard]] const KernelState& state() const { return state_of(self); }
  [[nodiscard]] Gatherer<TensorSource> gatherer() {
    return {state().kernel, source, values.data(), arena};
  }
  [[nodiscard]] Call call(const Plan& plan) { return {state().kernel, plan, values.data(), arena}; }

  PyObject* const self;
  const Like& like;
  const Mode mode;
  const Reader* only_reader = nullptr;  ///< If there is one that has borrowed all the tensors.
  Arena arena;
  TensorSource source;
  std::array<DlsValue, max_parameters> values;
  std::array<RoomyReading, KernelState::max_bound> room;
};

Target target_of_like(const Kernel& kernel, PyObject* like) try {
  return Target(like);
} catch (const std::exception&) {
  rethrow_at(kernel.name + "(): like");
}

/// The call's own `like=`, or else its library's `results=`.
Like or_pinned(const KernelState& state, const Like& like) {
  if (like.object != nullptr || !state.fallback || state.fallback->pinned() == nullptr) return like;
  return {state.fallback->like(), state.fallback->pinned()};
}

[[gnu::noinline]] void order_each(const Call& call, PythonCaller& caller) {
  for_each_reading(call, [&](Reading& reading) {
    if (is_cuda_memory(reading.device)) caller.order(reading);
  });
}

[[gnu::always_inline]] inline void order_cuda_memory(const Checker& call, const Like& like,
                                                     PythonCaller& caller) try {
  if (call.plan.uses_device) {
    if (!caller.work) {
      caller.start_work(call.device() != cpu ? call.device().id : default_device(like.object));
    }
    if (caller.is_on_one_stream() && !call.reads_managed_memory()) return;
  }
  order_each(call, caller);
} catch (const std::exception&) {
  rethrow_at(call.kernel.name + "()");
}

PyObject* call_in_order(PyObject* self, Objects objects, const Like& like, Mode mode);

/// `seen` is null if the call knows only that some dispatch mode is active.
[[gnu::noinline]] Ref hand_over(PyObject* self, Objects objects, const Like& given, Mode mode,
                                const Interception* seen = nullptr) {
  if ((mode & mode::declines) != 0) return Ref::borrow(Py_NotImplemented);
  const KernelState& state = state_of(self);
  const Like like = or_pinned(state, given);
  const Interception interception =
      seen != nullptr ? *seen : find_active_modes(state.kernel, objects, mode);
  const auto call_directly = [&](Objects ready) {
    return Ref::own(call_in_order(self, ready, like, mode & mode::copies));
  };
  // Another thread may have stopped the profiler since.
  if (interception.active_modes == 0) return call_directly(objects);
  if ((interception.active_modes & dispatch_mode::mixed) != 0) check_labels(state.kernel, objects);
  const Reader& reader = *interception.reader;
  const bool is_simple =
      like.object == nullptr && is_only_recorded_or_cast(state.kernel, interception, objects);
  const bool records = (interception.active_modes & dispatch_mode::gradient) != 0;
  const Ref recorder = is_simple && records ? recorder_of(self, reader) : Ref();
  if (!is_simple || recorder == Py_None)
    return call_intercepted(self, interception, mode, objects, like.object);

  Ref resolved;
  const bool casts = (interception.active_modes & dispatch_mode::autocast) != 0;
  if (state.traceable.get() != Py_None && (casts || (mode & mode::converts) != 0 ||
                                           !is_resolved_already(state.kernel, reader, objects))) {
    resolved = resolve_for(reader.adapter(), state.kernel, objects,
                           casts ? mode : mode & mode::copies, reader.framework)
                   .arguments;
    objects = {PySequence_Fast_ITEMS(resolved.get()), state.kernel.first_scratch};
  }
  Ref result = call_directly(objects);
  if (records) record(recorder, state.kernel, objects, result);
  return result;
}

[[gnu::always_inline]] inline void mark_written(const CallFrame& frame, const Call& call) {
  if (!frame.source.tracks_writes()) return;
  const void* told = nullptr;
  const Reader* const reader = frame.only_reader;
  if (reader == nullptr) {
    return for_each_reading(
        call, [&](const Reading& reading) { told = reading.mark_written(told); },
        call.kernel.first_written);
  }
  const RoomyReading* reading = frame.room.data();
  for (const TensorRule* rule = call.plan.singles().data();
       rule->parameter < frame.source.objects().count; ++rule, ++reading) {
    if (rule->written) told = reader->mark_written(reading->object, told);
  }
}

[[gnu::always_inline]] inline DlsValue* invoke(const KernelState& state, PythonCaller& caller) {
  return state.release_gil.load(std::memory_order_relaxed) ? caller.run<GilRelease>()
                                                           : caller.run();
}

/// For a call that has no results, and queues no work.
[[gnu::always_inline]] inline Ref invoke_plainly(const CallFrame& frame, const Call& call) {
  PythonCaller caller(call, frame.like.framework);
  mark_written(frame, call);
  invoke(frame.state(), caller);
  return none();
}

[[gnu::always_inline]] inline Ref invoke_with(PythonCaller& caller, const CallFrame& frame,
                                              const Checker& call, const Like& like) {
  const KernelState& state = frame.state();
  if (call.plan.uses_device || call.reads_managed_memory()) order_cuda_memory(call, like, caller);
  if (frame.source.has_device_numbers()) upload_numbers(call, caller);
  if (call.new_outputs() != nullptr) allocate_outputs(call, caller);
  mark_written(frame, call);
  DlsValue* returned = call.plan.has_callbacks ? run_with_callbacks(caller, state.release_gil)
                                               : invoke(state, caller);
  if (caller.work) caller.work->finish();
  if (caller.undeclared == nullptr) [[likely]] {
    if (!call.plan.has_results) return none();
    if (Ref array = take_only_array(state, call)) return array;
  }
  return collect_results(state, call, frame.source.objects(), returned, caller);
}

/// For a call that has results or CUDA memory.
[[gnu::noinline]] Ref invoke_in_full(const CallFrame& frame, const Checker& call) {
  PythonCaller caller(call, frame.like.framework);
  if (frame.only_reader != nullptr) caller.assume_only(*frame.only_reader, call);
  return invoke_with(caller, frame, call, frame.like);
}

/// For a call that has objects or callbacks, or whose library has a `like=`.
[[gnu::noinline]] Ref invoke_in_setting(const CallFrame& frame, const Checker& call) {
  const KernelState& state = frame.state();
  const Like like = or_pinned(state, frame.like);
  const ObjectLocks locks(call, std::in_place_type<PythonWaiting>);
  if (locks.keeps()) check_nothing_recorded(locks, call.kernel, frame.source.objects());
  CallEnvironment environment{like.object};
  bring_objects(call, locks, environment);
  if (state.fallback) state.fallback->complete(environment.frameworks, call);
  const ChangedObjects changed(locks, environment.object_streams);
  PythonCaller caller(call, like.framework);
  caller.environment = &environment;
  if (!environment.object_streams.streams.empty()) join_objects(call, locks, caller);
  Ref result = invoke_with(caller, frame, call, like);
  if (environment.lent_arrays != nullptr) environment.lent_arrays->finish();
  return result;
}

[[gnu::always_inline]] inline Ref invoke_checked(const CallFrame& frame, const Checker& call) {
  const Plan& plan = call.plan;
  if (!call.reads_managed_memory()) [[likely]] {
    if (plan.is_plain) return invoke_plainly(frame, call);
    if (plan.is_plain_method) {
      const ObjectLocks locks(call, std::in_place_type<PythonWaiting>, 1);
      if (locks.keeps()) check_nothing_recorded(locks, call.kernel, frame.source.objects());
      return invoke_plainly(frame, call);
    }
  }
  return plan.has_objects || plan.has_callbacks || frame.state().fallback
             ? invoke_in_setting(frame, call)
             : invoke_in_full(frame, call);
}

/// For a call whose arguments are all read, and have not passed as they were read.
[[gnu::noinline]] Ref check_and_invoke(CallFrame& frame, Checker& call) {
  frame.only_reader = nullptr;
  if (frame.source.ran_python()) frame.source.read_again(call);
  call.check_afresh();
  return invoke_checked(frame, call);
}

/// An argument that has labels is read by Python code.
void check_any_labels(const CallFrame& frame) {
  if (frame.source.ran_python()) check_labels(frame.state().kernel, frame.source.objects());
}

/// For a call whose tensors are all read. `known` is its overload, or null.
[[gnu::noinline]] Ref call_gathered(CallFrame& frame, const Plan* known) {
  const KernelState& state = frame.state();
  const bool resolves = frame.source.may_resolve();
  if (resolves) {
    check_any_labels(frame);
    known =
        &frame.source.resolve(frame.call(state.kernel.plans.front()), or_pinned(state, frame.like));
  }
  Checker call(frame.call(known != nullptr ? *known : frame.gatherer().overload()));
  frame.gatherer().read_scalars(call.plan);
  if (!resolves) check_any_labels(frame);
  return check_and_invoke(frame, call);
}

/// For a call whose overload shows only once its tensors are read, or that has too many to bind.
[[gnu::noinline]] Ref gather_and_call(CallFrame& frame) {
  if ((frame.mode & dispatch_mode::all) != 0) {
    const Objects objects = frame.source.objects();
    const Interception seen = find_active_modes(frame.state().kernel, objects, frame.mode);
    if (seen.active_modes != 0)
      return hand_over(frame.self, objects, frame.like, frame.mode, &seen);
  }
  frame.gatherer().read_tensors();
  return call_gathered(frame, nullptr);
}

/// For a tensor that its reader did not bind. Returns whether the checker says yes.
[[gnu::noinline]] bool read_then_bind(const TensorRule& rule, CallFrame& frame, Checker& call) {
  const DlsValue& value = frame.gatherer().read_tensors_of(rule.parameter);
  if (value.size != 0) return true;
  return frame.source.settle(call.plan, operand_of(value)) && call.bind(rule, operand_of(value));
}

/// `intercepted` leaves the rest of the tensors unread.
enum class Binding { failed, passed, intercepted };

/// Reads the tensors from `rule` on, and binds each at once.
[[gnu::noinline]] Binding bind_rest(const TensorRule* rule, CallFrame& frame, Checker& call) {
  TensorSource& source = frame.source;
  frame.only_reader = nullptr;
  bool is_bound = true;
  const std::span rules = call.plan.singles();
  while (rule != std::to_address(rules.end())) {
    const TensorRule* left = source.bind(source.known_reader(rule->parameter), rule,
                                         &frame.room[rule - rules.data()], call, frame.mode);
    if (left == rule) {
      if ((frame.mode & dispatch_mode::all) != 0 &&
          source.is_intercepted(rule->parameter, frame.mode))
        return Binding::intercepted;
      is_bound &= read_then_bind(*left++, frame, call);
    }
    rule = left;
  }
  return is_bound ? Binding::passed : Binding::failed;
}

[[gnu::always_inline]] inline Binding bind_tensors(CallFrame& frame, Checker& call) {
  TensorSource& source = frame.source;
  const TensorRule* first = call.plan.singles().data();
  const Reader* reader = frame.only_reader = source.known_reader(first->parameter);
  const TensorRule* left = source.bind(reader, first, frame.room.data(), call, frame.mode);
  if (left->parameter >= source.objects().count && left->parameter >= call.kernel.input_count)
      [[likely]] {
    Gatherer(call.kernel, source, frame.values.data(), frame.arena).leave_out(left->parameter);
    return Binding::passed;
  }
  return bind_rest(left, frame, call);
}

[[gnu::always_inline]] inline Ref make_call(CallFrame& frame) {
  // If the overload is known beforehand, each tensor is checked as it is read.
  const Plan* plan = frame.state().only_plan;
  if (plan == nullptr) {
    frame.gatherer().read_dtypes();
    if (frame.state().binds_as_it_reads) plan = frame.source.foresee(frame.values.data());
    if (plan == nullptr) return gather_and_call(frame);
  }
  Checker call(frame.call(*plan));
  if (const Binding binding = bind_tensors(frame, call); binding != Binding::passed) [[unlikely]] {
    return binding == Binding::failed
               ? call_gathered(frame, &call.plan)
               : hand_over(frame.self, frame.source.objects(), frame.like, frame.mode);
  }
  bool is_bound = true;
  if (frame.state().has_scalars) {
    Gatherer(call.kernel, frame.source, frame.values.data(), frame.arena).read_scalars(call.plan);
    is_bound = call.kernel.sizing_scalars.empty() || call.bind_scalars();
  }
  if (!is_bound || frame.source.ran_python()) [[unlikely]] {
    check_any_labels(frame);
    return check_and_invoke(frame, call);
  }
  call.finish();
  return invoke_checked(frame, call);
}

[[gnu::noinline]] PyObject* call_in_order(PyObject* self, Objects objects, const Like& like,
                                          Mode mode) {
  if (!Stack::has_room()) [[unlikely]] {
    return nullptr;
  }
  CallFrame frame(self, objects, like, mode);
  try {
    return make_call(frame).release();
  } catch (const std::exception& error) {
    raise_current(error);
  }
  // The arena holds tensors, whose deleters may run Python code.
  const ExceptionScope pending;
  frame.arena.clean_up();
  return nullptr;
}

[[gnu::noinline]] PyObject* call_with_keywords(PyObject* self, const Arguments& arguments,
                                               int max_positional, Mode mode) {
  const KernelState& state = state_of(self);
  const Kernel& kernel = state.kernel;
  std::array<PyObject*, max_parameters + 1> slots;
  std::optional<Target> target;
  Like like{};
  const int status = guarded([&] {
    arrange(kernel.name, state.names, max_positional, arguments, slots.data());
    if (PyObject* object = slots[kernel.first_scratch]; is_given(object)) {
      like = {object, &target.emplace(target_of_like(kernel, object)).framework()};
    }
  });
  if (status != 0) return nullptr;
  return call_in_order(self, {slots.data(), kernel.first_scratch}, like, mode);
}

[[gnu::always_inline]] inline PyObject* call_with(PyObject* self, PyObject* const* values,
                                                  Py_ssize_t positional, PyObject* keywords,
                                                  int max_positional, Mode mode) {
  static constexpr Like no_like{};
  if (keywords == nullptr && positional <= max_positional) [[likely]] {
    return call_in_order(self, {values, positional}, no_like, mode);
  }
  return call_with_keywords(self, {values, positional, keywords}, max_positional, mode);
}

}  // namespace

PyObject* call_kernel(PyObject* self, PyObject* const* values, std::size_t count,
                      PyObject* keywords) {
  const KernelState& state = state_of(self);
  return call_with(self, values, PyVectorcall_NARGS(count), keywords, state.kernel.positional_count,
                   state.mode.load(std::memory_order_relaxed));
}

Ref call_in_mode(PyObject* self, const Arguments& arguments) {
  if (arguments.positional == 0) fail_missing("_call", "mode");
  return Ref::steal(call_with(self, arguments.values + 1, arguments.positional - 1,
                              arguments.keywords, state_of(self).kernel.first_scratch,
                              static_cast<Mode>(to_integer(arguments.values[0]))));
}

}  // namespace dlspan::python
