// Calls that a framework is watching, which its adapter in Python takes over.
#pragma once

#include "python/interop/reader.hpp"

namespace dlspan::python {

/// Who is watching a call.
struct Sighting {
  Watchers watchers = 0;
  const Reader* reader = nullptr;  ///< The first that found any.
};

/// Asks the reader of each tensor, in a list or not. It may run Python code.
Sighting find_watchers(const Kernel& kernel, Objects objects, Watchers heeded);

/// Hands the call to the adapter of the framework that is watching. `like` may be null.
Ref call_watched(PyObject* kernel, Sighting sighting, Objects objects, PyObject* like);

}  // namespace dlspan::python
