#include "core/tensor/overlap_sweep.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <vector>

namespace dlspan {
namespace {

// Up to here, testing every pair is cheaper than sorting, and allocates nothing.
constexpr std::size_t few = 16;
// Each fold can double the pieces.
constexpr int max_folds = 6;

/// A superset of one tensor's bytes, either in memory or modulo the periods folded out so far.
struct Piece {
  std::int64_t begin;
  std::int64_t end;
  /// The axes that spread the tensor over [begin, end), as bits. With none, all of it counts.
  std::uint64_t axes;
  std::size_t index;
  bool written;
};

/// Calls `visit` on the pairs of sorted `pieces` that meet and of which one is written, while it
/// returns true. Returns whether it came to the end.
template <class Visit>
bool sweep(std::span<const Piece> pieces, Visit visit) {
  std::vector<const Piece*> open_read;
  std::vector<const Piece*> open_written;
  for (const Piece& piece : pieces) {
    const auto visit_open = [&](std::vector<const Piece*>& open) {
      std::erase_if(open, [&](const Piece* other) { return other->end <= piece.begin; });
      return std::ranges::all_of(open, [&](const Piece* other) { return visit(*other, piece); });
    };
    if (!visit_open(open_written) || (piece.written && !visit_open(open_read))) return false;
    (piece.written ? open_written : open_read).push_back(&piece);
  }
  return true;
}

class Search {
 public:
  Search(std::span<const Access> accesses,
         const std::function<bool(std::size_t, std::size_t)>& allowed)
      : accesses_(accesses), allowed_(allowed) {}

  std::optional<AccessPair> run() {
    if (accesses_.size() > few) {
      search(whole_pieces(), 0);
    } else {
      for (std::size_t j = 1; j < accesses_.size(); ++j) {
        for (std::size_t i = 0; i < j; ++i) test({i, j});
      }
    }
    return least_;
  }

 private:
  void test(const AccessPair& pair) {
    const Access& a = accesses_[pair.first];
    const Access& b = accesses_[pair.second];
    if (!(a.written || b.written) || !a.footprint.meets(b.footprint)) return;
    if (least_ && *least_ <= pair) return;
    if (overlaps(*a.tensor, *b.tensor) && !allowed_(pair.first, pair.second)) least_ = pair;
  }

  [[nodiscard]] std::vector<Piece> whole_pieces() const {
    std::vector<Piece> pieces;
    pieces.reserve(accesses_.size());
    for (std::size_t index = 0; index < accesses_.size(); ++index) {
      const auto& [tensor, footprint, written] = accesses_[index];
      if (footprint.empty()) continue;
      std::uint64_t axes = 0;
      for (int axis = 0; axis < tensor->rank && !is_packed(tensor->dtype); ++axis) {
        axes |= std::uint64_t{tensor->shape[axis] > 1 && tensor->strides[axis] != 0} << axis;
      }
      // The flipped top bit keeps the order of addresses as signed numbers.
      const auto position = [](std::uint64_t address) {
        return static_cast<std::int64_t>(address ^ (std::uint64_t{1} << 63));
      };
      pieces.push_back({position(footprint.begin), position(footprint.end), axes, index, written});
    }
    return pieces;
  }

  /// Splits `pieces` into clusters with no gap inside.
  void search(std::vector<Piece> pieces, int folds) {
    std::ranges::sort(pieces, {}, &Piece::begin);
    for (auto first = pieces.begin(); first != pieces.end();) {
      auto last = first + 1;
      for (std::int64_t end = first->end; last != pieces.end() && last->begin < end; ++last) {
        end = std::max(end, last->end);
      }
      if (last - first > 1) search_cluster({first, last}, folds);
      first = last;
    }
  }

  void search_cluster(std::span<const Piece> cluster, int folds) {
    std::size_t budget = 2 * cluster.size();
    const bool crowded = !sweep(cluster, [&](const Piece&, const Piece&) { return budget-- > 0; });
    const std::int64_t period = crowded && folds < max_folds ? common_period(cluster) : 0;
    if (period != 0) return search(fold(cluster, period), folds + 1);
    sweep(cluster, [&](const Piece& a, const Piece& b) {
      if (a.index != b.index) test(std::minmax(a.index, b.index));
      return true;
    });
  }

  /// Calls `visit(axis, step in bytes, extent)` on each axis that `piece` still has.
  template <class Visit>
  void for_each_axis(const Piece& piece, Visit visit) const {
    const TensorRef& tensor = *accesses_[piece.index].tensor;
    for (std::uint64_t rest = piece.axes; rest != 0; rest &= rest - 1) {
      const int axis = std::countr_zero(rest);
      visit(axis, std::abs(tensor.strides[axis]) * itemsize(tensor.dtype), tensor.shape[axis]);
    }
  }

  /// What divides the widest step of every piece, or 0. A piece that is shorter than a typical step
  /// has no say, so that part of a row among the columns does not spoil their period.
  [[nodiscard]] std::int64_t common_period(std::span<const Piece> cluster) const {
    std::vector<std::pair<std::int64_t, std::int64_t>> steps_and_lengths;
    for (const Piece& piece : cluster) {
      std::int64_t widest = 0;
      for_each_axis(piece, [&](int, std::int64_t step, auto) { widest = std::max(widest, step); });
      if (widest != 0) steps_and_lengths.emplace_back(widest, piece.end - piece.begin);
    }
    std::ranges::sort(steps_and_lengths);
    std::int64_t period = 0;
    for (const auto& [step, length] : steps_and_lengths) {
      const std::int64_t typical = steps_and_lengths[steps_and_lengths.size() / 2].first;
      if (length > typical) period = std::gcd(period, step);
    }
    return period;
  }

  /// The pieces modulo `period`, where the axes that step by a multiple of it vanish.
  [[nodiscard]] std::vector<Piece> fold(std::span<const Piece> cluster, std::int64_t period) const {
    std::vector<Piece> folded;
    for (const Piece& whole : cluster) {
      Piece piece = whole;
      std::int64_t length = whole.end - whole.begin;
      for_each_axis(whole, [&](int axis, std::int64_t step, std::int64_t extent) {
        if (step % period != 0) return;
        piece.axes &= ~(std::uint64_t{1} << axis);
        length -= step * (extent - 1);
      });
      if (length > period) {
        folded.push_back({0, period, 0, piece.index, piece.written});
        continue;
      }
      const std::uint64_t distance = std::uint64_t(whole.begin) - cluster.front().begin;
      piece.begin = static_cast<std::int64_t>(distance % period);
      piece.end = piece.begin + length;
      folded.push_back(piece);
      if (piece.end > period) {
        piece.begin -= period;
        piece.end -= period;
        folded.push_back(piece);
      }
    }
    return folded;
  }

  std::span<const Access> accesses_;
  const std::function<bool(std::size_t, std::size_t)>& allowed_;
  std::optional<AccessPair> least_;
};

}  // namespace

std::optional<AccessPair> find_overlap(
    std::span<const Access> accesses,
    const std::function<bool(std::size_t, std::size_t)>& allowed) {
  return Search(accesses, allowed).run();
}

}  // namespace dlspan
