// Matching the axes of a tensor that broadcasts to its shape in the signature.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/signature/plan.hpp"
#include "core/tensor/tensor_ref.hpp"

namespace dlspan {

/// The `back`th extent from the end, counting from 1. Those before the first are 1.
inline std::int64_t from_end(Extents extents, std::size_t back) {
  return back <= extents.size() ? extents[extents.size() - back] : 1;
}

/// By NumPy's rules.
inline bool broadcasts_to(Extents given, Extents full) {
  bool fits = given.size() <= full.size();
  for (std::size_t back = 1; fits && back <= given.size(); ++back) {
    const std::int64_t extent = given[given.size() - back];
    fits = extent == 1 || extent == full[full.size() - back];
  }
  return fits;
}

/// Which of a tensor's axes stand for the named extents of its rule, and which for its group.
struct Axes {
  Axes(const ShapeRule& shape_rule, const TensorRef& of)
      : rule(shape_rule),
        tensor(of),
        lacking(std::max(rule.named() - of.rank, 0)),
        grouped(of.rank + lacking - rule.named()) {}

  /// Of the `i`th named extent. Negative if the tensor lacks it.
  [[nodiscard]] int axis(int i) const { return i - lacking + (i < rule.leading ? 0 : grouped); }
  [[nodiscard]] std::int64_t extent(int i) const { return i < lacking ? 1 : tensor.shape[axis(i)]; }

  [[nodiscard]] Extents group() const {
    return tensor.extents().subspan(grouped > 0 ? rule.leading : 0, grouped);
  }

  const ShapeRule& rule;
  const TensorRef& tensor;
  int lacking;
  int grouped;
};

}  // namespace dlspan
