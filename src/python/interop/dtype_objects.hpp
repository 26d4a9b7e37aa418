// A framework's own objects for dtypes.
#pragma once

#include <array>
#include <atomic>
#include <bit>

#include "core/tensor/dtype.hpp"
#include "python/cpython/ref.hpp"

namespace dlspan::python {

/// Asks `Find` once about each dtype that has one lane and fills whole bytes, and keeps the answer
/// for good.
template <Ref (*Find)(DType)>
[[gnu::always_inline]] inline Ref dtype_object(DType dtype) {
  // By code, and by the power of two in the size.
  static constinit std::array<std::array<std::atomic<PyObject*>, 8>, 32> known{};
  const unsigned bits = dtype.bits;
  if (dtype.lanes != 1 || bits < 8 || (bits & (bits - 1)) != 0 || dtype.code >= known.size())
    return Find(dtype);
  std::atomic<PyObject*>& entry = known[dtype.code][std::countr_zero(bits)];
  PyObject* found = entry.load(std::memory_order_acquire);
  if (found == nullptr) [[unlikely]] {
    entry = found = Find(dtype).release();
  }
  return Ref::borrow(found);
}

}  // namespace dlspan::python
