// dlspan._core
#include "python/c_api/c_api.hpp"
#include "python/cpython/exit.hpp"
#include "python/cpython/function.hpp"
#include "python/frameworks/frameworks.hpp"
#include "python/gpu_wrap/gpu_wrap.hpp"
#include "python/interop/convert.hpp"
#include "python/interop/stream.hpp"
#include "python/kernel/adapter.hpp"
#include "python/kernel/kernel_object.hpp"
#include "python/kernel/object.hpp"
#include "python/launch/launch.hpp"
#include "python/memory/region.hpp"
#include "python/memory/resource.hpp"
#include "python/tvm_ffi/callee.hpp"
#include "python/view/memory.hpp"
#include "python/view/methods.hpp"
#include "python/wrap/callee.hpp"

namespace dlspan::python {
namespace {

// The types and caches are global, and deleters take the main interpreter's GIL.
void fill(PyObject* module) {
  if (PyInterpreterState_Get() != PyInterpreterState_Main()) {
    PyErr_SetString(PyExc_ImportError, "dlspan does not support subinterpreters");
    throw_python_error();
  }
  // A second import gets the first one's objects.
  PyObject* state = PyInterpreterState_GetDict(PyInterpreterState_Main());
  if (state == nullptr) throw std::bad_alloc();
  if (PyObject* first = PyDict_GetItemString(state, "dlspan._core")) {
    checked(PyDict_Merge(PyModule_GetDict(module), first, 0));
    return;
  }
  checked(PyModule_AddStringConstant(module, "__version__", DLSPAN_VERSION));
  for (const auto add : {add_errors,        add_dtypes_and_devices,
                         add_streams,       add_view,
                         add_memory,        add_fill,
                         add_resources,     add_regions,
                         add_kernels,       add_objects,
                         add_adapters,      add_wrap,
                         add_tvm_ffi,       add_cuda_wrap,
                         add_triton_wrap,   add_launch,
                         add_frameworks,    add_c_api,
                         add_thread_counts, add_exit,
                         add_value_types}) {
    add(module);
  }
  checked(PyDict_SetItemString(state, "dlspan._core", PyModule_GetDict(module)));
}

}  // namespace
}  // namespace dlspan::python

// In two phases, or Python would copy the module into a subinterpreter without asking.
PyMODINIT_FUNC PyInit__core() {  // NOLINT(bugprone-reserved-identifier)
  static PyModuleDef_Slot slots[] = {
      {Py_mod_exec, reinterpret_cast<void*>(dlspan::python::entry_point<dlspan::python::fill>)},
#ifdef Py_GIL_DISABLED
      {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
      {}};
  static PyModuleDef definition{
      PyModuleDef_HEAD_INIT, "dlspan._core", nullptr, 0, nullptr, slots, nullptr, nullptr, nullptr};
  return PyModuleDef_Init(&definition);
}
