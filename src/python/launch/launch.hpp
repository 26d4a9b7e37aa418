// dlspan.launch
#pragma once

#include "python/cpython/ref.hpp"

namespace dlspan::python {

/// Adds `launch`, `LaunchConfig`, `Mdspan` and `TensorMap`.
void add_launch(PyObject* module);

}  // namespace dlspan::python
