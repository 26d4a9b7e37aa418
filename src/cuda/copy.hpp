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
void copy(const TensorRef& destination, const TensorRef& source, Stream stream);

}  // namespace dlspan::cuda
