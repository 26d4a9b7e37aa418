// An ordinary kernel library: `dlspan.load` takes the same file.
#include <dlspan/dlspan.hpp>

using dlspan::Span;

void matvec(Span<const float, 2> a, Span<const float, 1> x, float scale, Span<float, 1> y) {
  for (std::int64_t i = 0; i < a.extent(0); ++i) {
    float sum = 0;
    for (std::int64_t j = 0; j < a.extent(1); ++j) sum += a(i, j) * x(j);
    y(i) = scale * sum;
  }
}
DLSPAN_EXPORT(matvec, "a[m, n], x[n], scale = 1.0 -> y[m]");
