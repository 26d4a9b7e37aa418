// Giving a new tensor another's order in memory.
#pragma once

#include <dlspan/abi.h>

#include "core/tensor/tensor_ref.hpp"

namespace dlspan {

/// Reorders the axes of `tensor`, which is laid out for `type`, as far as that type allows. It
/// needs the same memory afterwards. `model` has the same rank.
///
/// Axes go by the size of the model's strides. One whose stride says nothing, since it is 0 or the
/// extent is 1, stays outermost if it leads, and otherwise next to its neighbour.
void order_like(const TensorRef& model, TensorRef& tensor, const DlsType& type);

}  // namespace dlspan
