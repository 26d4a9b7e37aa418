#include "python/kernel/results.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include "python/kernel/keeping.hpp"
#include "python/kernel/lent_arrays.hpp"
#include "python/kernel/object_call.hpp"
#include "python/kernel/object_memory.hpp"
#include "python/kernel/scalars.hpp"

namespace dlspan::python {
namespace {

[[noreturn]] void rethrow_at_result(const Kernel& kernel) {
  rethrow_at(kernel.name + "(): the result");
}

/// A property and a pickle cannot say `like=`, so their records go to a view if need be.
[[gnu::noinline]] const Framework& framework_for_records(const Kernel& kernel, const DlsType& type,
                                                         const PythonCaller& caller) {
  const bool on_device = has(type, DLS_TYPE_ON_DEVICE);
  const Framework& chosen = caller.framework_for(on_device);
  const bool is_implicit =
      kernel.accessor == DLS_EXPORT_GETTER || kernel.name.ends_with(".__getstate__");
  return !is_implicit || chosen.takes(type.dtype, on_device ? caller.device : cpu)
             ? chosen
             : view_framework();
}

/// For an output that its framework cannot make as an array at once.
[[gnu::noinline]] Owned allocate_to_wrap(const NewOutput& output, const Framework& framework,
                                         DeviceWork* work, Arena& arena) {
  framework.check(output);
  return work != nullptr ? work->allocate(framework, output, output.needed, arena)
                         : framework.allocate(output, output.needed, {});
}

Ref wrap_result(Owned& tensor, const Framework& framework, const PythonCaller& caller,
                const Tracking* tracking = nullptr) {
  LentArrays* lent = caller.environment != nullptr ? caller.environment->lent_arrays : nullptr;
  return lent != nullptr ? lent->wrap_result(tensor, framework, tracking)
                         : caller.wrap(tensor, framework, tracking);
}

Ref take_output(const DlsValue& value, const PythonCaller& caller) {
  NewArray& made = array_of(static_cast<const NewOutput&>(operand_of(value)));
  return made.array ? std::move(made.array) : wrap_result(made.memory, *made.framework, caller);
}

[[gnu::always_inline]] inline Ref output_to_python(const DlsValue& value, const DlsType& type,
                                                   PyObject* given, const PythonCaller& caller) {
  if (value.size == DLS_ABSENT) return none();
  if (is_given(given) && given != Py_True) return Ref::borrow(given);
  if (type.kind == DLS_KIND_TENSOR) return take_output(value, caller);
  return list_of(value.size, [&](auto i) { return take_output(value.items[i], caller); });
}

/// A getter adopts what its object goes on keeping. Later calls could not tell that its result has
/// a history, which their writes would make wrong, so it may get none.
Ref wrap_returned(Owned& tensor, const Framework& framework, const PythonCaller& caller) {
  if (Ref array = wrap_object_memory(tensor, framework, caller)) return array;
  const ObjectLocks* locks = caller.environment != nullptr ? caller.environment->locks : nullptr;
  const auto kept = locks != nullptr ? writable_around(*locks, *tensor) : nullptr;
  const Ref owner = kept && kept->is_tracked_output() ? kept->hold() : Ref();
  if (!owner) return wrap_result(tensor, framework, caller);
  const bool is_shared = kept_behind(*tensor) == nullptr && !dlspan::describe(*tensor).readonly;
  Ref array = wrap_result(tensor, framework, caller, &kept->tracking());
  return is_shared ? framework.without_recorded_writes(std::move(array)) : array;
}

Ref returned_to_python(const KernelState& state, const Plan& plan, Objects objects,
                       DlsValue* returned, int index, const PythonCaller& caller) {
  DlsValue& value = returned[index];
  const DlsType& type = plan.results[index];
  if (value.size == DLS_ABSENT) return none();
  if (type.kind == DLS_KIND_OBJECT) {
    if (has(type, DLS_TYPE_BORROWED)) return Ref::borrow(objects[int(value.integer)]);
    return take_object(state.classes, *class_of_result(*plan.function, index), value, caller);
  }
  if (type.kind == untyped_kind) return static_cast<UntypedResult*>(value.object)->take(caller);
  if (!holds_tensors(type)) return scalar_to_python(value, type);
  const Framework& framework = is_record(type.dtype)
                                   ? framework_for_records(state.kernel, type, caller)
                                   : caller.framework_for(has(type, DLS_TYPE_ON_DEVICE));
  const auto take = [&](const DlsValue& item) {
    ReturnedTensor& tensor = returned_tensor(item);
    framework.receive(tensor.owner);
    return wrap_returned(tensor.owner, framework, caller);
  };
  if (type.kind == DLS_KIND_TENSOR) return take(value);
  return list_of(value.size, [&](auto i) { return take(value.items[i]); });
}

/// As if the signature had named it "result".
[[gnu::noinline]] Ref with_undeclared(const KernelState& state, const Call& call, Objects objects,
                                      const PythonCaller& caller) {
  const Kernel& kernel = state.kernel;
  if (state.traceable.get() != Py_None) fail_undeclared();
  const int outputs = kernel.output_count();
  if (outputs == 0) return caller.undeclared->take(caller);
  std::vector<std::string> names;
  names.reserve(outputs + 1);
  for (int i = 0; i < outputs; ++i) names.push_back(kernel.parameters[kernel.input_count + i].name);
  std::string last = "result";
  while (std::ranges::find(names, last) != names.end()) last += '_';
  names.push_back(last);
  return named_tuple_of(as_type(result_type_of(kernel, names)), outputs + 1, [&](Py_ssize_t i) {
    if (i == outputs) return caller.undeclared->take(caller);
    const int parameter = kernel.input_count + int(i);
    return output_to_python(call.values[parameter], call.plan.type(parameter), objects[parameter],
                            caller);
  });
}

}  // namespace

void fail_undeclared() {
  fail(DLS_TYPE_ERROR, "the function returned a value that the signature does not name, and a ",
       "framework goes by the signature; end it with a name and a type, as in '-> count: int'");
}

void allocate_outputs(const Checker& call, PythonCaller& caller) try {
  for (NewOutput* output = call.new_outputs(); output != nullptr; output = output->next) {
    auto& made = call.arena.make<NewArray>();
    output->owner = &made;
    const bool on_device = output->rule->on_device;
    if (on_device) output->device = caller.device;
    const Framework& framework =
        is_record(output->dtype) ? framework_for_records(call.kernel, *output->rule->type, caller)
                                 : caller.framework_for(on_device);
    made.framework = &framework;
    if (output->rule->parameter >= call.kernel.first_scratch) [[unlikely]] {
      made.memory = caller.allocate(*output, output->needed, on_device);
    } else {
      DeviceWork* const work = on_device && caller.work ? &*caller.work : nullptr;
      made.array = work != nullptr ? work->create(framework, *output, output->needed)
                                   : framework.create(*output, output->needed);
      if (made.array) continue;
      made.memory = allocate_to_wrap(*output, framework, work, call.arena);
    }
    output->data = made.memory->tensor.data;
  }
} catch (const std::exception&) {
  rethrow_at_result(call.kernel);
}

Ref collect_results(const KernelState& state, const Call& call, Objects objects, DlsValue* returned,
                    const PythonCaller& caller) try {
  if (caller.undeclared != nullptr) return with_undeclared(state, call, objects, caller);
  const Kernel& kernel = state.kernel;
  const Plan& plan = call.plan;
  const int outputs = kernel.output_count();
  const int count = outputs + plan.function->result_count;
  if (plan.has_objects && count > outputs) count_object_memory(call, returned, caller);
  const auto item = [&](Py_ssize_t i) __attribute__((always_inline)) {
    if (i >= outputs)
      return returned_to_python(state, plan, objects, returned, int(i) - outputs, caller);
    const int parameter = kernel.input_count + int(i);
    return output_to_python(call.values[parameter], plan.type(parameter), objects[parameter],
                            caller);
  };
  if (state.result_type) return named_tuple_of(as_type(state.result_type), count, item);
  if (plan.function->returns_tuple != 0) return tuple_of(count, item);
  return count != 0 ? item(0) : none();
} catch (const std::exception&) {
  rethrow_at_result(state.kernel);
}

}  // namespace dlspan::python
