// Kernels that show each part of the signature language. Most leave their outputs unset.
#include <cstdint>
#include <cstring>
#include <dlspan/dlspan.hpp>
#include <optional>
#include <string>
#include <vector>

struct Celsius {
  float degrees;
};

template <>
struct dlspan::Element<Celsius> {
  static constexpr DType dtype{DLS_FLOAT, 32, 1};
};

namespace {

using dlspan::DType;
using dlspan::List;
using dlspan::Span;
using std::int64_t;
using std::optional;
using In = Span<const float>;
using Out = Span<float>;

void one(In /*x*/, Out /*y*/) {}
void two(In /*x*/, In /*w*/, Out /*y*/) {}
void sized(In /*x*/, int64_t /*k*/, Out /*y*/) {}

DLSPAN_EXPORT_AS("fixed", "p[n, 3] -> y[]", one);
DLSPAN_EXPORT_AS("square", "a[n, n] -> y[n]", one);
DLSPAN_EXPORT_AS("batched", "x[..., d], w[..., 1] -> y[..., d]", two);
DLSPAN_EXPORT_AS("outer", "x[...a], w[...b] -> y[...b, 2]", two);
DLSPAN_EXPORT_AS("trailing", "x[n, ..., d] -> y[d, ..., n]", one);
DLSPAN_EXPORT_AS("valid", "x[n], w[k] -> y[n - k + 1]", two);
DLSPAN_EXPORT_AS("chained", "x[a + b], w[2 * b + 1] -> y[a, b]", two);
DLSPAN_EXPORT_AS("checked", "x[n], w[cdiv(n, 4)] -> y[min(n, 5), max(n, 5)]", two);
DLSPAN_EXPORT_AS("groups", "x[n], k -> y[n / k]", sized);
DLSPAN_EXPORT_AS("repeat", "x[n], k -> y[n * k, k]", sized);
DLSPAN_EXPORT_AS("unmerge", "x[k * d], k -> y[d]", sized);
DLSPAN_EXPORT_AS("exactly", "x[k], k -> y[k]", sized);
DLSPAN_EXPORT_AS("zeros", "shape -> y[...shape]", [](List<int> /*shape*/, Out y) {
  for (int64_t i = 0; i < y.size(); ++i) y.flat(i) = 0;
});

void shift(In x, optional<Span<const float, 1>> bias, optional<float> scale, Out y) {
  dlspan::for_each_row(
      [&](auto from, auto to) {
        for (int64_t i = 0; i < from.size(); ++i)
          to[i] = from[i] * scale.value_or(1) + (bias ? (*bias)[i] : 0);
      },
      x, y);
}
DLSPAN_EXPORT(shift, "x[..., d], bias[d] = None, *, scale = None -> y[..., d] aliases x");

void with_extra(In x, Out y, optional<Span<float, 0>> total) {
  if (total) (*total)() = 0;
  for (int64_t i = 0; i < x.size(); ++i) {
    y.flat(i) = x.flat(i);
    if (total) (*total)() += x.flat(i);
  }
}
DLSPAN_EXPORT(with_extra, "x[...] -> y[...], total[]?");

template <class A, class B>
std::string name_pair(Span<const A, 1> /*a*/, Span<const A, 1> /*twin*/, Span<const B, 1> /*b*/) {
  return dlspan::concat(int{dlspan::dtype_of<A>.bits}, "/", int{dlspan::dtype_of<B>.bits});
}
DLSPAN_EXPORT_AS("pair", "a[n], twin[n], b[n]", name_pair<float, std::int32_t>,
                 name_pair<float, int64_t>);
DLSPAN_EXPORT_AS("pair", "a[n],twin[n],b[n]", name_pair<double, std::int32_t>);

template <class T>
int width(Span<const T> /*x*/) {
  return dlspan::dtype_of<T>.bits;
}
DLSPAN_EXPORT_AS("width", "x[...]", width<float>, width<double>, width<void>);

template <class T>
void fill(Span<T> x, T value) {
  for (int64_t i = 0; i < x.size(); ++i) x.flat(i) = value;
}
DLSPAN_EXPORT_AS("fill", "x[...], value", fill<float>, fill<std::int8_t>, fill<bool>,
                 fill<dlspan::bfloat16>);

void clone(Span<const void, 1, dlspan::Contiguous> x, Span<void, 1, dlspan::Contiguous> y) {
  std::memcpy(y.data_handle(), x.data_handle(), x.size() * dlspan::itemsize(x.dtype()));
}
DLSPAN_EXPORT(clone, "x[n] -> y[n]");

DLSPAN_EXPORT_AS("blank", "n, dtype = 'int16' -> y[n]",
                 [](int64_t /*n*/, DType /*dtype*/, Span<void, 1> /*y*/) {});
DLSPAN_EXPORT_AS("same_dtype", "a[_], b[_]: a",
                 [](Span<const void, 1> /*a*/, Span<const void, 1> /*b*/) {});
DLSPAN_EXPORT_AS("first_double", "x[_]", [](Span<const void, 1> x) { return x.as<double>()[0]; });
DLSPAN_EXPORT_AS("warmest", "t[2]",
                 [](Span<const Celsius, 1> t) { return std::max(t[0].degrees, t[1].degrees); });
DLSPAN_EXPORT_AS("fp4_sum", "x[1]", [](Span<const dlspan::float4_e2m1fn_x2, 1> x) {
  return float(x[0][0]) + 10 * float(x[0][1]);
});

void scale_all(List<In> xs, Span<const float, 1> factors, const std::vector<Out>& ys) {
  for (int64_t t = 0; t < xs.size(); ++t) {
    for (int64_t i = 0; i < xs[t].size(); ++i) ys[t].flat(i) = factors[t] * xs[t].flat(i);
  }
}
DLSPAN_EXPORT(scale_all, "xs[t][...], factors[t] -> ys[t][...] aliases xs");

DLSPAN_EXPORT_AS("rows_of", "xs[_][n, d], w[d], extra[_][2 * n] = None",
                 [](List<Span<const float, 2>> xs, In /*w*/, optional<List<In>> extra) {
                   int64_t rows = extra ? 1000 * extra->size() : 0;
                   for (const auto x : xs) rows += x.extent(0);
                   return rows;
                 });

}  // namespace
