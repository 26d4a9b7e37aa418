// The handler through which XLA calls kernels.
#pragma once

#include "python/support/ref.hpp"

namespace dlspan::python {

inline void add_xla(PyObject* /*module*/) {}

}  // namespace dlspan::python
