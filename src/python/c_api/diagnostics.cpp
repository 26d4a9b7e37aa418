#include "python/c_api/diagnostics.hpp"

#include <dlspan/python.h>

#include "cuda/driver.hpp"
#include "python/cpython/function.hpp"

namespace dlspan::python {
namespace {

Ref driver_state(PyObject* /*module*/) {
  const cuda::DriverState& state = cuda::driver_state();
  return make_tuple(to_python(state.problem), to_python(state.version),
                    to_python(state.device_count));
}

}  // namespace

void add_diagnostics() {
  PyObject* module = PyImport_AddModule("dlspan._diagnostics");
  if (module == nullptr) throw_python_error();
  static PyMethodDef functions[] = {method<driver_state>("driver_state"), {}};
  checked(PyModule_AddFunctions(module, functions));
  checked(PyModule_AddIntConstant(module, "abi_version", DLS_ABI_VERSION_WITH_FEATURES));
  checked(PyModule_AddIntConstant(module, "c_api_version", DLS_PYTHON_VERSION));
}

}  // namespace dlspan::python
