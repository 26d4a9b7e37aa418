// Each way for a kernel to give a copy of a matrix, in each layout.
#include <cstdint>
#include <dlspan/dlspan.hpp>
#include <vector>

namespace {

using dlspan::Context;
using dlspan::List;
using In = dlspan::Span<const float, 2>;

template <class Layout>
using Out = dlspan::Span<float, 2, Layout>;

template <class Layout>
void declared(In x, Out<Layout> y) {
  for (std::int64_t i = 0; i < x.size(); ++i) y.flat(i) = x.flat(i);
}

template <class Layout>
dlspan::Tensor<float, 2, Layout> returned(Context& ctx, In x) {
  auto y = ctx.empty<float, Layout>(x.extent(0), x.extent(1));
  declared<Layout>(x, y);
  return y;
}

template <class Layout>
void declared_list(List<In> xs, List<Out<Layout>> ys) {
  for (std::int64_t t = 0; t < xs.size(); ++t) declared<Layout>(xs[t], ys[t]);
}

template <class Layout>
auto returned_list(Context& ctx, List<In> xs) {
  std::vector<dlspan::Tensor<float, 2, Layout>> ys;
  for (const In x : xs) ys.push_back(returned<Layout>(ctx, x));
  return ys;
}

#define EXPORT_ALL(name, ...)                                                      \
  DLSPAN_EXPORT_AS("declared_" name, "x[m, n] -> y[m, n]", declared<__VA_ARGS__>); \
  DLSPAN_EXPORT_AS("returned_" name, "x[m, n]", returned<__VA_ARGS__>);            \
  DLSPAN_EXPORT_AS("declared_list_" name, "xs[t][m, n] -> ys[t][m, n]",            \
                   declared_list<__VA_ARGS__>);                                    \
  DLSPAN_EXPORT_AS("returned_list_" name, "xs[t][m, n]", returned_list<__VA_ARGS__>)

EXPORT_ALL("row_major", dlspan::Contiguous);
EXPORT_ALL("column_major", dlspan::ColumnMajor);
EXPORT_ALL("padded", dlspan::Aligned<64>);
EXPORT_ALL("overaligned", dlspan::Aligned<256>);

}  // namespace
