#include "core/copy/blocks.hpp"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>

#include "core/copy/cache.hpp"

// Each routine is written once, in plain loops or the compiler's generic vectors, and is inlined
// into one function for each instruction set. `Width` is the bytes in a vector of that set.

namespace dlspan {
namespace {

template <int Bytes>
using Unsigned = std::conditional_t<
    Bytes == 1, std::uint8_t,
    std::conditional_t<Bytes == 2, std::uint16_t,
                       std::conditional_t<Bytes == 4, std::uint32_t, std::uint64_t>>>;

template <int Item, int Width>
struct VectorOf {
  using Type [[gnu::vector_size(Width)]] = Unsigned<Item>;
};

/// Any strides, and items of exactly `Item` bytes.
template <int Item>
struct StridedRun {
  template <int Width>
  [[gnu::always_inline]] static void run(std::byte* to, const std::byte* from, Block block) {
    const auto [inner, outer, item_bytes] = block;
    for (std::int64_t j = 0; j < outer.extent; ++j, to += outer.to, from += outer.from) {
#pragma GCC unroll 8
      for (std::int64_t i = 0; i < inner.extent; ++i) {
        std::memcpy(to + i * inner.to, from + i * inner.from, Item);
      }
    }
  }
};

/// Any strides, and items of `Part` to twice `Part` bytes, as two moves that overlap.
template <int Part>
struct StridedInTwoParts {
  template <int Width>
  [[gnu::always_inline]] static void run(std::byte* to, const std::byte* from, Block block) {
    const auto [inner, outer, item_bytes] = block;
    const std::int64_t second = item_bytes - Part;
    for (std::int64_t j = 0; j < outer.extent; ++j, to += outer.to, from += outer.from) {
      for (std::int64_t i = 0; i < inner.extent; ++i) {
        std::memcpy(to + i * inner.to, from + i * inner.from, Part);
        std::memcpy(to + i * inner.to + second, from + i * inner.from + second, Part);
      }
    }
  }
};

void copy_long_items(std::byte* to, const std::byte* from, const Block& block) {
  const auto [inner, outer, item_bytes] = block;
  for (std::int64_t j = 0; j < outer.extent; ++j, to += outer.to, from += outer.from) {
    for (std::int64_t i = 0; i < inner.extent; ++i) {
      std::memcpy(to + i * inner.to, from + i * inner.from, item_bytes);
    }
  }
}

/// Contiguous rows from every `Step`th item. With the step known, the compiler vectorises it.
template <int Item, int Step>
struct Stepped {
  template <int Width>
  [[gnu::always_inline]] static void run(std::byte* __restrict to, const std::byte* __restrict from,
                                         Block block) {
    const auto [inner, outer, item_bytes] = block;
    for (std::int64_t j = 0; j < outer.extent; ++j, to += outer.to, from += outer.from) {
      if constexpr (Item == 1 && Step == 0) {
        std::memset(to, static_cast<int>(*from), inner.extent);
      } else {
        for (std::int64_t i = 0; i < inner.extent; ++i) {
          std::memcpy(to + i * Item, from + i * Step * Item, Item);
        }
      }
    }
  }
};

/// From `Channels` planes to pixels with no gaps.
template <int Item, int Channels>
struct Interleave {
  template <int Width>
  [[gnu::always_inline]] static void run(std::byte* __restrict to, const std::byte* __restrict from,
                                         Block block) {
    for (std::int64_t i = 0; i < block.outer.extent; ++i) {
      for (int c = 0; c < Channels; ++c) {
        std::memcpy(to + (i * Channels + c) * Item, from + c * block.inner.from + i * Item, Item);
      }
    }
  }
};

/// From pixels with no gaps to `Channels` planes.
template <int Item, int Channels>
struct Deinterleave {
  template <int Width>
  [[gnu::always_inline]] static void run(std::byte* __restrict to, const std::byte* __restrict from,
                                         Block block) {
    for (std::int64_t i = 0; i < block.inner.extent; ++i) {
      for (int c = 0; c < Channels; ++c) {
        std::memcpy(to + c * block.outer.to + i * Item, from + (i * Channels + c) * Item, Item);
      }
    }
  }
};

/// Transposes squares of 16 bytes a side in registers, one square in each half of a wide vector.
template <int Item>
struct Transpose {
  static constexpr int side = 16 / Item;

  /// Where item `i` comes from when the low (0) or high (1) halves of two squares' rows are zipped.
  static constexpr int zipped(int i, int half, int count) {
    return i % 2 * count + i / side * side + half * side / 2 + i % side / 2;
  }

  template <int Width, int... I>
  [[gnu::always_inline]] static void squares(std::byte* to, std::int64_t to_pitch,
                                             const std::byte* from, std::int64_t from_pitch,
                                             std::integer_sequence<int, I...>) {
    using Vector = typename VectorOf<Item, Width>::Type;
    Vector rows[side];
#pragma GCC unroll 16
    for (int r = 0; r < side; ++r) {
      typename VectorOf<Item, 16>::Type low, high;
      std::memcpy(&low, from + r * from_pitch, 16);
      std::memcpy(&high, from + (r + Width / Item - side) * from_pitch, 16);
      rows[r] = __builtin_shufflevector(low, high, I...);
    }
#pragma GCC unroll 4
    for (int round = 1; round < side; round *= 2) {
      Vector next[side];
#pragma GCC unroll 8
      for (int r = 0; r < side / 2; ++r) {
        const Vector& a = rows[r];
        const Vector& b = rows[r + side / 2];
        next[2 * r] = __builtin_shufflevector(a, b, zipped(I, 0, sizeof...(I))...);
        next[2 * r + 1] = __builtin_shufflevector(a, b, zipped(I, 1, sizeof...(I))...);
      }
#pragma GCC unroll 16
      for (int r = 0; r < side; ++r) rows[r] = next[r];
    }
#pragma GCC unroll 16
    for (int r = 0; r < side; ++r) {
      const Vector row = rows[r];
      std::memcpy(to + r * to_pitch, &row, Width);
    }
  }

  template <int Width>
  [[gnu::always_inline]] static void run(std::byte* to, const std::byte* from, Block block) {
    constexpr int count = Width / Item;
    const auto [inner, outer, item_bytes] = block;
    if (inner.extent < count || outer.extent < side) {
      if constexpr (Width > 16) return run<16>(to, from, block);
      if (inner.extent < outer.extent) std::swap(block.inner, block.outer);
      return StridedRun<Item>::template run<Width>(to, from, block);
    }
    // Writing rows in order is faster, but it returns to each line of the source several times.
    std::pair slow{outer, side};
    std::pair fast{inner, count};
    if (is_aliasing(inner.from)) std::swap(slow, fast);
    const auto [down, height] = slow;
    const auto [across, width] = fast;
    // The last square on each axis steps back to fit, and copies some items again.
    for (std::int64_t next_j = 0; next_j < down.extent; next_j += height) {
      const std::int64_t j = std::min(next_j, down.extent - height);
      for (std::int64_t next_i = 0; next_i < across.extent; next_i += width) {
        const std::int64_t i = std::min(next_i, across.extent - width);
        squares<Width>(to + j * down.to + i * across.to, outer.to,
                       from + j * down.from + i * across.from, inner.from,
                       std::make_integer_sequence<int, count>{});
      }
    }
  }
};

template <class Routine>
void portably(std::byte* to, const std::byte* from, const Block& block) {
  Routine::template run<16>(to, from, block);
}

#if DLSPAN_X86_64
template <class Routine>
DLSPAN_VECTOR_TARGET void in_avx2(std::byte* to, const std::byte* from, const Block& block) {
  Routine::template run<32>(to, from, block);
}
#endif

template <class Routine>
BlockCopy compiled_for([[maybe_unused]] Instructions set) {
#if DLSPAN_X86_64
  if (set != Instructions::portable) return in_avx2<Routine>;
#endif
  return portably<Routine>;
}

template <int Item>
BlockCopy rows_of(const CopyAxis& inner, Instructions set) {
  if (inner.to == Item) {
    switch (inner.from) {
      case -Item: return compiled_for<Stepped<Item, -1>>(set);
      case 0: return compiled_for<Stepped<Item, 0>>(set);
      case 2 * Item: return compiled_for<Stepped<Item, 2>>(set);
      default: break;
    }
    // One channel of an image. For wider items the shuffles cost as much as they save.
    if constexpr (Item <= 2) {
      if (inner.from == 3 * Item) return compiled_for<Stepped<Item, 3>>(set);
      if (inner.from == 4 * Item) return compiled_for<Stepped<Item, 4>>(set);
    }
  }
  return portably<StridedRun<Item>>;
}

/// Whether `channels`, one `step` to the pixel, leave no gaps and have a routine of their own.
bool makes_pixels(const CopyAxis& channels, std::int64_t step, std::int64_t item_bytes) {
  return channels.extent <= 4 && step == channels.extent * item_bytes;
}

template <template <int, int> class Routine, int Item>
BlockCopy for_channels(std::int64_t channels, Instructions set) {
  if (channels == 2) return compiled_for<Routine<Item, 2>>(set);
  if (channels == 3) return compiled_for<Routine<Item, 3>>(set);
  return compiled_for<Routine<Item, 4>>(set);
}

template <int Item>
BlockCopy transpose_of(const CopyAxis& inner, const CopyAxis& outer, Instructions set) {
  if (makes_pixels(inner, outer.to, Item)) {
    return for_channels<Interleave, Item>(inner.extent, set);
  }
  if (makes_pixels(outer, inner.from, Item)) {
    return for_channels<Deinterleave, Item>(outer.extent, set);
  }
  return compiled_for<Transpose<Item>>(set);
}

}  // namespace

BlockCopy select_rows(const Block& block, Instructions set) {
  switch (block.item_bytes) {
    case 1: return rows_of<1>(block.inner, set);
    case 2: return rows_of<2>(block.inner, set);
    case 4: return rows_of<4>(block.inner, set);
    case 8: return rows_of<8>(block.inner, set);
    case 16: return portably<StridedRun<16>>;
    default: break;
  }
  if (block.item_bytes < 4) return portably<StridedInTwoParts<2>>;
  if (block.item_bytes < 8) return portably<StridedInTwoParts<4>>;
  if (block.item_bytes < 16) return portably<StridedInTwoParts<8>>;
  if (block.item_bytes <= 32) return portably<StridedInTwoParts<16>>;
  return copy_long_items;
}

BlockCopy select_transpose(const Block& block, Instructions set) {
  const auto& [inner, outer, item_bytes] = block;
  if (inner.to != item_bytes || outer.from != item_bytes) return nullptr;
  switch (item_bytes) {
    case 1: return transpose_of<1>(inner, outer, set);
    case 2: return transpose_of<2>(inner, outer, set);
    case 4: return transpose_of<4>(inner, outer, set);
    case 8: return transpose_of<8>(inner, outer, set);
    default: return nullptr;
  }
}

bool is_interleaved(const Block& block) {
  return makes_pixels(block.inner, block.outer.to, block.item_bytes) ||
         makes_pixels(block.outer, block.inner.from, block.item_bytes);
}

}  // namespace dlspan
