// Memory resources that are written in C++, as Python sees them.
#pragma once

#include <dlspan/abi.h>

#include "python/interop/stream.hpp"

namespace dlspan::python {

/// A `dlspan.MemoryResource`. `resource` must outlive it and all of its memory.
Ref to_python(DlsResource& resource);

/// The inverse, for the capsule that such an object has.
DlsResource& resource_in(PyObject* capsule);

/// Allocates, sets `data`, and returns an object that gives the memory back when it goes.
Ref allocate_with_owner(DlsResource& resource, std::size_t bytes, const StreamRef& stream,
                        void*& data);

void add_resources(PyObject* module);

}  // namespace dlspan::python
