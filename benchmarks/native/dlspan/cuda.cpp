#include <dlspan/dlspan.hpp>

#include "../arithmetic.h"
#include "../launch.h"
#include "heads.hpp"

namespace {

using dlspan::Context;
using In = dlspan::DeviceSpan<const float, 1, dlspan::Contiguous>;
using Out = dlspan::DeviceSpan<float, 1, dlspan::Contiguous>;
using Heads = dlspan::DeviceSpan<float, 3, dlspan::UnitStride>;

void add(Context& ctx, In a, In b, Out out) {
  idle_launch(ctx.stream());
  add_floats(a.data_handle(), b.data_handle(), out.data_handle(), out.size());
}

void negate(Context& ctx, In x, Out y) {
  idle_launch(ctx.stream());
  negate_floats(x.data_handle(), y.data_handle(), y.size());
}

void rotate(Context& ctx, Heads q, Heads k, Heads v) {
  idle_launch(ctx.stream());
  rotate_floats(last(q), last(k), last(v));
}

}  // namespace

DLSPAN_EXPORT(add, "a[n], b[n], out[n]");
DLSPAN_EXPORT(negate, "x[n] -> y[n]");
DLSPAN_EXPORT(rotate, "q[t, h, d], k[t, g, d], v[t, g, d]");
