#include "core/tensor/order.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <limits>

namespace dlspan {

void order_like(const TensorRef& model, TensorRef& tensor, const DlsType& type) {
  if (type.layout == DLS_LAYOUT_CONTIGUOUS || type.layout == DLS_LAYOUT_COLUMN_MAJOR) return;
  const bool keeps_rows = type.layout != DLS_LAYOUT_STRIDED || type.row_alignment != 0;
  const int count = tensor.rank - (keeps_rows ? 1 : 0);
  if (count < 2 || is_row_major(model)) return;

  // An axis that says nothing takes the weight of the next that does, or else of the last.
  std::array<std::int64_t, DLS_MAX_RANK> weights;
  int weighed = 0;
  for (int axis = 0; axis < count; ++axis) {
    if (model.shape[axis] == 1 || model.strides[axis] == 0) continue;
    weights[axis] = std::abs(model.strides[axis]);
    std::fill(&weights[weighed], &weights[axis],
              weighed == 0 ? std::numeric_limits<std::int64_t>::max() : weights[axis]);
    weighed = axis + 1;
  }
  if (weighed == 0) return;
  std::fill_n(weights.begin() + weighed, count - weighed, weights[weighed - 1]);

  std::array<int, DLS_MAX_RANK> order;  // the outermost first
  for (int axis = 0; axis < count; ++axis) {
    int place = axis;
    for (; place > 0 && weights[order[place - 1]] < weights[axis]; --place) {
      order[place] = order[place - 1];
    }
    order[place] = axis;
  }
  std::int64_t stride = tensor.strides[count - 1];  // 1, or a row with its padding
  for (int place = count - 1; place >= 0; --place) {
    tensor.strides[order[place]] = stride;
    stride *= std::max<std::int64_t>(tensor.shape[order[place]], 1);
  }
}

}  // namespace dlspan
