// NumPy, as the table of frameworks knows it.
#pragma once

#include "python/interop/framework.hpp"
#include "python/interop/reader.hpp"

namespace dlspan::python {

const Reader* numpy_reader(PyTypeObject* type);
const Framework& numpy_framework();

/// The last array in the chain of bases, borrowed. Anything but an array gives itself.
PyObject* root_array(PyObject* array);

/// The object that an array's memory belongs to, if that might move or free it. Else null.
PyObject* lender_of(PyObject* array);

}  // namespace dlspan::python
