// dlspan.TensorMap: a view as a descriptor for the Tensor Memory Accelerator.
#pragma once

#include "cuda/tensor_map.hpp"
#include "python/cpython/ref.hpp"

namespace dlspan::python {

struct TensorMap {
  Ref view;
  cuda::TensorMapBytes bytes;
};

bool is_tensor_map(PyObject* object);

/// A copy, since `replace_address` may change the object.
TensorMap tensor_map_of(PyObject* object);

void add_tensor_map(PyObject* module);

}  // namespace dlspan::python
