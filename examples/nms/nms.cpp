// Non-maximum suppression. How many boxes remain depends on the data.
#include <algorithm>
#include <cmath>
#include <dlspan/dlspan.hpp>
#include <numeric>
#include <utility>
#include <vector>

using dlspan::Span;
using std::int64_t;

namespace {

template <class T>
T intersection_over_union(Span<const T, 1> a, Span<const T, 1> b) {
  const auto overlap = [&](int low, int high) {
    return std::max<T>(0, std::min(a(high), b(high)) - std::max(a(low), b(low)));
  };
  const auto area = [](auto box) { return (box(2) - box(0)) * (box(3) - box(1)); };
  const T shared = overlap(0, 2) * overlap(1, 3);
  return shared / (area(a) + area(b) - shared);
}

template <class T>
dlspan::Tensor<int64_t, 1> nms(dlspan::Context& ctx, Span<const T, 2> boxes,
                               Span<const T, 1> scores, double threshold) {
  std::vector<int64_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  // A NaN has no place in an order, and would break the sort.
  std::erase_if(order, [&](int64_t i) { return std::isnan(scores(i)); });
  std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(-scores(i), i); });

  std::vector<int64_t> kept;
  for (const int64_t candidate : order) {
    const auto suppresses = [&](int64_t better) {
      return intersection_over_union<T>(boxes.row(better), boxes.row(candidate)) > threshold;
    };
    if (std::ranges::none_of(kept, suppresses)) kept.push_back(candidate);
  }
  auto indices = ctx.empty<int64_t>(kept.size());
  std::ranges::copy(kept, indices.begin());
  return indices;
}

}  // namespace

DLSPAN_EXPORT_AS("nms", "boxes[n, 4], scores[n], threshold = 0.5 -> kept",
                 "The indices, best first, of the boxes (x1, y1, x2, y2) that no better remaining "
                 "box overlaps by more than the threshold. A box whose score is NaN is dropped.",
                 nms<float>, nms<double>);
