#include <dlspan/dlspan.hpp>

using dlspan::Span;

template <class T>
void moving_average(Span<const T, 1> x, std::int64_t window, Span<T, 1> y) {
  DLSPAN_CHECK(window > 0, "the window is ", window);
  for (std::int64_t i = 0; i < y.extent(0); ++i) {
    T sum = 0;
    for (std::int64_t j = 0; j < window; ++j) sum += x(i + j);
    y(i) = sum / static_cast<T>(window);
  }
}
DLSPAN_EXPORT_AS("moving_average", "x[n], window = 3 -> y[n - window + 1]", moving_average<float>,
                 moving_average<double>, "The mean of each run of `window` samples.");
