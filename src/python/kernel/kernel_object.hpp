// dlspan.Kernel
#pragma once

#include <atomic>
#include <cstddef>
#include <vector>

#include "core/signature/kernel.hpp"
#include "python/interop/reader.hpp"
#include "python/kernel/shortcut_plan.hpp"

namespace dlspan::python {

/// What a call needs besides the core's Kernel.
struct KernelState {
  KernelState(const Kernel& source, PyObject* library_path);

  const Kernel& kernel;
  std::size_t parameter_count;
  /// Interned for good: the parameters' names, then "like".
  std::vector<PyObject*> names;
  Ref result_type;  ///< The named tuple, if the results form one.
  Ref path;         ///< Path-like: a `dlspan._library.File`.
  std::atomic<bool> release_gil;
  Shortcuts shortcuts{kernel};
};

struct KernelHead {
  PyObject base;
  vectorcallfunc call;
  PyObject* weak_references;
};

struct KernelObject : KernelHead {
  KernelState state;
};

inline KernelState& state_of(PyObject* kernel) {
  return reinterpret_cast<KernelObject*>(kernel)->state;
}

/// A kernel's vectorcall.
PyObject* call_kernel(PyObject* self, PyObject* const* values, std::size_t count,
                      PyObject* keywords);

/// Any call, with every check and every message. `like` may be null.
PyObject* call_in_general(const KernelState& state, Objects objects, PyObject* like);

void add_kernels(PyObject* module);

}  // namespace dlspan::python
