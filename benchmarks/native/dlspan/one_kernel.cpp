#include <dlspan/dlspan.hpp>

using In = dlspan::Span<const float, 1, dlspan::Contiguous>;
using Out = dlspan::Span<float, 1, dlspan::Contiguous>;

void add(In a, In b, Out out) {
  for (std::int64_t i = 0; i < out.extent(0); ++i) out(i) = a(i) + b(i);
}
DLSPAN_EXPORT(add, "a[n], b[n], out[n]");
