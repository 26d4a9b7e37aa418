// A kernel call from start to end.
#include <array>

#include "core/tensor/limits.hpp"
#include "python/cpython/function.hpp"
#include "python/interop/registry.hpp"
#include "python/kernel/inputs.hpp"
#include "python/kernel/kernel_object.hpp"
#include "python/kernel/run.hpp"

namespace dlspan::python {
namespace {

[[gnu::always_inline]] inline PyObject* dispatch(const KernelState& state, Objects objects) {
  if (PyObject* first = objects[state.shortcuts.first_tensor]) {
    if (const Reader* reader = cached_reader(Py_TYPE(first))) {
      return reader->call_kernel(state, objects);
    }
  }
  return call_in_general(state, objects, nullptr);
}

[[gnu::noinline]] PyObject* call_with_keywords(const KernelState& state,
                                               const Arguments& arguments) {
  std::array<PyObject*, max_parameters + 1> slots;
  const auto match = [&] {
    arrange(state.kernel.name, state.names, state.kernel.positional_count, arguments, slots.data());
  };
  if (guarded(match) != 0) return nullptr;
  const Objects objects{slots.data(), static_cast<Py_ssize_t>(state.parameter_count)};
  PyObject* like = slots[state.parameter_count];
  return is_given(like) ? call_in_general(state, objects, like) : dispatch(state, objects);
}

}  // namespace

PyObject* call_kernel(PyObject* self, PyObject* const* values, std::size_t count,
                      PyObject* keywords) {
  const KernelState& state = state_of(self);
  const Py_ssize_t positional = PyVectorcall_NARGS(count);
  if (keywords == nullptr && positional <= state.kernel.positional_count) [[likely]] {
    return dispatch(state, {values, positional});
  }
  return call_with_keywords(state, {values, positional, keywords});
}

PyObject* call_in_general(const KernelState& state, Objects objects, PyObject* like) {
  return guarded([&] {
    Arena arena;
    const Inputs inputs(state.kernel, objects, like, arena);
    const Binding binding(state.kernel, *inputs.overload, inputs.values, arena);
    return Run(state, inputs, arena)(binding);
  });
}

PyObject* Reader::call_kernel(const KernelState& state, Objects objects) const {
  return call_in_general(state, objects, nullptr);
}

}  // namespace dlspan::python
