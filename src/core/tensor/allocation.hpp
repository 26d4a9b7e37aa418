// Laying out a new tensor, and getting host memory for it.
#pragma once

#include <dlspan/abi.h>

#include <cstddef>

#include "core/tensor/layout.hpp"
#include "core/tensor/managed.hpp"
#include "core/tensor/tensor_ref.hpp"

namespace dlspan {

/// JAX copies host memory that is aligned to less.
inline constexpr std::size_t host_alignment = 64;

/// The memory that a new tensor needs.
struct Requirement {
  std::size_t bytes;
  std::size_t alignment;
};

/// A type that asks for a layout and nothing else.
constexpr DlsType plain_layout(std::uint8_t layout) { return {0, 0, layout, 0, {}, 0, 0}; }

/// What `type` asks of the address of an element of `dtype`.
inline std::size_t element_alignment(const DlsType& type, DType dtype) {
  return type.alignment != 0 ? type.alignment : natural_alignment(dtype);
}

/// The tensor that a kernel asks its context for, on the CPU and not yet laid out. Throws if the
/// rank or the dtype is impossible.
TensorLayout requested_tensor(const DlsType& type, int rank, const std::int64_t* shape);

/// Fills in the strides of `tensor` for the layout and the alignments of `type`. Throws a
/// ValueError if an extent is negative or the size overflows.
Requirement lay_out(TensorRef& tensor, const DlsType& type = {});

/// New host memory for a tensor that is laid out. It needs no GIL, to make or to free.
Owned allocate_host(const TensorRef& tensor, Requirement needed);

/// The first address from `data` on that is a multiple of `alignment`.
inline void* align_up(void* data, std::size_t alignment) {
  return static_cast<std::byte*>(data) +
         (-reinterpret_cast<std::uintptr_t>(data) & (alignment - 1));
}

}  // namespace dlspan
