// Kernels for the tests of stubs and pickles: one of each kind of parameter and result.
#include <dlspan/dlspan.hpp>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

using dlspan::Span;

void scale(Span<const float, 1> x, float factor, Span<float, 1> y) {
  for (std::int64_t i = 0; i < x.size(); ++i) y(i) = factor * x(i);
}
DLSPAN_EXPORT(scale, "x[n], factor = 2.0 -> y[n]", R"(Says """ and \N, which need escapes.)");

std::int64_t halve(Span<const float, 1> x, Span<float, 1> y, std::optional<Span<float, 1>> copy) {
  scale(x, 0.5F, y);
  if (copy) scale(x, 1, *copy);
  return x.size();
}
DLSPAN_EXPORT(halve, "x[n] -> y[n], copy[n]?, count");

std::tuple<std::string, std::vector<int>> options(dlspan::List<Span<const void>> xs,
                                                  const std::vector<int>& axes,
                                                  const std::string& mode, bool /*self*/,
                                                  std::optional<dlspan::DType> /*dtype*/) {
  return {mode + std::to_string(xs.size()), axes};
}
DLSPAN_EXPORT(options, "xs[t][...], axes, *, mode = 'same', self = False, dtype = None");

template <class T>
T first(Span<const T, 1> x) {
  return x(0);
}
DLSPAN_EXPORT_AS("float", "x[1]", first<double>, first<std::int64_t>);
