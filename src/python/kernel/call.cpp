// A kernel call from Python, from start to end.
#include "core/call/check.hpp"
#include "python/cpython/function.hpp"
#include "python/cpython/gil.hpp"
#include "python/kernel/kernel_object.hpp"
#include "python/kernel/results.hpp"
#include "python/kernel/source.hpp"

namespace dlspan::python {
namespace {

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

void order_cuda_memory(const Checker& call, PyObject* like, PythonCaller& caller) try {
  if (call.plan.uses_device) {
    caller.start_work(call.device() != cpu ? call.device().id : default_device(like));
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

/// Reads the tensors and binds each at once. Returns whether the checker said yes to them all.
[[gnu::always_inline]] inline bool bind_tensors(TensorSource& source, Checker& call,
                                                RoomyReading* room) {
  bool is_bound = true;
  const std::span rules = call.plan.singles();
  for (const TensorRule* rule = rules.data(); rule != std::to_address(rules.end());) {
    const TensorRule* left = source.bind(rule, room, call);
    if (left == std::to_address(rules.end())) [[likely]] {
      break;
    }
    if (left->output && left->parameter >= source.objects().count) {
      Gatherer(call.kernel, source, call.values, call.arena).leave_out(left->parameter);
      break;
    }
    if (left == rule) is_bound &= read_then_bind(*left++, source, call);
    room += left - std::exchange(rule, left);
  }
  return is_bound;
}

[[gnu::always_inline]] inline void mark_written(const Call& call) {
  if (!call.kernel.tensor_lists.empty()) {
    return for_each_reading(call, [](const Reading& reading) { reading.mark_written(); });
  }
  for (const int i : call.kernel.written) {
    if (call.values[i].size != 0 || operand_of(call.values[i]).is_new) continue;
    static_cast<const Reading&>(operand_of(call.values[i])).mark_written();
  }
}

/// The rest of a call whose arguments have passed their checks.
[[gnu::always_inline]] inline Ref run(const KernelState& state, const Checker& call,
                                      const TensorSource& source, PyObject* like,
                                      const Framework* framework) {
  PythonCaller caller(call, framework);
  if (call.plan.uses_device || call.reads_managed_memory()) order_cuda_memory(call, like, caller);
  if (call.new_outputs() != nullptr) allocate_outputs(call, caller);
  if (source.tracks_writes()) mark_written(call);
  const bool unlocks = state.release_gil.load(std::memory_order_relaxed);
  const DlsValue* returned = unlocks ? caller.run<GilRelease>() : caller.run();
  if (caller.work) caller.work->finish();
  if (!call.plan.has_results) return none();
  return collect_results(state, call, source.objects(), returned, caller);
}

/// `like` may be null.
[[gnu::always_inline]] inline Ref make_call(const KernelState& state, Objects objects,
                                            PyObject* like, Arena& arena) {
  const Kernel& kernel = state.kernel;
  const Framework* framework = like != nullptr ? &framework_of_like(kernel, like) : nullptr;
  std::array<DlsValue, max_parameters> values;
  std::array<RoomyReading, KernelState::max_bound> room;
  TensorSource source(kernel, objects, arena);
  const auto gatherer = [&] { return Gatherer(kernel, source, values.data(), arena); };

  // If the overload is known beforehand, each tensor is checked as it is read.
  const Plan* plan = state.only_plan;
  bool binds = plan != nullptr;
  if (!binds) {
    gatherer().read_dtypes();
    if (state.binds_as_it_reads)
      plan = kernel.overloaded ? source.foresee(values.data()) : kernel.plans.data();
    binds = plan != nullptr;
    if (!binds) plan = &gatherer().read_tensors();
  }
  Checker call({kernel, *plan, values.data(), arena});
  bool is_bound = binds && bind_tensors(source, call, room.data());
  if (state.has_scalars) {
    gatherer().read_scalars(*plan);
    is_bound = is_bound && (kernel.sizing_scalars.empty() || call.bind_scalars());
  }
  if (is_bound && !source.ran_python()) [[likely]] {
    call.finish();
  } else {
    if (source.ran_python()) source.read_again(call);
    call.check();
  }
  return run(state, call, source, like, framework);
}

}  // namespace

PyObject* call_kernel(PyObject* self, PyObject* const* values, std::size_t count,
                      PyObject* keywords) {
  const KernelState& state = state_of(self);
  const Kernel& kernel = state.kernel;
  Arena arena;
  PyObject* result = guarded([&]() __attribute__((always_inline)) {
    Objects objects{values, PyVectorcall_NARGS(count)};
    PyObject* like = nullptr;
    if (keywords != nullptr || objects.count > kernel.positional_count) {
      auto** slots = arena.take<PyObject*>(state.names.size());
      arrange(kernel.name, state.names, kernel.positional_count, {values, objects.count, keywords},
              slots);
      objects = {slots, kernel.parameter_count};
      if (is_given(slots[objects.count])) like = slots[objects.count];
    }
    return make_call(state, objects, like, arena);
  });
  if (result == nullptr) [[unlikely]] {
    // The arena holds tensors, whose deleters may run Python code.
    const ExceptionScope pending;
    arena.clean_up();
  }
  return result;
}

}  // namespace dlspan::python
