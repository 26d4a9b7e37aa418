// Calls that a framework intercepts, and which its adapter in Python takes over.
#pragma once

#include "python/interop/reader.hpp"
#include "python/kernel/kernel_object.hpp"

namespace dlspan::python {

/// The dispatch modes that are active for a call, and the reader that found them.
struct Interception {
  ModeMask active_modes = 0;
  const Reader* reader = nullptr;  ///< The first that found any.
};

/// Asks the reader of each tensor, in a list or not. It may run Python code.
Interception find_active_modes(const Kernel& kernel, Objects objects, ModeMask mode_mask);

/// Whether only autograd or autocast is active, and autograd sees no given output. Such a call is
/// resolved, made directly, and recorded afterwards.
bool is_only_recorded_or_cast(const Kernel& kernel, Interception interception, Objects objects);

/// Whether resolving would change nothing, if it may not cast.
bool is_resolved_already(const Kernel& kernel, const Reader& reader, Objects objects);

/// What records those calls of a kernel, or None if its adapter must take them over.
Ref recorder_of(PyObject* kernel, const Reader& reader);

/// Gives the tensors in `result` their place in the graph.
void record(PyObject* recorder, const Kernel& kernel, Objects objects, PyObject* result);

/// Hands any other call to the adapter of the framework that intercepts it. `like` may be null.
Ref call_intercepted(PyObject* kernel, Interception interception, Mode mode, Objects objects,
                     PyObject* like);

}  // namespace dlspan::python
