// Kernels that show each kind of parameter and result.
#include <atomic>
#include <chrono>
#include <complex>
#include <cstdint>
#include <dlspan/dlspan.hpp>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

namespace {

using dlspan::Context;
using dlspan::Span;
using dlspan::Tensor;
using std::int64_t;

void matvec(Span<const float, 2> a, Span<const float, 1> x, float scale, Span<float, 1> y) {
  for (int64_t i = 0; i < a.extent(0); ++i) {
    float sum = 0;
    for (int64_t j = 0; j < a.extent(1); ++j) sum += a(i, j) * x(j);
    y(i) = scale * sum;
  }
}
DLSPAN_EXPORT(matvec, "a[m, n], x[n], scale = 1.0 -> y[m]", "Multiplies a by x.");

void add(Span<const float, 1> a, Span<const float, 1> b, Span<float, 1> out) {
  for (int64_t i = 0; i < a.size(); ++i) out[i] = a[i] + b[i];
}
DLSPAN_EXPORT(add, "a[n], b[n], out[n]", dlspan::keep_gil);

template <class Layout>
void copy_matrix(Span<const float, 2, Layout> x, Span<float, 2, Layout> y) {
  for (int64_t i = 0; i < x.extent(0); ++i) {
    for (int64_t j = 0; j < x.extent(1); ++j) y(i, j) = x(i, j);
  }
}
DLSPAN_EXPORT_AS("strided", "x[m, n] -> y[m, n]", copy_matrix<dlspan::Strided>);
DLSPAN_EXPORT_AS("contiguous", "x[m, n] -> y[m, n]", copy_matrix<dlspan::Contiguous>);
DLSPAN_EXPORT_AS("column_major", "x[m, n] -> y[m, n]", copy_matrix<dlspan::ColumnMajor>);
DLSPAN_EXPORT_AS("unit_stride", "x[m, n] -> y[m, n]", copy_matrix<dlspan::UnitStride>);
DLSPAN_EXPORT_AS("aligned", "x[m, n] -> y[m, n]", copy_matrix<dlspan::Aligned<128>>);

int64_t leading_stride(Span<const float, 2, dlspan::Contiguous> x) { return x.stride(0); }
DLSPAN_EXPORT(leading_stride, "x[_, _]");

void halves(Span<const float, 1> x, Span<double, 1> y) {
  for (int64_t i = 0; i < x.size(); ++i) y[i] = x[i] / 2.0;
}
DLSPAN_EXPORT(halves, "x[n] -> y[n]");

template <class T>
T same(T value) {
  return value;
}
DLSPAN_EXPORT_AS("int8", "value", same<std::int8_t>);
DLSPAN_EXPORT_AS("uint8", "value", same<std::uint8_t>);
DLSPAN_EXPORT_AS("int32", "value", same<std::int32_t>);
DLSPAN_EXPORT_AS("int64", "value", same<int64_t>);
DLSPAN_EXPORT_AS("uint64", "value", same<std::uint64_t>);
DLSPAN_EXPORT_AS("real", "value", same<double>);
DLSPAN_EXPORT_AS("half", "value", same<dlspan::half>);
DLSPAN_EXPORT_AS("flag", "value", same<bool>);
DLSPAN_EXPORT_AS("text", R"(value = 'it\'s')", same<std::string>);
DLSPAN_EXPORT_AS("dtype", "value = 'bfloat16'", same<dlspan::DType>);
DLSPAN_EXPORT_AS("maybe", "value = None", same<std::optional<int>>);
DLSPAN_EXPORT_AS("ints", "value = (1, -2)", same<std::vector<std::int16_t>>);
DLSPAN_EXPORT_AS("c_text", "value", [](const char* value) { return std::string(value); });
DLSPAN_EXPORT_AS("last", "values[3]", [](std::span<const int64_t> values) { return values[2]; });

std::tuple<int, double, bool, std::string> defaults(int a, double b, bool c, std::string_view d) {
  return {a, b, c, std::string(d)};
}
DLSPAN_EXPORT(defaults, "a, b = -2.5e-1, *, c = True, d = \"same\"");

Tensor<std::int32_t, 1> positives(Context& ctx, Span<const float, 1> x) {
  int64_t count = 0;
  for (int64_t i = 0; i < x.size(); ++i) count += x[i] > 0 ? 1 : 0;
  auto out = ctx.empty<std::int32_t>(count);
  for (std::int32_t i = 0, next = 0; i < x.size(); ++i) {
    if (x[i] > 0) out[next++] = i;
  }
  return out;
}
DLSPAN_EXPORT(positives, "x[n]");

auto split_signs(Context& ctx, Span<const float, 1> x, bool both) {
  std::optional<Tensor<std::int32_t, 1>> second;
  if (both) second = positives(ctx, x);
  std::vector<Tensor<std::int32_t, 1>> list;
  list.push_back(positives(ctx, x));
  return std::tuple(positives(ctx, x), std::move(second), std::move(list), x.size());
}
DLSPAN_EXPORT(split_signs, "x[n], both -> first, second, more, count");

double scale_and_sum(Span<const float, 1> x, Span<float, 1> y) {
  double sum = 0;
  for (int64_t i = 0; i < x.size(); ++i) sum += y[i] = 2 * x[i];
  return sum;
}
DLSPAN_EXPORT(scale_and_sum, "x[n] -> y[n]");

DLSPAN_EXPORT_AS("allocate", "rows, columns", [](Context& ctx, int64_t rows, int64_t columns) {
  return ctx.empty<float>(rows, columns);
});
DLSPAN_EXPORT_AS("nothing_owned", "", [] { return Tensor<float, 1>(); });

/// Fails after it has allocated, so that a leak would show.
Tensor<float, 1> throws(Context& ctx, Span<const float, 1> /*x*/, std::string_view kind,
                        Span<float, 1> /*y*/) {
  auto scratch = ctx.empty<float>(8);
  if (kind == "invalid_argument") throw std::invalid_argument("no good");
  if (kind == "out_of_range") throw std::out_of_range("no good");
  if (kind == "bad_alloc") throw std::bad_alloc();
  if (kind == "logic_error") throw std::logic_error("no good");
  if (kind == "bytes") throw std::runtime_error("no good \xff");
  if (kind == "int") throw 7;  // NOLINT(bugprone-std-exception-baseclass)
  if (kind == "type") dlspan::fail(DLS_TYPE_ERROR, "no ", "good");
  DLSPAN_CHECK(kind != "check", "kind is ", kind, ", of length ", kind.size());
  return scratch;
}
DLSPAN_EXPORT(throws, "x[n], kind -> y[n]");

void check_positive(Span<const float, 1> x) { DLSPAN_CHECK(x[0] > 0); }
DLSPAN_EXPORT(check_positive, "x[_]");

/// Whether another call arrives while this one waits, which needs both to be without the GIL.
bool meet(Span<std::int32_t, 1> arrivals, double patience) {
  const std::atomic_ref count(arrivals[0]);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(patience);
  for (++count; count < 2; std::this_thread::yield()) {
    if (std::chrono::steady_clock::now() > deadline) return --count < 0;
  }
  return true;
}
DLSPAN_EXPORT(meet, "arrivals[1], patience");

}  // namespace

namespace outer {

template <class T>
T magnitude(Span<const std::complex<T>, 0> z) {
  return std::abs(z());
}

}  // namespace outer

DLSPAN_EXPORT(outer::magnitude<float>, "z[]");
