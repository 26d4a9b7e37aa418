// Taking in a tensor that another library described.
#pragma once

#include <cstdint>

#include "core/tensor/arena.hpp"
#include "core/tensor/tensor_ref.hpp"

namespace dlspan {

/// Throws a BufferError unless 0 <= rank <= DLS_MAX_RANK.
void check_rank(std::int64_t rank);

/// Gives `tensor` its own extents and strides in the arena, for the caller to fill.
inline void make_axes(TensorRef& tensor, int rank, Arena& arena) {
  tensor.rank = rank;
  tensor.shape = arena.take<std::int64_t>(2 * std::size_t(rank));
  tensor.strides = tensor.shape + rank;
}

/// Copies `from`, with its extents and strides, since its owner may change them.
inline void copy_description(const TensorRef& from, TensorRef& to, Arena& arena) {
  to = from;
  make_axes(to, from.rank, arena);
  for (int axis = 0; axis < from.rank; ++axis) {
    to.shape[axis] = from.shape[axis];
    to.strides[axis] = from.strides[axis];
  }
}

/// Throws a BufferError unless the dtype and device exist, and the extents, strides and pointer can
/// describe real memory.
void validate(const TensorRef& tensor);

/// Copies a DLPack tensor into normal form and validates it. `flags` are a managed tensor's.
void import_tensor(const DlsTensor& from, std::uint64_t flags, TensorRef& to, Arena& arena);

/// The same for an owning tensor, whose major version must be ours. It takes no ownership.
void import_managed(const DlsManagedTensor& from, TensorRef& to, Arena& arena);

/// Turns strides that count bytes into strides that count elements, or throws a BufferError.
void divide_strides(TensorRef& tensor);

}  // namespace dlspan
