// The one description of a tensor that views, calls and copies all work on.
#pragma once

#include <dlspan/abi.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "core/tensor/device.hpp"
#include "core/tensor/dtype.hpp"

namespace dlspan {

using Extents = std::span<const std::int64_t>;

/// A DlsTensor in normal form: it has strides, padding is part of its dtype, and on an addressable
/// device `data` is element (0, ..., 0) and `byte_offset` is 0. It owns nothing.
struct TensorRef : DlsTensor {
  bool readonly;

  [[nodiscard]] Extents extents() const { return {shape, static_cast<std::size_t>(rank)}; }
  [[nodiscard]] Extents steps() const { return {strides, static_cast<std::size_t>(rank)}; }
  [[nodiscard]] std::uintptr_t address() const { return reinterpret_cast<std::uintptr_t>(data); }

  [[nodiscard]] std::int64_t size() const {
    // Unsigned, since the extents before a 0 may overflow.
    std::uint64_t count = 1;
    for (const std::int64_t extent : extents()) count *= static_cast<std::uint64_t>(extent);
    return static_cast<std::int64_t>(count);
  }
};

/// What the elements would take side by side.
inline std::int64_t size_in_bytes(const TensorRef& tensor) {
  const std::int64_t count = tensor.size();
  const int bits = storage_bits(tensor.dtype);
  return count / 8 * bits + (count % 8 * bits + 7) / 8;
}

/// A stride that addresses nothing may be anything, and then so may this.
inline std::int64_t byte_stride(const TensorRef& tensor, int axis) {
  return static_cast<std::int64_t>(std::uint64_t(tensor.strides[axis]) * itemsize(tensor.dtype));
}

// In the tests below, a stride that addresses nothing counts for nothing.

/// Whether the elements follow each other with no gaps, the last axis fastest.
inline bool is_row_major(const TensorRef& tensor) {
  std::uint64_t expected = 1;
  bool matches = true;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    matches &= tensor.shape[axis] == 1 || tensor.strides[axis] == std::int64_t(expected);
    expected *= static_cast<std::uint64_t>(tensor.shape[axis]);
  }
  return matches || expected == 0;
}

/// Whether the elements follow each other with no gaps, the first axis fastest.
inline bool is_column_major(const TensorRef& tensor) {
  std::uint64_t expected = 1;
  bool matches = true;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    matches &= tensor.shape[axis] == 1 || tensor.strides[axis] == std::int64_t(expected);
    expected *= static_cast<std::uint64_t>(tensor.shape[axis]);
  }
  return matches || expected == 0;
}

/// Whether some order of the axes makes the tensor row-major.
bool is_dense(const TensorRef& tensor);

bool has_negative_stride(const TensorRef& tensor);

/// Writes the strides of a row-major tensor. The product of the nonzero extents must not overflow.
inline void fill_row_major_strides(Extents shape, std::int64_t* strides) {
  std::uint64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = static_cast<std::int64_t>(stride);
    if (shape[axis] > 1) stride *= static_cast<std::uint64_t>(shape[axis]);
  }
}

/// As Python prints a tuple: "(2, 3)", "(4,)".
std::string to_string(Extents extents);

}  // namespace dlspan
