// The C API for other extension modules, which <dlspan/python.h> declares.
#pragma once

#include "python/cpython/ref.hpp"

namespace dlspan::python {

void add_c_api(PyObject* module);

}  // namespace dlspan::python
