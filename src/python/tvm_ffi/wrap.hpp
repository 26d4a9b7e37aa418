// The native half of dlspan.wrap.
#pragma once

#include "python/cpython/ref.hpp"

namespace dlspan::python {

void add_wrap(PyObject* module);

}  // namespace dlspan::python
