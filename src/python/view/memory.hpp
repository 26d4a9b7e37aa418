// Views over buffers and memory resources. The resources' Python side is dlspan/_memory.py.
#pragma once

#include "core/tensor/allocation.hpp"
#include "python/interop/convert.hpp"
#include "python/interop/stream.hpp"

namespace dlspan::python {

/// The innermost resource of a `with` block that can allocate on `device`, or null.
Ref active_resource(Device device);

/// Our own resource for a device.
Ref default_resource(Device device);

/// A view over new memory for a writable tensor that is laid out. A null `resource` is the default
/// one for the tensor's device, and a null `stream` the current one.
Ref empty_view(const TensorRef& tensor, Requirement needed, PyObject* resource,
               const StreamRef* stream);

/// The same as an owning tensor.
Owned allocate_from(PyObject* resource, const TensorRef& tensor, Requirement needed,
                    const StreamRef& stream);

void add_memory(PyObject* module);

}  // namespace dlspan::python
