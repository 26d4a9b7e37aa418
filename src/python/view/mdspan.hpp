// dlspan.Mdspan: a view as a kernel's argument.
#pragma once

#include "core/tensor/mdspan_bytes.hpp"
#include "python/cpython/ref.hpp"

namespace dlspan::python {

struct MdspanObject {
  PyObject base;
  /// The start of `bytes`, in the place where a CuPy RawKernel looks for it.
  const void* address;
  Ref view;
  MdspanBytes bytes;
};

/// Null if `object` is not an Mdspan.
const MdspanObject* as_mdspan(PyObject* object);

void add_mdspan(PyObject* module);

}  // namespace dlspan::python
