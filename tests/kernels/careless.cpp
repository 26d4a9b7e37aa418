// Kernels with the faults that a debug build finds.
#include <dlspan/dlspan.hpp>
#include <string_view>

namespace {

using dlspan::Context;
using dlspan::Span;

double reach(Span<const float> x, std::string_view how, int i, int j) {
  if (how == "index") return x(i, j);
  if (how == "one index") return x(i);
  if (how == "in row") return x.row(i)[j];
  if (how == "flat") return x.flat(i);
  if (how == "extent") return double(x.extent(i));
  return double(x.stride(i));
}

int item(dlspan::List<int> items, int i) { return items[i]; }

void rows(Span<const float> x, Span<const float> y) {
  dlspan::for_each_row([](auto, auto) {}, x, y);
}

void forget(Span<const void>, Span<void>) {}

void forget_some(Span<float> state, dlspan::List<Span<const float>>, dlspan::List<Span<float>>,
                 Span<float, 2, dlspan::Aligned<64>>) {
  state.flat(0) += 1;
}

void first_only(Span<float, 1> state, Span<float, 1> y) { y[0] = state[0] += 1; }

dlspan::Tensor<float, 1> fresh(Context& ctx, int n) { return ctx.empty<float>(n); }

dlspan::DeviceTensor<float> forget_on_device(Context& ctx, dlspan::DeviceSpan<const float> x,
                                             dlspan::DeviceSpan<float>) {
  return ctx.empty_like(x);
}

}  // namespace

DLSPAN_EXPORT(reach, "x[...], how, i, j = 0");
DLSPAN_EXPORT(item, "items, i");
DLSPAN_EXPORT(rows, "x[..., d], y[m, n]");
DLSPAN_EXPORT(forget, "x[...] -> y[...]: x");
DLSPAN_EXPORT(forget_some, "state[n], xs[t][m] -> ys[t][m], padded[n, 3]");
DLSPAN_EXPORT(first_only, "state[n] -> y[n]");
DLSPAN_EXPORT(fresh, "n");
DLSPAN_EXPORT(forget_on_device, "x[...] -> y[...]");
