// A KD-tree over the caller's own points. Its queries are const, so any threads may share one tree.
#include <algorithm>
#include <cmath>
#include <dlspan/dlspan.hpp>
#include <limits>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

using dlspan::Context;
using dlspan::Span;
using std::int64_t;

namespace {

enum class Metric { euclidean, manhattan, chebyshev };

using Point = Span<const double, 1>;
using Points = Span<const double, 2>;

double distance(Point a, Point b, Metric metric) {
  double total = 0;
  for (int64_t axis = 0; axis < a.size(); ++axis) {
    const double gap = std::abs(a[axis] - b[axis]);
    total = metric == Metric::chebyshev ? std::max(total, gap)
                                        : total + (metric == Metric::euclidean ? gap * gap : gap);
  }
  return metric == Metric::euclidean ? std::sqrt(total) : total;
}

/// The tree is implicit. In each range of `order_`, the middle point splits the others on an axis.
class KDTree {
 public:
  KDTree(Context& ctx, Points points, int64_t leaf_size)
      : points_(std::make_shared<Kept>(ctx.keep(points))),
        leaf_size_(leaf_size),
        order_(points.extent(0)) {
    // A NaN has no place in an order, and would break the partition.
    dlspan::for_each([](double x) { DLSPAN_CHECK(std::isfinite(x), "a point is not finite"); },
                     points);
    std::iota(order_.begin(), order_.end(), 0);
    split(0, size(), 0);
  }

  void query(Context& ctx, Points x, int64_t k, Metric metric, Span<double, 2> distances,
             Span<int64_t, 2> indices) const {
    check_dimensions(x.extent(1));
    ctx.parallel_for(x.extent(0), 64, [&](int64_t begin, int64_t end) {
      std::vector<std::pair<double, int64_t>> nearest;  // a heap, with the farthest first
      for (int64_t row = begin; row < end; ++row) {
        ctx.check_interrupt();
        nearest.assign(k, {std::numeric_limits<double>::infinity(), size()});
        search(x.row(row), metric, nearest.front().first, [&](double found, int64_t index) {
          std::ranges::pop_heap(nearest);
          nearest.back() = {found, index};
          std::ranges::push_heap(nearest);
        });
        std::ranges::sort_heap(nearest);
        for (int64_t i = 0; i < k; ++i) {
          distances(row, i) = nearest[i].first;
          indices(row, i) = nearest[i].second;
        }
      }
    });
  }

  auto within(Context& ctx, Point x, double radius, Metric metric) const {
    check_dimensions(x.size());
    std::vector<int64_t> found;
    search(x, metric, radius, [&](double /*distance*/, int64_t index) { found.push_back(index); });
    std::ranges::sort(found);
    return ctx.adopt(std::move(found));
  }

  [[nodiscard]] int64_t size() const { return std::ssize(order_); }

  auto state(Context& ctx) const { return std::pair(ctx.adopt(*points_, points_), leaf_size_); }

 private:
  using Kept = dlspan::Tensor<const double, 2, dlspan::Strided>;

  /// A signature relates arguments, and cannot see into the tree.
  void check_dimensions(int64_t given) const {
    DLSPAN_CHECK(given == points_->extent(1), "x has ", given, " coordinates, but the tree has ",
                 points_->extent(1));
  }

  [[nodiscard]] int64_t after(int64_t axis) const { return (axis + 1) % points_->extent(1); }

  void split(int64_t begin, int64_t end, int64_t axis) {
    if (end - begin <= leaf_size_) return;
    const int64_t middle = std::midpoint(begin, end);
    std::ranges::nth_element(order_.begin() + begin, order_.begin() + middle, order_.begin() + end,
                             {}, [&](int64_t index) { return (*points_)(index, axis); });
    split(begin, middle, after(axis));
    split(middle + 1, end, after(axis));
  }

  /// Calls `visit` for each point within `limit`, which `visit` may lower.
  void search(Point x, Metric metric, const double& limit, auto visit) const {
    const auto try_point = [&](int64_t at) {
      const double found = distance(x, points_->row(order_[at]), metric);
      if (found <= limit) visit(found, order_[at]);
    };
    const auto descend = [&](auto& again, int64_t begin, int64_t end, int64_t axis) -> void {
      if (end - begin <= leaf_size_) {
        for (int64_t at = begin; at < end; ++at) try_point(at);
        return;
      }
      const int64_t middle = std::midpoint(begin, end);
      const double gap = x[axis] - (*points_)(order_[middle], axis);
      std::pair near(begin, middle);
      std::pair far(middle + 1, end);
      if (gap > 0) std::swap(near, far);
      again(again, near.first, near.second, after(axis));
      // Under each metric, no point across the plane is nearer than the plane.
      if (std::abs(gap) > limit) return;
      try_point(middle);
      again(again, far.first, far.second, after(axis));
    };
    descend(descend, 0, size(), 0);
  }

  std::shared_ptr<const Kept> points_;
  int64_t leaf_size_;
  std::vector<int64_t> order_;
};

DLSPAN_CLASS(KDTree, "Finds the nearest of a set of points.");

}  // namespace

DLSPAN_EXPORT_AS("KDTree", "points[n, d], leaf_size = 16 where d >= 1, leaf_size >= 1",
                 "It keeps `points` with no copy, so leave them unchanged.",
                 [](Context& ctx, Points points, int64_t leaf_size) {
                   return KDTree(ctx, points, leaf_size);
                 });
DLSPAN_EXPORT_AS("KDTree.query",
                 "self, x[m, d], k = 1, metric in ('euclidean', 'manhattan', 'chebyshev') = "
                 "'euclidean' -> distances[m, k], indices[m, k] where k >= 1",
                 "The k nearest points to each row of x. One that is missing has the index n.",
                 &KDTree::query);
DLSPAN_EXPORT_AS("KDTree.within",
                 "self, x[d], radius, metric in ('euclidean', 'manhattan', 'chebyshev') = "
                 "'euclidean'",
                 "The indices of the points within `radius` of x.", &KDTree::within);
DLSPAN_EXPORT_AS("KDTree.__len__", "self", &KDTree::size);
DLSPAN_EXPORT_AS("KDTree.__getstate__", "self", &KDTree::state);
