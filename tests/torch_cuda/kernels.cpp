// Device kernels that are host functions, since the idle driver's memory is the host's.
#include <algorithm>
#include <cstdint>
#include <dlspan/dlspan.hpp>
#include <tuple>
#include <vector>

namespace {

using dlspan::Context;
using In = dlspan::DeviceSpan<const float, 1>;
using Vector = dlspan::DeviceTensor<float, 1>;

/// Each of these makes vectors of `n` elements that start with those of `x`.
void declared(In x, std::int64_t n, dlspan::DeviceSpan<float, 1> y) {
  for (std::int64_t i = 0; i < std::min(x.size(), n); ++i) y(i) = x(i);
}

Vector returned(Context& ctx, In x, std::int64_t n) {
  Vector y = ctx.device_empty<float>(n);
  declared(x, n, y);
  return y;
}

std::vector<Vector> listed(Context& ctx, In x, std::int64_t n) {
  std::vector<Vector> results;
  results.push_back(returned(ctx, x, n));
  results.push_back(returned(ctx, x, n));
  return results;
}

void ones(std::int64_t n, dlspan::DeviceSpan<float, 1> y) {
  for (std::int64_t i = 0; i < n; ++i) y(i) = 1;
}

std::tuple<std::uint64_t, int> where(Context& ctx, In /*a*/, In /*b*/) {
  return {reinterpret_cast<std::uint64_t>(ctx.stream()), ctx.device().id};
}

}  // namespace

DLSPAN_EXPORT(declared, "x[m], n -> y[n]");
DLSPAN_EXPORT(returned, "x[m], n");
DLSPAN_EXPORT(listed, "x[m], n");
DLSPAN_EXPORT(ones, "n -> y[n]");
DLSPAN_EXPORT(where, "a[n], b[n]");
