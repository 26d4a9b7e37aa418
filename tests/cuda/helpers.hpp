// What all the CUDA tests share.
#pragma once

#include <gtest/gtest.h>

#include <vector>

#include "../cpp/failures.hpp"
#include "core/tensor/layout.hpp"

using Indices = std::vector<std::int64_t>;

template <class T>
dlspan::TensorLayout tensor_of(T* data, Indices shape, Indices strides,
                               dlspan::Device device = {DLS_CUDA, 0}) {
  const auto rank = static_cast<int>(shape.size());
  return dlspan::TensorLayout(dlspan::TensorRef{
      {data, device, rank, dlspan::dtype_of<T>, shape.data(), strides.data(), 0}, false});
}

/// Calls `visit(index, offset)` for each element of `tensor`, with the offset in elements.
void for_each_element(const dlspan::TensorRef& tensor, const auto& visit) {
  Indices index(tensor.rank);
  for (std::int64_t n = 0; n < tensor.size(); ++n) {
    std::int64_t rest = n;
    std::int64_t offset = 0;
    for (int axis = tensor.rank - 1; axis >= 0; --axis) {
      index[axis] = rest % tensor.shape[axis];
      rest /= tensor.shape[axis];
      offset += index[axis] * tensor.strides[axis];
    }
    visit(index, offset);
  }
}
