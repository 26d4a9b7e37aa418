#include "core/overlap.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <dlspan/error.hpp>
#include <functional>
#include <numeric>

namespace dlspan {
namespace {

/// Decides whether a sum of `step * x`, each x in [0, bound], can land in an interval.
class BoundedSum {
 public:
  void add(std::int64_t step, std::int64_t bound) {
    if (step == 0 || bound == 0) return;
    for (Term& term : std::span(terms_.data(), count_)) {
      if (term.step == step) {
        term.bound += bound;
        return;
      }
    }
    terms_[count_++] = {step, bound, 0, 0};
  }

  void add_axes(const TensorRef& tensor) {
    for (int axis = 0; axis < tensor.rank; ++axis) {
      if (tensor.shape[axis] == 1) continue;
      add(std::abs(tensor.strides[axis]) * itemsize(tensor.dtype), tensor.shape[axis] - 1);
    }
  }

  bool can_reach(std::int64_t low, std::int64_t high) {
    std::ranges::sort(std::span(terms_.data(), count_), std::greater{}, &Term::step);
    terms_[count_] = {};
    for (int i = count_ - 1; i >= 0; --i) {
      terms_[i].reach = terms_[i + 1].reach + terms_[i].step * terms_[i].bound;
      terms_[i].divisor = std::gcd(terms_[i + 1].divisor, terms_[i].step);
    }
    return search(0, low, high);
  }

 private:
  struct Term {
    std::int64_t step;
    std::int64_t bound;
    // Of this term and the smaller ones together: their largest sum, and what divides every sum.
    std::int64_t reach;
    std::int64_t divisor;
  };

  bool search(int index, std::int64_t low, std::int64_t high) {
    const Term& term = terms_[index];
    low = std::max<std::int64_t>(low, 0);
    if (low > high || low > term.reach) return false;
    if (index == count_ || --budget_ < 0) return true;
    if (high / term.divisor * term.divisor < low) return false;
    const std::int64_t shortfall = low - terms_[index + 1].reach;
    const std::int64_t first = shortfall > 0 ? (shortfall - 1) / term.step + 1 : 0;
    const std::int64_t last = std::min(term.bound, high / term.step);
    for (std::int64_t x = first; x <= last; ++x) {
      if (search(index + 1, low - x * term.step, high - x * term.step)) return true;
    }
    return false;
  }

  std::array<Term, 2 * DLS_MAX_RANK + 1> terms_;
  int count_ = 0;
  int budget_ = 1 << 17;
};

}  // namespace

void fail_footprint(const TensorRef& tensor) {
  fail(DLS_BUFFER_ERROR, "shape ", to_string(tensor.extents()), " with strides ",
       to_string(tensor.steps()), " overflows the address space");
}

bool overlaps(const TensorRef& a, const TensorRef& b) {
  const Footprint first = footprint_of(a);
  const Footprint second = footprint_of(b);
  if (!first.meets(second)) return false;
  // Count a's elements up from its first byte and b's down from its last. They meet where the two
  // distances, and a byte within each element, add up to the gap.
  const auto gap = static_cast<std::int64_t>(second.end - 1 - first.begin);
  BoundedSum sum;
  sum.add_axes(a);
  sum.add_axes(b);
  return sum.can_reach(gap - (itemsize(a.dtype) - 1) - (itemsize(b.dtype) - 1), gap);
}

bool overlaps_itself(const TensorRef& tensor) {
  if (tensor.size() == 0) return false;
  // Two indices that coincide first differ at some axis, by 1 or more. On each later axis they may
  // differ either way, which is [0, 2 * bound] less `bound`.
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] == 1) continue;
    const std::int64_t step = std::abs(tensor.strides[axis]);
    BoundedSum sum;
    sum.add(step, tensor.shape[axis] - 2);
    std::int64_t target = -step;
    for (int later = axis + 1; later < tensor.rank; ++later) {
      const std::int64_t bound = tensor.shape[later] - 1;
      if (bound == 0 || tensor.strides[later] == 0) continue;
      sum.add(std::abs(tensor.strides[later]), 2 * bound);
      target += std::abs(tensor.strides[later]) * bound;
    }
    if (sum.can_reach(target, target)) return true;
  }
  return false;
}

bool is_same_memory(const TensorRef& a, const TensorRef& b) {
  if (a.data != b.data || storage_bits(a.dtype) != storage_bits(b.dtype)) return false;
  if (!std::ranges::equal(a.extents(), b.extents())) return false;
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

}  // namespace dlspan
