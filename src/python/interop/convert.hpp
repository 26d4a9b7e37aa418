// Dtypes, devices, shapes and streams, to and from Python.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/tensor/tensor_ref.hpp"
#include "python/cpython/ref.hpp"

namespace dlspan::python {

Ref to_python(Extents extents);

/// A `dlspan.DType`.
Ref to_python(DType dtype);

/// A `dlspan.Device`.
Ref to_python(Device device);

/// Takes a name, a `dlspan.DType`, or any framework's dtype or scalar type.
DType to_dtype(PyObject* object);

/// Takes a name such as "cuda:1", a (type, id) pair, or a framework's device.
Device to_device(PyObject* object);

/// Takes an integer or a sequence of them.
std::vector<std::int64_t> to_extents(PyObject* object);

/// A CUDA stream, with the object that keeps it alive if it has one. With no handle, it stands for
/// "the caller does all the ordering".
struct StreamRef {
  std::optional<void*> handle;
  Ref object;
};

/// Takes an integer, where -1 is no stream, anything with `__cuda_stream__`, or a PyTorch or CuPy
/// stream.
StreamRef to_stream(PyObject* object);

/// The number that `__dlpack__` and the CUDA array interface use for a handle: never 0.
inline Ref protocol_number(void* handle) {
  return handle != nullptr ? to_python(handle) : to_python(1);
}

/// What `use_stream` chose for `device` on this thread. It has no handle if nothing did.
StreamRef chosen_stream(int device);

/// The same, or else the default stream.
StreamRef current_stream(int device);

void add_conversions(PyObject* module);

}  // namespace dlspan::python
