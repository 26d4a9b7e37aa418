#include <dlspan/dlspan.hpp>

using dlspan::Span;

template <class T>
std::int64_t count_peaks(Span<const T, 1> x) {
  std::int64_t count = 0;
  for (std::int64_t i = 1; i + 1 < x.extent(0); ++i) count += x(i - 1) < x(i) && x(i) > x(i + 1);
  return count;
}
DLSPAN_EXPORT_AS("count_peaks", "x[n]", count_peaks<float>, count_peaks<double>,
                 R"(
    How many samples exceed both of their neighbours.

    >>> from array import array
    >>> count_peaks(array("d", [0, 2, 1, 3, 0]))
    2
)");
