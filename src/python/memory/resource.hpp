// Memory resources that are written in C++, as Python sees them.
#pragma once

#include <dlspan/abi.h>

#include "python/cpython/ref.hpp"

namespace dlspan::python {

/// A `dlspan.MemoryResource`. `resource` must outlive it and all of its memory.
Ref to_python(DlsResource& resource);

void add_resources(PyObject* module);

}  // namespace dlspan::python
