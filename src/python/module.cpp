// dlspan._core
#include "python/c_api/c_api.hpp"
#include "python/cpython/errors.hpp"
#include "python/frameworks/frameworks.hpp"
#include "python/interop/convert.hpp"
#include "python/interop/stream.hpp"
#include "python/kernel/kernel_object.hpp"
#include "python/launch/launch.hpp"
#include "python/memory/resource.hpp"
#include "python/view/memory.hpp"
#include "python/view/methods.hpp"

PyMODINIT_FUNC PyInit__core() {  // NOLINT(bugprone-reserved-identifier)
  using namespace dlspan::python;
  // The types and caches are global, so there is one instance for the process.
  static PyModuleDef definition{PyModuleDef_HEAD_INIT,
                                "dlspan._core",
                                nullptr,
                                -1,
                                nullptr,
                                nullptr,
                                nullptr,
                                nullptr,
                                nullptr};
  return guarded([] {
    Ref module = Ref::own(PyModule_Create(&definition));
#ifdef Py_GIL_DISABLED
    checked(PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED));
#endif
    checked(PyModule_AddStringConstant(module, "__version__", DLSPAN_VERSION));
    for (const auto add : {add_errors, add_conversions, add_streams, add_view, add_memory,
                           add_resources, add_kernels, add_launch, add_frameworks, add_c_api}) {
      add(module);
    }
    return module;
  });
}
