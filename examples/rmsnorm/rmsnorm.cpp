// RMSNorm and its backward, for any batch shape and any strides.
#include <cmath>
#include <dlspan/dlspan.hpp>

using dlspan::bfloat16;
using dlspan::Span;

namespace {

template <class T>
double inverse_rms(Span<const T, 1> row, double eps) {
  double squares = 0;
  for (const double value : row) squares += value * value;
  return 1 / std::sqrt(squares / double(row.size()) + eps);
}

template <class T>
void rmsnorm(Span<const T> x, Span<const T, 1> weight, double eps, Span<T> y) {
  dlspan::for_each_row(
      [&](auto in, auto out) {
        const double scale = inverse_rms(in, eps);
        for (std::int64_t i = 0; i < in.size(); ++i) {
          out(i) = T(double(in(i)) * scale * double(weight(i)));
        }
      },
      x, y);
}

template <class T>
void rmsnorm_backward(dlspan::Context& ctx, Span<const T> grad_y, Span<const T> x,
                      Span<const T, 1> weight, double eps, Span<T> grad_x, Span<T, 1> grad_weight) {
  const std::int64_t d = weight.size();
  // A running sum in bfloat16 would stop growing after a few hundred rows.
  const auto sums = ctx.empty<double>(d);
  for (double& sum : sums) sum = 0;
  dlspan::for_each_row(
      [&](auto in, auto grad_out, auto grad_in) {
        const double scale = inverse_rms(in, eps);
        const auto normed = [&](std::int64_t i) { return double(in(i)) * scale; };
        const auto weighted = [&](std::int64_t i) { return double(grad_out(i)) * weight(i); };
        double mean = 0;
        for (std::int64_t i = 0; i < d; ++i) mean += weighted(i) * normed(i) / double(d);
        for (std::int64_t i = 0; i < d; ++i) {
          grad_in(i) = T(scale * (weighted(i) - normed(i) * mean));
          sums(i) += double(grad_out(i)) * normed(i);
        }
      },
      x, grad_y, grad_x);
  dlspan::cast(sums, grad_weight);
}

}  // namespace

DLSPAN_EXPORT_AS("rmsnorm", "x[..., d], weight[d], eps = 1e-6 -> y[..., d]",
                 "Scales each row to a root mean square of 1, then by the weight.", rmsnorm<float>,
                 rmsnorm<double>, rmsnorm<bfloat16>, dlspan::backward("rmsnorm_backward"),
                 dlspan::autocast("promote"), dlspan::vectorized);

DLSPAN_EXPORT_AS("rmsnorm_backward",
                 "grad_y[..., d], x[..., d], weight[d], eps -> grad_x[..., d], grad_weight[d]",
                 rmsnorm_backward<float>, rmsnorm_backward<double>, rmsnorm_backward<bfloat16>);
