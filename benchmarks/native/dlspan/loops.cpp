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

}  // namespace

DLSPAN_EXPORT(span_1d, "a[n], b[n], out[n]");
DLSPAN_EXPORT(pointer_1d, "a[n], b[n], out[n]");
DLSPAN_EXPORT(span_2d, "a[m, n], b[m, n], out[m, n]");
DLSPAN_EXPORT(pointer_2d, "a[m, n], b[m, n], out[m, n]");
