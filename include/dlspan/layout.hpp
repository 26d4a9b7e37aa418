// What a span may assume about its strides. A call refuses tensors that do not comply.
#pragma once

#include <dlspan/macros/begin.h>

#include <dlspan/abi.h>

#include <cstdint>

namespace dlspan {

namespace detail {

template <std::uint8_t Code>
struct BasicLayout {
  static constexpr std::uint8_t code = Code;
  static constexpr std::uint32_t row_alignment = 0;
};

}  // namespace detail

/// Any strides, negative and zero included.
struct Strided : detail::BasicLayout<DLS_LAYOUT_STRIDED> {};

/// Row-major with no gaps.
struct Contiguous : detail::BasicLayout<DLS_LAYOUT_CONTIGUOUS> {};

/// Column-major with no gaps.
struct ColumnMajor : detail::BasicLayout<DLS_LAYOUT_COLUMN_MAJOR> {};

/// The last stride is 1 and the others are free.
struct UnitStride : detail::BasicLayout<DLS_LAYOUT_UNIT_STRIDE> {};

/// `Base`, with every row (under ColumnMajor, every column) starting at a multiple of `Bytes`.
template <std::uint32_t Bytes, class Base = UnitStride>
struct Aligned : Base {
  static_assert(Bytes > 0 && (Bytes & (Bytes - 1)) == 0, "an alignment is a power of two");
  static constexpr std::uint32_t row_alignment = Bytes;
};

namespace detail {

template <class Layout>
concept unit_last_stride =
    Layout::code == DLS_LAYOUT_CONTIGUOUS || Layout::code == DLS_LAYOUT_UNIT_STRIDE;

/// Whether every tensor of this rank in layout `From` is also in layout `To`.
template <class From, class To, int Rank>
concept implies =
    (To::code == From::code || To::code == DLS_LAYOUT_STRIDED ||
     (To::code == DLS_LAYOUT_UNIT_STRIDE && From::code == DLS_LAYOUT_CONTIGUOUS) ||
     (Rank == 1 && From::code != DLS_LAYOUT_STRIDED)) &&
    (To::row_alignment == 0 ||
     (To::row_alignment <= From::row_alignment &&
      (To::code == DLS_LAYOUT_COLUMN_MAJOR) == (From::code == DLS_LAYOUT_COLUMN_MAJOR)));

}  // namespace detail
}  // namespace dlspan

#include <dlspan/macros/end.h>
