#include "core/copy/plan.hpp"

namespace dlspan {

CopyPlan::CopyPlan(const TensorRef& destination, const TensorRef& source)
    : to(static_cast<std::byte*>(destination.data)),
      from(static_cast<const std::byte*>(source.data)),
      item_bytes(itemsize(source.dtype)) {
  int count = 0;
  for (int i = destination.rank - 1; i >= 0; --i) {
    if (destination.shape[i] == 1) continue;
    CopyAxis axis{destination.shape[i], destination.strides[i] * item_bytes,
                  source.strides[i] * item_bytes};
    if (axis.to < 0) reverse(axis, to, from);
    int place = count++;
    for (; place > 0 && axes[place - 1].to > axis.to; --place) axes[place] = axes[place - 1];
    axes[place] = axis;
  }

  const auto continues = [](const CopyAxis& inner, const CopyAxis& outer) {
    return outer.to == inner.to * inner.extent && outer.from == inner.from * inner.extent;
  };
  for (int i = 0; i < count; ++i) {
    const CopyAxis axis = axes[i];
    if (rank == 0 && axis.to == item_bytes && axis.from == item_bytes) {
      item_bytes *= axis.extent;
    } else if (rank > 0 && continues(axes[rank - 1], axis)) {
      axes[rank - 1].extent *= axis.extent;
    } else {
      axes[rank++] = axis;
    }
  }
}

}  // namespace dlspan
