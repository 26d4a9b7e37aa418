// The owner of a buffer that C code asked an object for.
#pragma once

#include "python/cpython/ref.hpp"

namespace dlspan::python {

class BufferScope : public Py_buffer {
 public:
  BufferScope(PyObject* object, int flags) { checked(PyObject_GetBuffer(object, this, flags)); }
  BufferScope(const BufferScope&) = delete;
  BufferScope& operator=(const BufferScope&) = delete;
  ~BufferScope() { PyBuffer_Release(this); }
};

}  // namespace dlspan::python
