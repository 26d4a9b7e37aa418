// The strided copy to, from and within CUDA memory.
#pragma once

#include "core/tensor/tensor_ref.hpp"
#include "cuda/context.hpp"

namespace dlspan::cuda {

/// `dlspan::copy`, with its broadcasting, overlap and errors, for tensors in CUDA or host memory.
/// It runs after the work now on `stream`, and fences no other stream. Bytes between the elements
/// of `destination` are never written.
///
/// A copy within the stream's device is only queued, if the two do not overlap and 64 of the
/// driver's 1-D or 2-D copies express it. Every other copy is done when this returns, if need be
/// by way of host memory, and is a RuntimeError while `stream` is being captured.
///
/// `holds_host_side` promises that whatever is not CUDA memory is pinned, and lasts until the
/// stream is done. Then it counts as memory of the stream's device.
void copy(const TensorRef& destination, const TensorRef& source, Stream stream,
          bool holds_host_side = false);

/// Whether this is host memory that the driver has pinned, whatever its producer calls it.
bool is_pinned_memory(const TensorRef& tensor);

/// Queues setting every element of a contiguous tensor, in CUDA or pinned memory, to the low bytes
/// of `value`. The elements have 1, 2 or 4 bytes, and are aligned.
void fill(const TensorRef& tensor, std::uint32_t value, Stream stream);

}  // namespace dlspan::cuda
