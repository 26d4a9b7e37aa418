// Reads the bytes of an as_mdspan() as the real cuda::std::mdspan of each layout, rank and index
// type.
#include <array>
#include <cstring>
#include <cuda/mdspan>
#include <dlspan/dlspan.hpp>
#include <utility>

namespace {

namespace md = cuda::std;
using Bytes = dlspan::Span<const std::uint8_t, 1, dlspan::Contiguous>;
using Values = dlspan::Span<float>;

template <class Layout, class Index, std::size_t Rank>
void gather_as(Bytes bytes, Values out) {
  using Mapping = typename Layout::template mapping<md::dextents<Index, Rank>>;
  md::mdspan<const float, md::dextents<Index, Rank>, Layout> x(nullptr, Mapping());
  if (bytes.size() != sizeof x)
    dlspan::fail(DLS_VALUE_ERROR, "the mdspan has ", sizeof x, " bytes");
  std::memcpy(static_cast<void*>(&x), bytes.data_handle(), sizeof x);
  for (int axis = 0; axis < out.rank(); ++axis) {
    if (x.extents().extent(axis) != out.extent(axis)) dlspan::fail(DLS_VALUE_ERROR, "wrong extent");
  }
  for (std::int64_t i = 0; i < out.size(); ++i) {
    md::array<Index, Rank> index{};
    std::int64_t rest = i;
    for (int axis = out.rank() - 1; axis >= 0; --axis) {
      index[axis] = static_cast<Index>(rest % out.extent(axis));
      rest /= out.extent(axis);
    }
    out.flat(i) = x[index];
  }
}

template <class Layout, class Index>
void gather(Bytes bytes, Values out) {
  [&]<std::size_t... Rank>(std::index_sequence<Rank...>) {
    std::array{gather_as<Layout, Index, Rank>...}.at(out.rank())(bytes, out);
  }(std::make_index_sequence<6>());
}

}  // namespace

#define GATHER(name, Layout)                                                           \
  DLSPAN_EXPORT_AS(name "_int32", "bytes[_], out[...]", gather<Layout, std::int32_t>); \
  DLSPAN_EXPORT_AS(name "_int64", "bytes[_], out[...]", gather<Layout, std::int64_t>)
GATHER("right", md::layout_right);
GATHER("left", md::layout_left);
GATHER("stride", md::layout_stride);
GATHER("relaxed", cuda::layout_stride_relaxed);
