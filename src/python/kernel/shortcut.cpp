#include "python/kernel/shortcut.hpp"

#include <algorithm>

#include "python/kernel/new_tensor.hpp"

namespace dlspan::python {

bool ShortcutFrame::admit_scalars(const Kernel& kernel, const Overload& overload, Objects objects) {
  for (const int i : kernel.scalars) {
    if (objects[i] != nullptr) {
      if (!read_plain_scalar(objects[i], overload.type(i), values[i])) return false;
    } else {
      if (!kernel.parameters[i].default_value) return false;
      values[i] = overload.defaults[i];
    }
  }
  return true;
}

bool ShortcutFrame::bind_scalars(const Kernel& kernel) {
  std::ranges::copy(kernel.initial_slots, slots);
  return std::ranges::all_of(kernel.sizing_scalars, [&](int i) {
    slots[kernel.parameters[i].slot] = values[i].integer;
    return values[i].size == 0 && values[i].integer != unbound;
  });
}

bool ShortcutFrame::settle_equations(const Kernel& kernel) try {
  return std::ranges::all_of(kernel.equations, [&](const Equation& equation) {
    return settle(equation.expression, slots[equation.slot], slots) == Solution::found;
  });
} catch (const Error&) {
  return false;
}

bool ShortcutFrame::admit_nothing(const Kernel& kernel, const Shortcut::Step& step,
                                  PyObject* object, Tensor& tensor) {
  tensor.begin = tensor.end = 0;
  if (step.parameter < kernel.input_count) {
    values[step.parameter].size = DLS_ABSENT;
    return object != nullptr || kernel.parameters[step.parameter].default_value;
  }
  const std::int64_t rank =
      step.fixed_rank >= 0 ? step.fixed_rank : step.named + slots[step.grouped.compare];
  if (step.fixed_rank < 0 && !admit_group(step, rank)) return false;
  std::int64_t size = 1;
  for (std::int64_t axis = rank - 1; axis >= 0; --axis) {
    const std::int64_t extent = slots[step.axes[rank - 1 - axis].compare];
    tensor.shape[axis] = extent;
    tensor.strides[axis] = size;
    if (extent <= 0 || __builtin_mul_overflow(size, extent, &size) || size >> 40 != 0) return false;
  }
  describe(step, nullptr, rank, tensor);
  new_bytes = size * step.item_bytes;
  return true;
}

Ref ShortcutFrame::run_with_result(const KernelState& state, const Shortcut& plan, Objects objects,
                                   const Framework& framework) {
  if (plan.function->result_count != 0) {
    DlsValue result;
    run(state, plan, &result);
    return result.size == DLS_ABSENT ? none() : scalar_to_python(result, plan.function->results[0]);
  }
  const Shortcut::Step& step = plan.optional.back();
  if (is_given(objects[step.parameter])) {
    run(state, plan, nullptr);
    return Ref::borrow(objects[step.parameter]);
  }
  DlsTensor& described = tensors[plan.required.size() + plan.optional.size() - 1].described;
  TensorRef output{described, false};
  NewTensor made;
  at_result(state.kernel, [&] {
    made.allocate(framework, output, {new_bytes, step.misalignment + std::size_t{1}}, {});
  });
  described.data = output.data;
  run(state, plan, nullptr);
  return at_result(state.kernel, [&] { return made.take({}); });
}

}  // namespace dlspan::python
