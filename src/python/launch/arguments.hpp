// From Python objects to the bytes of a kernel's arguments.
#pragma once

#include <cstddef>

#include "core/tensor/arena.hpp"
#include "cuda/launch.hpp"
#include "python/interop/convert.hpp"
#include "python/interop/stream.hpp"

namespace dlspan::python {

/// The memory that an argument points at.
struct Pointee {
  /// Keeps it alive. Null if the argument points at nothing that we know of.
  PyObject* owner;
  Device device;
  const StreamRef* stream;
};

/// Takes an mdspan, a tensor map, a buffer, a NumPy scalar, a ctypes object, bytes or None. The
/// results last as long as `object` and `arena`. A Python number has no size yet, and leaves
/// `bytes.data` null.
void read_argument(PyObject* object, cuda::Argument& bytes, Pointee& pointee, Arena& arena);

/// A Python number for a parameter of `size` bytes. Throws a TypeError if it has no form of that
/// size, and an OverflowError if its value does not fit.
cuda::Argument read_number(PyObject* number, std::size_t size, Arena& arena);

}  // namespace dlspan::python
