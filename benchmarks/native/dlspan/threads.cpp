#include <cstdint>
#include <dlspan/dlspan.hpp>

namespace {

using dlspan::Context;
using In = dlspan::Span<const float, 1>;
using Out = dlspan::Span<float, 1>;

// Newton's square root, with enough divisions that memory does not matter.
constexpr auto root = [](float x, float& y) {
  float guess = 1;
  for (int step = 0; step < 12; ++step) guess = 0.5F * (guess + x / guess);
  y = guess;
};
constexpr auto add = [](float a, float b, float& out) { out = a + b; };

void root_alone(In x, Out y) { dlspan::for_each(root, x, y); }
void root_shared(Context& ctx, In x, Out y) { ctx.for_each(root, x, y); }
void add_alone(In a, In b, Out out) { dlspan::for_each(add, a, b, out); }
void add_shared(Context& ctx, In a, In b, Out out) { ctx.for_each(add, a, b, out); }

template <bool Checks>
std::uint32_t hash(Context& ctx, std::int64_t steps) {
  std::uint32_t state = 0;
  for (std::int64_t i = 0; i < steps; ++i) {
    if constexpr (Checks) ctx.check_interrupt();
    state = state * 1664525U + 1013904223U;
  }
  return state;
}

}  // namespace

DLSPAN_EXPORT(root_alone, "x[n], y[n]");
DLSPAN_EXPORT(root_shared, "x[n], y[n]");
DLSPAN_EXPORT(add_alone, "a[n], b[n], out[n]");
DLSPAN_EXPORT(add_shared, "a[n], b[n], out[n]");
DLSPAN_EXPORT_AS("hash_checked", "steps", hash<true>);
DLSPAN_EXPORT_AS("hash_unchecked", "steps", hash<false>);
