// Kernels over device memory that queue a host function, which the stand-in driver can run.
#include <cuda.h>

#include <dlspan/dlspan.hpp>
#include <functional>
#include <tuple>

namespace {

using dlspan::Context;
using dlspan::DeviceSpan;

void queue(Context& ctx, std::function<void()> work) {
  // It is never freed, since a graph may run it any number of times.
  auto* kept = new std::function<void()>(std::move(work));
  const auto run = [](void* function) { (*static_cast<std::function<void()>*>(function))(); };
  if (cuLaunchHostFunc(ctx.stream(), run, kept) != CUDA_SUCCESS) {
    dlspan::fail(DLS_RUNTIME_ERROR, "the driver refused the work");
  }
}

void add(Context& ctx, DeviceSpan<const float> a, DeviceSpan<const float> b, DeviceSpan<float> y) {
  queue(ctx, [=] {
    for (std::int64_t i = 0; i < y.size(); ++i) y.flat(i) = a.flat(i) + b.flat(i);
  });
}

void twice(Context& ctx, DeviceSpan<const float> x, DeviceSpan<float> y) { add(ctx, x, x, y); }

void twice_then_fail(Context& ctx, DeviceSpan<const float> x, DeviceSpan<float> y) {
  twice(ctx, x, y);
  dlspan::fail(DLS_VALUE_ERROR, "failed after queueing");
}

dlspan::DeviceTensor<float> quadruple(Context& ctx, DeviceSpan<const float> x) {
  const auto scratch = ctx.empty_like(x);
  auto y = ctx.empty_like(x);
  add(ctx, x, x, scratch);
  add(ctx, scratch, scratch, y);
  return y;
}

void fill(Context& ctx, dlspan::Span<const float, 0> value, std::int64_t /*n*/,
          DeviceSpan<float, 1> y) {
  queue(ctx, [y, number = value()] {
    for (std::int64_t i = 0; i < y.size(); ++i) y(i) = number;
  });
}

void padded(std::int64_t /*n*/, DeviceSpan<float, 2, dlspan::Aligned<1024>> /*y*/) {}

void to_host(dlspan::Span<const float, 1> x, dlspan::Span<float, 1> y) {
  for (std::int64_t i = 0; i < y.size(); ++i) y(i) = x(i);
}

/// The call's stream and device, and the device of the driver's current context.
std::tuple<std::uint64_t, int, int> where(Context& ctx, DeviceSpan<const float> /*x*/) {
  CUdevice current = -1;
  cuCtxGetDevice(&current);
  return {reinterpret_cast<std::uint64_t>(ctx.stream()), ctx.device().id, current};
}

}  // namespace

DLSPAN_EXPORT(add, "a[...], b[...] -> y[...]");
DLSPAN_EXPORT(twice, "x[...] -> y[...]");
DLSPAN_EXPORT(twice_then_fail, "x[...] -> y[...]");
DLSPAN_EXPORT(quadruple, "x[...]");
DLSPAN_EXPORT(fill, "value[], n -> y[n]");
DLSPAN_EXPORT(padded, "n -> y[n, 3]");
DLSPAN_EXPORT(to_host, "x[n] -> y[n]");
DLSPAN_EXPORT(where, "x[...]");
