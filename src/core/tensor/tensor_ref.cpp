#include "core/tensor/tensor_ref.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace dlspan {

bool is_dense(const TensorRef& tensor) {
  if (tensor.size() == 0) return true;
  std::array<std::pair<std::int64_t, std::int64_t>, DLS_MAX_RANK> storage;
  const std::span axes(storage.data(), tensor.rank);
  for (int axis = 0; axis < tensor.rank; ++axis) {
    axes[axis] = {tensor.strides[axis], tensor.shape[axis]};
  }
  std::ranges::sort(axes);
  std::int64_t expected = 1;
  for (const auto& [stride, extent] : axes) {
    if (extent > 1 && stride != expected) return false;
    expected *= extent;
  }
  return true;
}

bool has_negative_stride(const TensorRef& tensor) {
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.strides[axis] < 0 && tensor.shape[axis] > 1) return tensor.size() != 0;
  }
  return false;
}

std::string to_string(Extents extents) {
  std::string text = "(";
  for (const std::int64_t extent : extents) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(extent);
  }
  return text + (extents.size() == 1 ? ",)" : ")");
}

}  // namespace dlspan
