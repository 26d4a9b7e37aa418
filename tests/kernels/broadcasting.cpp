// Kernels whose inputs broadcast, and whose outputs take an input's order in memory.
#include <complex>
#include <cstdint>
#include <cstring>
#include <dlspan/dlspan.hpp>
#include <optional>
#include <utility>

namespace {

using dlspan::List;
using dlspan::Span;
using std::int64_t;
using In = Span<const double>;
using Out = Span<double>;

int64_t calls = 0;
DLSPAN_EXPORT_AS("take_call_count", "", [] { return std::exchange(calls, 0); });

template <class T>
void mul(Span<const T> a, Span<const T> b, Span<T> c) {
  ++calls;
  for (int64_t i = 0; i < c.size(); ++i) c.flat(i) = T(a.flat(i) * b.flat(i));
}

void mul_backward(In grad_c, In a, In b, Out grad_a, Out grad_b) {
  mul(grad_c, b, grad_a);
  mul(grad_c, a, grad_b);
}

DLSPAN_EXPORT_AS("mul", "a[#...], b[#...] -> c[...] like a aliases a", mul<std::int8_t>, mul<float>,
                 mul<double>, dlspan::backward("mul_backward"), dlspan::vectorized);
DLSPAN_EXPORT(mul_backward, "grad_c[...], a[#...], b[#...] -> grad_a[...], grad_b[...]");

// Its backward has no '#', and its group is not where NumPy's rules would look for one.
DLSPAN_EXPORT_AS("inner", "a[n, #...], b[#n, #...] -> c[n, ...]", mul<double>,
                 dlspan::backward("inner_backward"));
DLSPAN_EXPORT_AS("inner_backward", "grad_c[...], a[...], b[...] -> grad_a[...], grad_b[...]",
                 mul_backward);

DLSPAN_EXPORT_AS("rope", "x[b, t, d], cos[#b, t, d] -> y[b, t, d] like x",
                 [](In x, Span<const double, 3, dlspan::UnitStride> cos, Out y) {
                   mul(x, In(cos), y);
                 });
DLSPAN_EXPORT_AS("rows", "a[..., #m, n], b[#..., m, n] -> c[..., m, n]", mul<double>,
                 dlspan::vectorized);

DLSPAN_EXPORT_AS("each", "xs[t][#...], ws[t][#...] -> ys[t][...] like xs",
                 [](List<In> xs, List<In> ws, List<Out> ys) {
                   for (int64_t i = 0; i < xs.size(); ++i) mul(xs[i], ws[i], ys[i]);
                 });

void where(Span<const bool> mask, Span<const void> a, Span<const void> b, Span<void> c) {
  const int64_t bytes = c.dtype().bits / 8;
  for (int64_t i = 0; i < c.extent(0); ++i) {
    const Span<const void> from = mask(i) ? a : b;
    std::memcpy(static_cast<char*>(c.data_handle()) + i * c.stride(0) * bytes,
                static_cast<const char*>(from.data_handle()) + i * from.stride(0) * bytes, bytes);
  }
}
DLSPAN_EXPORT(where, "mask[#n], a[#n], b[#n]: a -> c[n]", dlspan::pure);

DLSPAN_EXPORT_AS("on_device", "a[#...] -> c[...]",
                 [](dlspan::DeviceSpan<const float>, dlspan::DeviceSpan<float>) {});

}  // namespace
