// A kernel call from start to end. The steps that every call takes are inlined here.
#include "python/kernel/inputs.hpp"
#include "python/kernel/kernel_object.hpp"
#include "python/kernel/run.hpp"

namespace dlspan::python {

PyObject* call_kernel(PyObject* self, PyObject* const* values, std::size_t count,
                      PyObject* keywords) {
  return guarded([&] {
    const KernelState& state = state_of(self);
    Arena arena;
    const Inputs inputs(state, {values, PyVectorcall_NARGS(count), keywords}, arena);
    const Binding binding(state.kernel, *inputs.overload, inputs.values, arena);
    return Run(state, inputs, arena)(binding);
  });
}

}  // namespace dlspan::python
