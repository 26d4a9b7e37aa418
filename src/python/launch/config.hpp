// dlspan.LaunchConfig
#pragma once

#include "cuda/launch.hpp"
#include "python/cpython/ref.hpp"

namespace dlspan::python {

/// Takes a LaunchConfig, ours or cuda.core's.
cuda::LaunchConfig to_launch_config(PyObject* object);

void add_launch_config(PyObject* module);

}  // namespace dlspan::python
