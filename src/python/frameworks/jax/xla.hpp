// dlspan._xla: what dlspan.jax needs to trace a kernel's call and to have XLA run it.
#pragma once

#include "python/cpython/ref.hpp"

namespace dlspan::python {

void add_xla(PyObject* module);

}  // namespace dlspan::python
