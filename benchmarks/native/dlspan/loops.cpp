#include <cstdint>
#include <dlspan/dlspan.hpp>

#include "../arithmetic.h"

namespace {

template <int Rank>
using In = dlspan::Span<const float, Rank, dlspan::Contiguous>;
template <int Rank>
using Out = dlspan::Span<float, Rank, dlspan::Contiguous>;

void span_1d(In<1> a, In<1> b, Out<1> out) {
  for (std::int64_t i = 0; i < out.extent(0); ++i) out(i) = a(i) + b(i);
}

void pointer_1d(In<1> a, In<1> b, Out<1> out) {
  add_floats(a.data_handle(), b.data_handle(), out.data_handle(), out.extent(0));
}

void span_2d(In<2> a, In<2> b, Out<2> out) {
  for (std::int64_t i = 0; i < out.extent(0); ++i) {
    for (std::int64_t j = 0; j < out.extent(1); ++j) out(i, j) = a(i, j) + b(i, j);
  }
}

void pointer_2d(In<2> a, In<2> b, Out<2> out) {
  const std::int64_t m = out.extent(0), n = out.extent(1);
  for (std::int64_t i = 0; i < m; ++i) {
    add_floats(a.data_handle() + i * n, b.data_handle() + i * n, out.data_handle() + i * n, n);
  }
}

using dlspan::Span;

void add(Span<const float> a, Span<const float> b, Span<float> out) {
  dlspan::for_each([](float x, float y, float& z) { z = x + y; }, a, b, out);
}

template <int Rank>
void add_flat(Span<const float, Rank> a, Span<const float, Rank> b, Span<float, Rank> out) {
  for (std::int64_t i = 0; i < out.size(); ++i) out.flat(i) = a.flat(i) + b.flat(i);
}

void fused(Span<const float> a, Span<const float> b, Span<const float> c, Span<float> out) {
  dlspan::for_each([](float x, float y, float z, float& w) { w = x * y + z; }, a, b, c, out);
}

template <class From, class To>
void cast(Span<const From> x, Span<To> out) {
  dlspan::cast(x, out);
}

}  // namespace

DLSPAN_EXPORT(span_1d, "a[n], b[n], out[n]");
DLSPAN_EXPORT(pointer_1d, "a[n], b[n], out[n]");
DLSPAN_EXPORT(span_2d, "a[m, n], b[m, n], out[m, n]");
DLSPAN_EXPORT(pointer_2d, "a[m, n], b[m, n], out[m, n]");
DLSPAN_EXPORT(add, "a[#...], b[#...], out[...]");
DLSPAN_EXPORT_AS("flat_3d", "a[l, m, n], b[l, m, n], out[l, m, n]", add_flat<3>);
DLSPAN_EXPORT_AS("flat_any", "a[...], b[...], out[...]", add_flat<dlspan::any_rank>);
DLSPAN_EXPORT(fused, "a[...], b[...], c[...] -> out[...]");
DLSPAN_EXPORT_AS("cast", "x[...], out[...]", cast<float, dlspan::half>, cast<dlspan::half, float>,
                 cast<float, dlspan::bfloat16>, cast<dlspan::bfloat16, float>);
