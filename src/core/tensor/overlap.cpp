#include "core/tensor/overlap.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <dlspan/error.hpp>
#include <functional>
#include <limits>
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
    terms_[count_++] = {step, bound};
  }

  void add_axes(const TensorRef& tensor) {
    for (int axis = 0; axis < tensor.rank; ++axis) {
      if (tensor.shape[axis] == 1) continue;
      add(std::abs(tensor.strides[axis]) * itemsize(tensor.dtype), tensor.shape[axis] - 1);
    }
  }

  bool can_reach(std::int64_t low, std::int64_t high) {
    const std::span terms(terms_.data(), count_);
    std::ranges::sort(terms, std::greater{}, &Term::step);
    return search(terms, low, high);
  }

 private:
  struct Term {
    std::int64_t step;
    std::int64_t bound;
  };

  /// The first `terms` terms can only add up to `unit` times a number in [first, last].
  struct Split {
    std::size_t terms;
    std::int64_t unit;
    std::int64_t first;
    std::int64_t last;
  };

  /// Splits the terms where the larger ones have the fewest sums that leave the rest a chance. For
  /// slices of one array that is between two of its axes, and leaves one or two sums to try.
  bool search(std::span<const Term> terms, std::int64_t low, std::int64_t high) {
    std::int64_t total = 0;
    for (const Term& term : terms) total += term.step * term.bound;
    if (high < 0 || low > total) return false;
    if (low <= 0 || --budget_ < 0) return true;

    Split best{};
    Split split{};
    std::int64_t reach = 0;
    for (const Term& term : terms) {
      reach += term.step * term.bound;
      const std::int64_t unit = std::gcd(split.unit, term.step);
      const std::int64_t least = low - (total - reach);
      split = {split.terms + 1, unit, least > 0 ? (least - 1) / unit + 1 : 0,
               std::min(high, reach) / unit};
      if (split.first > split.last) return false;
      const bool fewer = split.last - split.first < best.last - best.first;
      if (best.terms == 0 || (fewer && split.terms < terms.size())) best = split;
    }
    if (terms.size() == 1) return true;
    for (std::int64_t x = best.first; x <= best.last; ++x) {
      const std::int64_t sum = x * best.unit;
      if (search(terms.subspan(best.terms), low - sum, high - sum) &&
          search(terms.first(best.terms), sum, sum)) {
        return true;
      }
    }
    return false;
  }

  std::array<Term, 2 * DLS_MAX_RANK> terms_;
  int count_ = 0;
  int budget_ = 1 << 17;
};

/// Whether each stride steps past all the smaller ones together, as in any transposed slice.
bool is_nested_in_some_order(const TensorRef& tensor) {
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] == 1) continue;
    const std::int64_t step = std::abs(tensor.strides[axis]);
    std::int64_t reach = 0;
    for (int other = 0; other < tensor.rank; ++other) {
      if (other == axis || tensor.shape[other] == 1) continue;
      const std::int64_t other_step = std::abs(tensor.strides[other]);
      if (other_step <= step) reach += other_step * (tensor.shape[other] - 1);
    }
    if (step <= reach) return false;
  }
  return true;
}

/// Whether two tensors take turns in memory, as slices of one packed tensor do: both repeat with
/// one period, and within it `a` ends before `b` begins, `distance` bytes after `a`.
[[gnu::always_inline]] inline bool take_turns(const TensorRef& a, const TensorRef& b,
                                              std::int64_t distance) {
  // The period is the innermost stride of `a` that reaches past the start of `b`. A window is what
  // the strides within the period cover, and every other stride is a whole number of periods.
  std::int64_t period = std::numeric_limits<std::int64_t>::max();
  const auto fits = [&period](const TensorRef& tensor, std::int64_t inner, std::int64_t room)
                        __attribute__((always_inline)) {
                          const std::int64_t item_bytes = itemsize(tensor.dtype);
                          std::int64_t window = item_bytes;
                          for (std::int64_t axis = tensor.rank - 1; axis >= 0; --axis) {
                            const std::int64_t steps = tensor.shape[axis] - 1;
                            if (steps == 0) continue;
                            const std::int64_t step = std::abs(tensor.strides[axis]) * item_bytes;
                            if (step <= inner) {
                              window += step * steps;
                            } else if (period == std::numeric_limits<std::int64_t>::max()) {
                              period = step;
                            } else if (step != period && step % period != 0) {
                              return false;
                            }
                          }
                          return window <= room;
                        };
  return fits(a, distance, distance) && fits(b, period - 1, period - distance);
}

[[gnu::noinline]] bool search_overlap(const TensorRef& a, const ByteRange& first,
                                      const TensorRef& b, const ByteRange& second) {
  const auto distance = static_cast<std::int64_t>(second.begin - first.begin);
  if (distance >= 0 ? take_turns(a, b, distance) : take_turns(b, a, -distance)) return false;
  const auto gap = static_cast<std::int64_t>(second.end - 1 - first.begin);
  // Count a's elements up from its first byte and b's down from its last. They meet where the two
  // distances, and a byte within each element, add up to the gap.
  BoundedSum sum;
  sum.add_axes(a);
  sum.add_axes(b);
  return sum.can_reach(gap - (itemsize(a.dtype) - 1) - (itemsize(b.dtype) - 1), gap);
}

}  // namespace

void fail_byte_range(const TensorRef& tensor) {
  fail(DLS_BUFFER_ERROR, "shape ", to_string(tensor.extents()), " with strides ",
       to_string(tensor.steps()), " overflows the address space");
}

bool overlaps(const TensorRef& a, const ByteRange& first, const TensorRef& b,
              const ByteRange& second) {
  if (!first.meets(second)) return false;
  // Packed elements do not lie where their strides say.
  if (is_packed(a.dtype) || is_packed(b.dtype)) return true;
  return !split_rows(a, first, itemsize(a.dtype), b, second, itemsize(b.dtype)) &&
         search_overlap(a, first, b, second);
}

bool overlaps_itself(const TensorRef& tensor) {
  if (byte_range_of(tensor).nested || is_nested_in_some_order(tensor)) return false;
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
  if (a.data != b.data || a.byte_offset != b.byte_offset) return false;
  if (storage_bits(a.dtype) != storage_bits(b.dtype)) return false;
  if (!std::ranges::equal(a.extents(), b.extents())) return false;
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

}  // namespace dlspan
