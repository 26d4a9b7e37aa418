// Python's numbers in place of tensors of rank 0.
#pragma once

#include "core/tensor/tensor_ref.hpp"
#include "python/cpython/ref.hpp"

namespace dlspan::python {

/// The most that one number takes.
inline constexpr std::size_t number_bytes = 16;

/// Makes `number` the one element of `tensor`. Throws a TypeError if the dtype holds no numbers of
/// its kind, and an OverflowError if it is out of range. A float is rounded.
void store_number(PyObject* number, DType dtype, TensorRef& tensor);

}  // namespace dlspan::python
