// A kernel call from Python, from start to end.
#include <array>

#include "core/call/check.hpp"
#include "python/cpython/function.hpp"
#include "python/cpython/gil.hpp"
#include "python/kernel/kernel_object.hpp"
#include "python/kernel/results.hpp"
#include "python/kernel/source.hpp"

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
  return cuda::current_device();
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
  return value.size != 0 || call.bind(rule, operand_of(value));
}

/// Reads the tensors from `rule` on, and binds each at once. Returns whether all passed.
[[gnu::noinline]] bool bind_rest(const TensorRule* rule, TensorSource& source, Checker& call,
                                 RoomyReading* room) {
  bool is_bound = true;
  const std::span rules = call.plan.singles();
  while (rule != std::to_address(rules.end())) {
    const TensorRule* left = source.bind(rule, room + (rule - rules.data()), call);
    if (left == rule) is_bound &= read_then_bind(*left++, source, call);
    rule = left;
  }
  return is_bound;
}

[[gnu::always_inline]] inline bool bind_tensors(TensorSource& source, Checker& call,
                                                RoomyReading* room) {
  const TensorRule* left = source.bind(call.plan.singles().data(), room, call);
  if (left->parameter >= source.objects().count && left->parameter >= call.kernel.input_count)
      [[likely]] {
    Gatherer(call.kernel, source, call.values, call.arena).leave_out(left->parameter);
    return true;
  }
  return bind_rest(left, source, call, room);
}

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
                                            const Like& like, Arena& arena) {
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
  }
  Checker call({kernel, plan != nullptr ? *plan : gatherer().read_tensors(), values.data(), arena});
  bool is_bound = plan != nullptr && bind_tensors(source, call, room.data());
  if (state.has_scalars) {
    gatherer().read_scalars(call.plan);
    is_bound = is_bound && (kernel.sizing_scalars.empty() || call.bind_scalars());
  }
  if (is_bound && !source.ran_python()) [[likely]] {
    call.finish();
  } else {
    if (source.ran_python()) source.read_again(call);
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
                                          const Like& like) {
  Arena arena;
  try {
    return make_call(state, objects, like, arena).release();
  } catch (const std::exception&) {
    raise_current();
  }
  // The arena holds tensors, whose deleters may run Python code.
  const ExceptionScope pending;
  arena.clean_up();
  return nullptr;
}

[[gnu::noinline]] PyObject* call_with_keywords(const KernelState& state,
                                               const Arguments& arguments) {
  const Kernel& kernel = state.kernel;
  std::array<PyObject*, max_parameters + 1> slots;
  Like like{};
  const int status = guarded([&] {
    arrange(kernel.name, state.names, kernel.positional_count, arguments, slots.data());
    if (PyObject* object = slots[kernel.parameter_count]; is_given(object)) {
      like = {object, &framework_of_like(kernel, object)};
    }
  });
  return status == 0 ? call_in_order(state, {slots.data(), kernel.parameter_count}, like) : nullptr;
}

}  // namespace

PyObject* call_kernel(PyObject* self, PyObject* const* values, std::size_t count,
                      PyObject* keywords) {
  static constexpr Like no_like{};
  const KernelState& state = state_of(self);
  const Py_ssize_t positional = PyVectorcall_NARGS(count);
  if (keywords == nullptr && positional <= state.kernel.positional_count) [[likely]] {
    return call_in_order(state, {values, positional}, no_like);
  }
  return call_with_keywords(state, {values, positional, keywords});
}

}  // namespace dlspan::python
