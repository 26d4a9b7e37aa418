// One element of any dtype, to and from a Python number.
#pragma once

#include <cstdint>

#include "core/tensor/dtype.hpp"
#include "python/cpython/ref.hpp"

namespace dlspan::python {

/// Whether Python has numbers for this dtype.
bool has_python_value(DType dtype);

/// The element `offset` elements from `data`: a bool, an int, a float or a complex, or a tuple of
/// them for several lanes. The dtype must have a Python value.
Ref read_element(const void* data, std::int64_t offset, DType dtype);

/// Writes one element at `data`. A float is rounded to the dtype. A number of another kind is a
/// TypeError, and an integer that does not fit an OverflowError.
void write_element(PyObject* number, void* data, DType dtype);

}  // namespace dlspan::python
