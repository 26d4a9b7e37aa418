// CCCL's mdspans as parameters. Each `gather` writes the elements that it sees in row-major order.
#include <cuda/mdspan>
#include <dlspan/dlspan.hpp>
#include <dlspan/mdspan.hpp>

namespace {

namespace md = cuda::std;
using dlspan::Span;

template <class Layout, class Index = std::int64_t, class T = const float>
using Matrix = md::mdspan<T, md::dextents<Index, 2>, Layout>;
using Output = Matrix<md::layout_right, int, float>;

template <class Mdspan>
void gather(Mdspan x, Output y) {
  for (int i = 0; i < y.extent(0); ++i) {
    for (int j = 0; j < y.extent(1); ++j) y(i, j) = x(i, j);
  }
}

void gather_span(Span<const float> x, Output y) {
  gather(dlspan::to_mdspan<Matrix<cuda::layout_stride_relaxed>>(x), y);
}

void gather_span_as_rows(Span<const float, 2> x, Output y) {
  gather(dlspan::to_mdspan<Matrix<md::layout_right>>(x), y);
}

void count_up(Matrix<md::layout_left, int, float> y) {
  for (std::size_t i = 0; i < y.size(); ++i) y.data_handle()[i] = static_cast<float>(i);
}

template <class Layout>
float only(md::mdspan<const float, md::extents<int>, Layout> x) {
  return x();
}

float total(std::optional<md::mdspan<const float, md::dextents<int, 1>>> x) {
  float sum = 0;
  for (int i = 0; x && i < x->extent(0); ++i) sum += (*x)(i);
  return sum;
}

template <class Mdspan>
std::int64_t rows(Mdspan x) {
  return x.extent(0);
}

using Fixed = md::mdspan<const float, md::extents<int, md::dynamic_extent, 3>>;
using Aligned = md::mdspan<const float, md::dextents<int, 2>, md::layout_right,
                           md::aligned_accessor<const float, 64>>;
using Relaxed = cuda::layout_stride_relaxed;

}  // namespace

#define GATHER(name, ...) DLSPAN_EXPORT_AS(name, "x[m, n] -> y[m, n]", __VA_ARGS__)
GATHER("right", gather<Matrix<md::layout_right>>);
GATHER("left", gather<Matrix<md::layout_left>>);
GATHER("stride", gather<Matrix<md::layout_stride>>);
GATHER("relaxed", gather<Matrix<Relaxed>>);
GATHER("relaxed32", gather<Matrix<Relaxed, int>>);
GATHER("tiny", gather<Matrix<md::layout_stride, std::int8_t>>);
GATHER("fixed", gather<Fixed>);
GATHER("aligned", gather<Aligned>);
GATHER("span", gather_span);
GATHER("span_as_rows", gather_span_as_rows);
DLSPAN_EXPORT(count_up, "-> y[2, 3]");
DLSPAN_EXPORT_AS("only_right", "x[]", only<md::layout_right>);
DLSPAN_EXPORT_AS("only_stride", "x[]", only<md::layout_stride>);
DLSPAN_EXPORT_AS("only_relaxed", "x[]", only<Relaxed>);
DLSPAN_EXPORT(total, "x[n] = None");
DLSPAN_EXPORT_AS("wrapped", "x[m, n]", rows<dlspan::OnDevice<Matrix<md::layout_stride>>>);
DLSPAN_EXPORT_AS("device_mdspan", "x[m, n]",
                 rows<cuda::device_mdspan<const float, md::dextents<int, 2>>>);
