// The library that threads_test.cpp loads.
#include <cstdint>
#include <dlspan/dlspan.hpp>

namespace {

using dlspan::Span;

template <class T>
void scale(Span<const T, 1> x, T factor, Span<T, 1> y) {
  for (std::int64_t i = 0; i < x.size(); ++i) y[i] = factor * x[i];
}
DLSPAN_EXPORT_AS("scale", "x[n], factor = 2 -> y[n]", scale<float>, scale<double>, scale<int>);

dlspan::Tensor<int, 1> ramp(dlspan::Context& ctx, int count) {
  auto out = ctx.empty<int>(count);
  DLSPAN_CHECK(count != 0, "no steps");
  for (int i = 0; i < count; ++i) out[i] = i;
  return out;
}
DLSPAN_EXPORT(ramp, "count");

struct Tally {
  int total = 0;
};
DLSPAN_CLASS(Tally);
DLSPAN_EXPORT_AS("Tally", "", [] { return Tally{}; });
DLSPAN_EXPORT_AS("Tally.add", "self", [](Tally& self) { ++self.total; });
DLSPAN_EXPORT_AS("Tally.get", "self", [](const Tally& self) { return self.total; });

}  // namespace
