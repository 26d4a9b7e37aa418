#include <algorithm>
#include <cstring>
#include <cuda/mdspan>
#include <utility>

#include "core/tensor/mdspan_bytes.hpp"
#include "helpers.hpp"

namespace dlspan {
namespace {

using enum MdspanLayout;
using enum MdspanIndex;

alignas(16) std::array<float, 4096> memory;
float* const middle = &memory[2048];

/// A tensor that uses the freedom of `layout`. `signs` says which axes a relaxed one reverses.
TensorLayout example(MdspanLayout layout, Indices shape, unsigned signs) {
  Indices strides(shape.size());
  std::int64_t step = layout == right || layout == left ? 1 : 2;
  for (std::size_t n = 0; n < shape.size(); ++n) {
    const std::size_t axis = layout == right ? shape.size() - 1 - n : n;
    strides[axis] = layout == relaxed && (signs >> axis) % 2 != 0 ? -step : step;
    step = step * shape[axis] + (layout == stride ? 1 : 0);
  }
  if (layout == relaxed && signs % 3 == 2) strides[0] = 0;
  return tensor_of(middle, std::move(shape), strides);
}

/// Indexes the real mdspan that the bytes make.
template <class Layout, class Index, std::size_t rank>
void expect_same_elements(const TensorRef& tensor, MdspanLayout layout) {
  using Mdspan = cuda::std::mdspan<float, cuda::std::dextents<Index, rank>, Layout>;
  const MdspanBytes made(tensor, layout, MdspanIndex{sizeof(Index)});
  SCOPED_TRACE(made.cpp_type() + " " + to_string(tensor.steps()));
  ASSERT_EQ(made.bytes().size(), sizeof(Mdspan));
  std::array<std::byte, sizeof(Mdspan)> bytes{};
  std::ranges::copy(made.bytes(), bytes.begin());
  const auto span = std::bit_cast<Mdspan>(bytes);
  for (int axis = 0; axis < tensor.rank; ++axis) EXPECT_EQ(span.extent(axis), tensor.shape[axis]);
  for_each_element(tensor, [&](const Indices& index, std::int64_t offset) {
    [&]<std::size_t... axis>(std::index_sequence<axis...>) {
      EXPECT_EQ(&span(static_cast<Index>(index[axis])...), middle + offset);
      const std::int64_t mapped = span.mapping()(static_cast<Index>(index[axis])...);
      EXPECT_TRUE(mapped >= 0 && mapped < span.mapping().required_span_size());
    }(std::make_index_sequence<rank>{});
  });
}

template <class Layout, std::size_t... ranks>
void expect_every_rank(MdspanLayout layout, std::index_sequence<ranks...> /*ranks*/ = {}) {
  const auto check = [&]<std::size_t rank>() {
    for (Indices shape : {Indices{3, 2, 4, 2, 3}, {2, 1, 3, 1, 2}, {2, 0, 3, 1, 2}}) {
      shape.resize(rank, 1);
      for (unsigned signs = 0; signs < (layout == relaxed ? 1U << std::min<int>(rank, 5) : 1);
           ++signs) {
        const TensorLayout tensor = example(layout, shape, signs);
        expect_same_elements<Layout, std::int32_t, rank>(tensor, layout);
        expect_same_elements<Layout, std::int64_t, rank>(tensor, layout);
      }
    }
  };
  (check.template operator()<ranks>(), ...);
}

using UpToFive = std::make_index_sequence<6>;

TEST(Mdspan, RightMatchesCccl) { expect_every_rank<cuda::std::layout_right>(right, UpToFive{}); }
TEST(Mdspan, LeftMatchesCccl) { expect_every_rank<cuda::std::layout_left>(left, UpToFive{}); }
TEST(Mdspan, StrideMatchesCccl) { expect_every_rank<cuda::std::layout_stride>(stride, UpToFive{}); }
TEST(Mdspan, RelaxedMatchesCccl) {
  expect_every_rank<cuda::layout_stride_relaxed>(relaxed, UpToFive{});
}
TEST(Mdspan, RankBeyondTheInlineStorageMatchesCccl) {
  expect_every_rank<cuda::layout_stride_relaxed, 9>(relaxed);
}

testing::AssertionResult refuses(Indices shape, Indices strides, MdspanLayout layout,
                                 MdspanIndex index, std::string_view remedy) {
  const TensorLayout tensor = tensor_of(middle, std::move(shape), std::move(strides));
  return fails(DLS_VALUE_ERROR, remedy, [&] { MdspanBytes(tensor, layout, index); });
}

TEST(Mdspan, RefusalNamesALayoutThatFits) {
  EXPECT_TRUE(refuses({2, 3}, {1, 2}, right, int64, "use layout='stride'"));
  EXPECT_TRUE(refuses({2, 3}, {3, 1}, left, int64, "use layout='stride'"));
  EXPECT_TRUE(refuses({2, 3}, {3, -1}, right, int64, "use layout='relaxed'"));
  EXPECT_TRUE(refuses({2, 3}, {-3, 1}, stride, int64, "use layout='relaxed'"));
  EXPECT_TRUE(refuses({2, 3}, {0, 1}, stride, int64, "use layout='relaxed'"));
  EXPECT_TRUE(refuses({2, 3}, {1, 1}, stride, int64, "use layout='relaxed'"));
}

TEST(Mdspan, Int32MustHoldTheSpanTheSizeAndEveryExtent) {
  constexpr std::int64_t most = INT32_MAX;
  EXPECT_NO_THROW(MdspanBytes(tensor_of(middle, {2}, {most - 1}), stride, int32));
  EXPECT_TRUE(refuses({2}, {most}, stride, int32, "use index_type='int64'"));
  EXPECT_TRUE(refuses({65536, 65536}, {0, 0}, relaxed, int32, "use index_type='int64'"));
  EXPECT_TRUE(refuses({0, most + 1}, {1, 1}, right, int32, "use index_type='int64'"));
}

TEST(Mdspan, StridesThatAddressNothingBecomeValid) {
  const TensorLayout tensor = tensor_of(middle, {1, 1, 1, 3}, {-5, 0, std::int64_t{1} << 40, 2});
  const MdspanBytes made(tensor, stride, int32);
  std::array<std::int32_t, 4> strides{};
  std::memcpy(strides.data(), made.bytes().last(sizeof strides).data(), sizeof strides);
  EXPECT_EQ(strides, (std::array{1, 1, 1, 2}));
}

TEST(Mdspan, ElementsThatADeviceCannotLoadAreRefused) {
  TensorLayout tensor = tensor_of(middle + 1, {2}, {1});
  const auto make = [&] { MdspanBytes(tensor, right, int64); };
  tensor.dtype = {DLS_COMPLEX, 64, 1};
  EXPECT_TRUE(fails(DLS_VALUE_ERROR, "aligned to 8 bytes", make));
  tensor.dtype = {DLS_INT, 4, 1};
  EXPECT_TRUE(fails(DLS_VALUE_ERROR, "share bytes", make));
}

TEST(Mdspan, TypeNamesTheElementIndexRankAndLayout) {
  TensorLayout tensor = tensor_of(middle, {2, 3}, {3, 1});
  tensor.dtype = {DLS_UINT, 8, 1};
  EXPECT_EQ(MdspanBytes(tensor, stride, int64).cpp_type(),
            "cuda::std::mdspan<cuda::std::uint8_t, cuda::std::dextents<cuda::std::int64_t, 2>, "
            "cuda::std::layout_stride>");
  tensor.dtype = {DLS_FLOAT, 16, 1};
  tensor.readonly = true;
  EXPECT_EQ(MdspanBytes(tensor, relaxed, int32).cpp_type(),
            "cuda::std::mdspan<const __half, cuda::std::dextents<cuda::std::int32_t, 2>, "
            "cuda::layout_stride_relaxed>");
  tensor.dtype = {DLS_FLOAT8_E3M4, 8, 1};
  EXPECT_TRUE(fails(DLS_TYPE_ERROR, "no type for float8_e3m4",
                    [&] { return MdspanBytes(tensor, right, int64).cpp_type(); }));
}

TEST(Mdspan, LayoutsParseByName) {
  EXPECT_EQ(parse_mdspan_layout("left"), left);
  EXPECT_EQ(parse_mdspan_layout("relaxed"), relaxed);
  EXPECT_EQ(parse_mdspan_layout("C"), std::nullopt);
}

}  // namespace
}  // namespace dlspan
