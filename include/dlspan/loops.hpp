// Loops over the matching elements of several spans.
#pragma once

#include <dlspan/macros/begin.h>

#include <cstdint>
#include <dlspan/checks.hpp>
#include <dlspan/processor.hpp>
#include <dlspan/span.hpp>
#include <dlspan/walk.hpp>
#include <type_traits>
#include <utility>

namespace dlspan {
namespace detail {

template <class S>
concept host_span = std::is_convertible_v<const S&, Span<typename S::element_type>> &&
                    !std::is_void_v<typename S::element_type>;

/// Raises ValueError unless the spans have one shape. The first that is written leads the walk.
template <class First, class... Rest>
Walk<1 + sizeof...(Rest)> walk_over(const First& first, const Rest&... rest) {
  (check_same_shape(first, rest), ...);
  const auto walked = []<class S>(const S& span) {
    return Walked{reinterpret_cast<char*>(const_cast<typename S::value_type*>(span.data_handle())),
                  span.strides(), sizeof(typename S::value_type)};
  };
  constexpr bool is_read[] = {std::is_const_v<typename First::element_type>,
                              std::is_const_v<typename Rest::element_type>..., false};
  int leader = 0;
  while (is_read[leader]) ++leader;
  return {first.rank(), first.shape(), {walked(first), walked(rest)...}, leader};
}

/// How a loop reaches the elements of one span within a run.
enum class Access { adjacent, repeated, strided };

template <class T, Access How>
class Cursor {
 public:
  Cursor(char* data, std::int64_t step) : data_(data), step_(step) {}
  T& operator[](std::int64_t index) const {
    if constexpr (How == Access::adjacent) return reinterpret_cast<T*>(data_)[index];
    return *reinterpret_cast<T*>(data_ + index * step_);
  }

 private:
  char* data_;
  std::int64_t step_;
};

// A copy, which the compiler knows that no store changes.
template <class T>
class Cursor<T, Access::repeated> {
 public:
  Cursor(char* data, std::int64_t /*step*/) : value_(*reinterpret_cast<T*>(data)) {}
  T& operator[](std::int64_t /*index*/) const { return value_; }

 private:
  T value_;
};

/// One run of span `k` in a block.
template <class T, Access How, int N>
Cursor<T, How> cursor(const Block<N>& block, int k, std::int64_t run) {
  return {block.data[k] + run * block.outer.steps[k], block.inner.steps[k]};
}

/// A loop over the elements of spans, any part of which can be run on any thread.
template <class... Spans>
class ElementLoop {
  static constexpr int count = sizeof...(Spans);

 public:
  explicit ElementLoop(const Spans&... spans) : walk_(walk_over(spans...)) {}

  [[nodiscard]] std::int64_t size() const { return walk_.size(); }

  /// Visits the elements from `begin` up to `end`, as the walk counts them.
  template <class Visit>
  void run(Visit& visit, std::int64_t begin, std::int64_t end) const {
    const auto body = choose<Visit>(std::make_integer_sequence<int, variants.count>{});
    walk_.run(begin, end, [&](const Block<count>& block) { body(visit, block); });
  }

 private:
  /// A bit for each span that repeats one element through a run.
  using Mask = std::uint64_t;
  static_assert(count < 64, "a loop takes at most 63 spans");
  static constexpr Mask any_strides = ~Mask{0};

  static constexpr bool is_dense = ((Spans::layout_type::code == DLS_LAYOUT_CONTIGUOUS) && ...) ||
                                   ((Spans::layout_type::code == DLS_LAYOUT_COLUMN_MAJOR) && ...);

  struct Variants {
    Mask masks[sizeof...(Spans) + 8];
    int count;
  };

  // Each is a loop to compile. So among more than three inputs that may broadcast, there is one for
  // each alone, and one for all but the first.
  static constexpr Variants variants = [] {
    constexpr bool may_repeat[] = {(std::is_const_v<typename Spans::element_type> &&
                                    Spans::layout_type::code != DLS_LAYOUT_CONTIGUOUS &&
                                    Spans::layout_type::code != DLS_LAYOUT_COLUMN_MAJOR)...};
    Mask all = 0;
    int inputs = 0;
    for (int k = 0; k < count; ++k) {
      if (may_repeat[k]) all |= Mask{1} << k;
      inputs += may_repeat[k];
    }
    Variants found{};
    if (inputs <= 3) {
      for (Mask some = all; some != 0; some = (some - 1) & all) found.masks[found.count++] = some;
    } else {
      for (Mask rest = all; rest != 0; rest &= rest - 1) found.masks[found.count++] = rest & -rest;
      found.masks[found.count++] = all & (all - 1);
    }
    return found;
  }();

  template <class Visit, int... Variant>
  [[nodiscard]] auto choose(std::integer_sequence<int, Variant...> /*variants*/) const {
    if constexpr (is_dense) {
      return for_adjacent<Visit>();
    } else {
      constexpr std::int64_t item_bytes[] = {sizeof(typename Spans::value_type)...};
      Mask mask = 0;
      for (int k = 0; k < count; ++k) {
        if (walk_.step(k) != item_bytes[k]) mask |= walk_.step(k) == 0 ? Mask{1} << k : any_strides;
      }
      if (mask == 0) return for_adjacent<Visit>();
      auto body = &visit_block<Visit, any_strides>;
      ((body =
            mask == variants.masks[Variant] ? &visit_block<Visit, variants.masks[Variant]> : body),
       ...);
      return body;
    }
  }

  template <class Visit>
  static auto for_adjacent() {
#if DLSPAN_X86_64 && !defined(__AVX2__) && defined(__OPTIMIZE__)
    if (best_instructions() != Instructions::portable) return &visit_with_avx2<Visit>;
#endif
    return &visit_block<Visit, 0>;
  }

#if DLSPAN_X86_64
  // Not with FMA, so that the results are the same on every processor.
  template <class Visit>
  [[gnu::target("avx2"), gnu::flatten]] static void visit_with_avx2(Visit& visit,
                                                                    const Block<count>& block) {
    visit_runs<Visit, 0>(visit, block, std::make_integer_sequence<int, count>{});
  }
#endif

  static constexpr Access access(Mask mask, int k) {
    if (mask == any_strides) return Access::strided;
    return (mask >> k & 1) != 0 ? Access::repeated : Access::adjacent;
  }

  // Flattened, since a function that so many loops call would not be inlined into them.
  template <class Visit, Mask Repeated>
  [[gnu::flatten]] static void visit_block(Visit& visit, const Block<count>& block) {
    visit_runs<Visit, Repeated>(visit, block, std::make_integer_sequence<int, count>{});
  }

  // As far as the compiler knows, a store may change whatever is not a local copy.
  template <class Visit, Mask Repeated, int... K>
  static void visit_runs(Visit& given, const Block<count> block,
                         std::integer_sequence<int, K...> /*spans*/) {
    constexpr bool copies = std::is_trivially_copy_constructible_v<Visit> &&
                            std::is_invocable_v<const Visit&, typename Spans::element_type&...>;
    std::conditional_t<copies, Visit, Visit&> visit = given;
    for (std::int64_t run = 0; run < block.outer.extent; ++run) {
      visit_run(visit, block.inner.extent,
                cursor<typename Spans::element_type, access(Repeated, K)>(block, K, run)...);
    }
  }

  template <class Visit, class... Cursors>
  static void visit_run(Visit& visit, std::int64_t length, const Cursors... cursors) {
    // Clang unrolls unasked. Otherwise a short body's time depends by half on where it lies.
#if !defined(__clang__) && !defined(__CUDACC__)
#pragma GCC unroll 4
#endif
    for (std::int64_t i = 0; i < length; ++i) visit(cursors[i]...);
  }

  Walk<count> walk_;
};

}  // namespace detail

/// Calls `visit` with references to the matching elements of spans of one shape, in the order that
/// suits their memory. Other shapes are a ValueError. `visit` may be copied if it is not mutable.
template <class Visit, detail::host_span First, detail::host_span... Rest>
void for_each(Visit&& visit, const First& first, const Rest&... rest) {
  const detail::ElementLoop<First, Rest...> loop(first, rest...);
  loop.run(visit, 0, loop.size());
}

}  // namespace dlspan

#include <dlspan/macros/end.h>
