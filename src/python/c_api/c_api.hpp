// The C API for other extension modules.
#pragma once

#include "python/support/ref.hpp"

namespace dlspan::python {

inline void add_c_api(PyObject* /*module*/) {}

}  // namespace dlspan::python
