// Kernels whose exports say what frameworks may assume, beside some whose exports do not.
#include <atomic>
#include <cmath>
#include <dlspan/dlspan.hpp>

using dlspan::bfloat16;
using dlspan::List;
using dlspan::Span;
using std::int64_t;
using std::optional;

namespace {

using In = Span<const double>;
using Out = Span<double>;

std::atomic<int> calls;
DLSPAN_EXPORT_AS("take_call_count", "", [] { return calls.exchange(0); });

template <class T>
void cube(Span<const T> x, double gain, Span<T> y) {
  ++calls;
  for (int64_t i = 0; i < x.size(); ++i) y.flat(i) = T(gain * std::pow(double(x.flat(i)), 3));
}
constexpr const char* unary = "x[...], gain = 1.0 -> y[...]";
DLSPAN_EXPORT_AS("cube", unary, cube<float>, cube<double>, dlspan::backward("cube_backward"));
DLSPAN_EXPORT_AS("pure_cube", unary, cube<float>, cube<double>, dlspan::pure);
DLSPAN_EXPORT_AS("plain_cube", unary, cube<float>, cube<double>, cube<bfloat16>);

template <class T>
void cube_backward(Span<const T> grad_y, Span<const T> x, double gain, Span<T> grad_x) {
  for (int64_t i = 0; i < x.size(); ++i) {
    grad_x.flat(i) = T(3 * gain * x.flat(i) * x.flat(i) * grad_y.flat(i));
  }
}
constexpr const char* unary_backward = "grad_y[...], x[...], gain -> grad_x[...]";
DLSPAN_EXPORT_AS("cube_backward", unary_backward, cube_backward<float>, cube_backward<double>,
                 dlspan::backward("cube_second"));
DLSPAN_EXPORT_AS("plain_cube_backward", unary_backward, cube_backward<float>,
                 cube_backward<double>);

template <class T>
void cube_second(Span<const T> seed, Span<const T> grad_y, Span<const T> x, double gain,
                 Span<T> of_grad_y, Span<T> of_x) {
  for (int64_t i = 0; i < x.size(); ++i) {
    of_grad_y.flat(i) = T(3 * gain * x.flat(i) * x.flat(i) * seed.flat(i));
    of_x.flat(i) = T(6 * gain * x.flat(i) * grad_y.flat(i) * seed.flat(i));
  }
}
DLSPAN_EXPORT_AS("cube_second",
                 "grad_grad_x[...], grad_y[...], x[...], gain -> grad_grad_y[...], grad_x[...]",
                 cube_second<float>, cube_second<double>);

template <class T>
using Rows = Span<const T, DLS_ANY_RANK, dlspan::Contiguous>;

template <class T>
void scale(Rows<T> x, Span<const T, 1> w, Span<T> y) {
  ++calls;
  for (int64_t i = 0; i < x.size(); ++i) y.flat(i) = T(double(x.flat(i)) * double(w(i % w.size())));
}
DLSPAN_EXPORT_AS("scale", "x[..., d], w[d] -> y[..., d]", scale<float>, scale<double>,
                 scale<bfloat16>, dlspan::backward("scale_backward"), dlspan::vectorized,
                 dlspan::autocast("lower"));
DLSPAN_EXPORT_AS("plain_scale", "x[..., d], w[d] -> y[..., d]", scale<double>);

template <class T>
void scale_backward(Rows<T> grad_y, Rows<T> x, Span<const T, 1> w, Span<T> grad_x,
                    Span<T, 1> grad_w) {
  scale(grad_y, w, grad_x);
  for (int64_t j = 0; j < w.size(); ++j) {
    double sum = 0;
    for (int64_t i = j; i < x.size(); i += w.size()) sum += double(x.flat(i)) * grad_y.flat(i);
    grad_w(j) = T(sum);
  }
}
DLSPAN_EXPORT_AS("scale_backward", "grad_y[..., d], x[..., d], w[d] -> grad_x[..., d], grad_w[d]",
                 scale_backward<float>, scale_backward<double>, scale_backward<bfloat16>);

// Its backward takes a result, but not that result's gradient.
void sine(In x, Out y, Out slope, optional<Out> sum) {
  if (sum) (*sum)() = 0;
  for (int64_t i = 0; i < x.size(); ++i) {
    y.flat(i) = std::sin(x.flat(i));
    slope.flat(i) = std::cos(x.flat(i));
    if (sum) (*sum)() += y.flat(i);
  }
}
DLSPAN_EXPORT(sine, "x[...] -> y[...], slope[...], sum[]?", dlspan::backward("sine_backward"));

void sine_backward(In grad_y, optional<In> grad_sum, In slope, Out grad_x) {
  for (int64_t i = 0; i < slope.size(); ++i) {
    grad_x.flat(i) = slope.flat(i) * (grad_y.flat(i) + (grad_sum ? (*grad_sum)() : 0));
  }
}
DLSPAN_EXPORT(sine_backward, "grad_y[...], grad_sum[], slope[...] -> grad_x[...]");

void twice(List<In> xs, List<Out> ys) {
  for (int64_t t = 0; t < xs.size(); ++t) {
    for (int64_t i = 0; i < xs[t].size(); ++i) ys[t].flat(i) = 2 * xs[t].flat(i);
  }
}
DLSPAN_EXPORT(twice, "xs[t][...] -> ys[t][...]", dlspan::backward("twice_backward"));
DLSPAN_EXPORT_AS("twice_backward", "grad_ys[t][...] -> grad_xs[t][...]", twice);

void add_to(Out total, In x) {
  ++calls;
  for (int64_t i = 0; i < x.size(); ++i) total.flat(i) += x.flat(i);
}
DLSPAN_EXPORT(add_to, "total[...], x[...]", dlspan::pure);

template <class T>
void top_bits(In /*x*/, std::uint64_t seed, dlspan::DType /*dtype*/, Span<T, 0> y) {
  y() = T(seed >> 60);
}
DLSPAN_EXPORT_AS("top_bits", "x[...], seed, dtype = 'int32' -> y[]", top_bits<std::int32_t>,
                 top_bits<float>, dlspan::pure);

DLSPAN_EXPORT_AS("any_rank", "x[...]", dlspan::pure,
                 [](In /*x*/) { return dlspan::Tensor<double>(); });
DLSPAN_EXPORT_AS("count", "x[...] -> n[]", [](In x, Span<int64_t, 0> n) { n() = x.size(); });
DLSPAN_EXPORT_AS("tick", "x[...]", [](In /*x*/) { ++calls; });

}  // namespace
