// Kernels that between them use the whole signature language, to be made PyTorch operators.
#include <algorithm>
#include <cmath>
#include <dlspan/dlspan.hpp>
#include <tuple>
#include <vector>

using dlspan::ColumnMajor;
using dlspan::Context;
using dlspan::List;
using dlspan::Span;
using dlspan::Tensor;
using std::int64_t;
using std::optional;

namespace {

using In = Span<const double>;
using Out = Span<double>;

void square(In x, Out y) {
  for (int64_t i = 0; i < x.size(); ++i) y.flat(i) = x.flat(i) * x.flat(i);
}
DLSPAN_EXPORT(square, "x[...] -> y[...]");

template <class Layout>
void square_backward(In x, Span<const double, 2, Layout> grad_y, Out grad_x) {
  for (int64_t i = 0; i < x.size(); ++i) grad_x.flat(i) = 2 * x.flat(i) * grad_y.flat(i);
}
constexpr const char* square_gradient = "x[m, n], grad_y[m, n] -> grad_x[m, n]";
DLSPAN_EXPORT_AS("square_rows", square_gradient, square_backward<dlspan::Contiguous>);
DLSPAN_EXPORT_AS("square_columns", square_gradient, square_backward<ColumnMajor>);
DLSPAN_EXPORT_AS("square_aligned", square_gradient, square_backward<dlspan::Aligned<32>>);

void affine(In x, double scale, optional<In> bias, Out y, optional<Out> total) {
  double sum = 0;
  for (int64_t i = 0; i < x.size(); ++i) sum += y(i) = scale * x(i) + (bias ? (*bias)(i) : 0);
  if (total) (*total)() = sum;
}
DLSPAN_EXPORT(affine, "x[n], scale = 2, *, bias[n] = None -> y[n], total[]?");

void affine_backward(In grad_y, optional<In> grad_total, double scale, Out grad_x,
                     optional<Out> grad_bias) {
  for (int64_t i = 0; i < grad_y.size(); ++i) {
    const double grad = grad_y(i) + (grad_total ? (*grad_total)() : 0);
    grad_x(i) = scale * grad;
    if (grad_bias) (*grad_bias)(i) = grad;
  }
}
DLSPAN_EXPORT(affine_backward, "grad_y[n], grad_total[], scale -> grad_x[n], grad_bias[n]?");

void affine_partial(In grad_y, double scale, Out grad_x) {
  affine_backward(grad_y, {}, scale, grad_x, {});
}
DLSPAN_EXPORT(affine_partial, "grad_y[n], scale -> grad_x[n]");

void exps(List<In> xs, List<Out> ys) {
  for (int64_t t = 0; t < xs.size(); ++t) {
    for (int64_t i = 0; i < xs[t].size(); ++i) ys[t].flat(i) = std::exp(xs[t].flat(i));
  }
}
DLSPAN_EXPORT(exps, "xs[t][...] -> ys[t][...]");

void exps_backward(List<In> ys, List<In> grad_ys, List<Out> grad_xs) {
  for (int64_t t = 0; t < ys.size(); ++t) {
    for (int64_t i = 0; i < ys[t].size(); ++i)
      grad_xs[t].flat(i) = ys[t].flat(i) * grad_ys[t].flat(i);
  }
}
DLSPAN_EXPORT(exps_backward, "ys[t][...], grad_ys[t][...] -> grad_xs[t][...]");

void accumulate(Out sum, In x, optional<Out> before) {
  for (int64_t i = 0; i < x.size(); ++i) {
    if (before) before->flat(i) = sum.flat(i);
    sum.flat(i) += x.flat(i);
  }
}
DLSPAN_EXPORT(accumulate, "sum[...], x[...] -> before[...]?");

void descend(List<Out> params, List<In> grads, double rate, optional<Out> steps) {
  for (int64_t t = 0; t < params.size(); ++t) {
    for (int64_t i = 0; i < params[t].size(); ++i) params[t].flat(i) -= rate * grads[t].flat(i);
  }
  if (steps) (*steps)() += 1;
}
DLSPAN_EXPORT(descend, "params[t][...], grads[t][...], *, rate = 0.5, steps[] = None");

template <class T>
void arange(int64_t n, dlspan::DType /*dtype*/, Span<T, 1> y) {
  for (int64_t i = 0; i < n; ++i) y(i) = T(i);
}
DLSPAN_EXPORT_AS("arange", "n, dtype = 'int32' -> y[n]", arange<std::int32_t>, arange<float>);

template <class T>
void full(List<int64_t> /*shape*/, T value, Span<const T, 0> scale, Span<T> y) {
  for (int64_t i = 0; i < y.size(); ++i) y.flat(i) = value * scale();
}
DLSPAN_EXPORT_AS("full", "shape, value, scale[] -> y[...shape]", full<int64_t>, full<double>);

std::tuple<> clamp(Out x, std::string_view side, double limit, std::string_view unit, bool on,
                   List<int64_t> skip) {
  if (unit != "µ, \"m\"") limit *= 10;
  for (int64_t i = 0; on && i < x.size(); ++i) {
    bool skipped = false;
    for (const int64_t index : skip) skipped |= index == i;
    if (!skipped) x(i) = side == "high" ? std::min(x(i), limit) : std::max(x(i), limit);
  }
  return {};
}
DLSPAN_EXPORT(clamp,
              R"(x[n], side = 'high', limit = inf, unit = 'µ, "m"', on = True, skip = (0,))");

Tensor<double, 1> positives(Context& ctx, In x) {
  int64_t count = 0;
  for (int64_t i = 0; i < x.size(); ++i) count += x(i) > 0 ? 1 : 0;
  auto kept = ctx.empty<double>(count);
  for (int64_t i = 0, next = 0; i < x.size(); ++i) {
    if (x(i) > 0) kept(next++) = x(i);
  }
  return kept;
}
DLSPAN_EXPORT(positives, "x[n] -> kept");

void positives_backward(In x, In grad_kept, Out grad_x) {
  for (int64_t i = 0, next = 0; i < x.size(); ++i) grad_x(i) = x(i) > 0 ? grad_kept(next++) : 0;
}
DLSPAN_EXPORT(positives_backward, "x[n], grad_kept[_] -> grad_x[n]");

std::tuple<int64_t, double, bool> summary(In x) {
  int64_t balance = 0;
  double sum = 0;
  for (int64_t i = 0; i < x.size(); ++i) {
    balance += x(i) > 0 ? 1 : -1;
    sum += x(i);
  }
  return {balance, sum, sum > 0};
}
DLSPAN_EXPORT(summary, "x[n] -> balance, sum, positive");

// What cannot be an operator. None of these runs.
DLSPAN_EXPORT_AS("idle", "x[n]", [](In) {});
DLSPAN_EXPORT_AS("plan", "x[n]", [](In) { return std::vector<int64_t>(); });
DLSPAN_EXPORT_AS("any_rank", "x[...]", [](In) { return Tensor<double>(); });
DLSPAN_EXPORT_AS("maybe", "x[n]", [](In) { return optional<Tensor<double, 1>>(); });
DLSPAN_EXPORT_AS("write_and_count", "x[n]", [](Out) { return 0; });
DLSPAN_EXPORT_AS("optional_list", "xs[t][_] = None -> y[]", [](optional<List<In>>, Out) {});
DLSPAN_EXPORT_AS("no_default", "x[n], cap = inf", [](Out, optional<double>) {});

// What cannot be the backward of square or of affine.
constexpr auto unary = [](In, Out) {};
DLSPAN_EXPORT_AS("unknown_input", "dy[n] -> grad_x[n]", unary);
DLSPAN_EXPORT_AS("unknown_output", "grad_y[n] -> dx[n]", unary);
DLSPAN_EXPORT_AS("no_seed", "x[n] -> grad_x[n]", unary);
DLSPAN_EXPORT_AS("writes", "grad_y[n], grad_x[n]", unary);
DLSPAN_EXPORT_AS("needs_total", "grad_total[] -> grad_x[1]", unary);
DLSPAN_EXPORT_AS("no_output", "grad_y[n]", [](In) {});
DLSPAN_EXPORT_AS("wrong_kind", "grad_y[n], x -> grad_x[n]", [](In, double, Out) {});
DLSPAN_EXPORT_AS("list_output", "grad_y[n] -> grad_x[1][n]", [](In, List<Out>) {});

}  // namespace
