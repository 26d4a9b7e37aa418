#include <cstdint>
#include <dlspan/dlspan.hpp>

#include "../arithmetic.h"

namespace {

using dlspan::List;
using dlspan::Span;
using std::int32_t;
using std::int64_t;

template <class T, int Rank>
using Dense = Span<T, Rank, dlspan::Contiguous>;

template <class In, class Out>
void add(Dense<const In, 1> a, Dense<const In, 1> b, Dense<Out, 1> out) {
  for (int64_t i = 0; i < out.extent(0); ++i)
    out(i) = static_cast<Out>(a(i)) + static_cast<Out>(b(i));
}

void add_rows(Span<const float, 2> a, Span<const float, 2> b, Span<float, 2> out) {
  for (int64_t i = 0; i < out.extent(0); ++i) {
    for (int64_t j = 0; j < out.extent(1); ++j) out(i, j) = a(i, j) + b(i, j);
  }
}

// Declared like paged attention. The body only proves that every argument arrived.
void decode(Dense<const float, 3> q, Dense<const float, 4> k, Dense<const float, 4> v,
            Dense<const int32_t, 1> indptr, Dense<const int32_t, 1> pages,
            Dense<const int32_t, 1> lengths, Dense<float, 3> out, Dense<float, 2> lse, float scale,
            float cap, int64_t window, bool causal, int64_t offset) {
  out(0, 0, 0) = scale * q(0, 0, 0) + cap * k(0, 0, 0, 0) + v(0, 0, 0, 0);
  lse(0, 0) = static_cast<float>(indptr(0) + pages(0) + lengths(0) + window + causal + offset);
}

void adam(List<Span<float>> params, List<Span<const float>> grads, List<Span<float>> means,
          List<Span<float>> variances, float rate) {
  for (int64_t t = 0; t < params.size(); ++t) {
    const auto param = params[t], mean = means[t], variance = variances[t];
    const auto grad = grads[t];
    for (int64_t i = 0, size = param.size(); i < size; ++i) {
      adam_update(&param.flat(i), grad.flat(i), &mean.flat(i), &variance.flat(i), rate);
    }
  }
}

}  // namespace

DLSPAN_EXPORT_AS("add_alone", "a[n], b[n], out[n]", add<float, float>);
DLSPAN_EXPORT_AS("add_overloaded", "a[n], b[n], out[n]", add<int32_t, int32_t>,
                 add<int32_t, int64_t>, add<int32_t, double>, add<int32_t, float>,
                 add<int64_t, int32_t>, add<int64_t, int64_t>, add<int64_t, double>,
                 add<int64_t, float>, add<double, int32_t>, add<double, int64_t>,
                 add<double, double>, add<double, float>, add<float, int32_t>, add<float, int64_t>,
                 add<float, double>, add<float, float>);
DLSPAN_EXPORT_AS("add_exact", "a[...], b[...], out[...]", add_rows);
DLSPAN_EXPORT_AS("add_broadcast", "a[#...], b[#...], out[...]", add_rows);
DLSPAN_EXPORT(decode,
              "q[b, h, d], k[p, s, h, d], v[p, s, h, d], indptr[b + 1], pages[_], lengths[b], "
              "out[b, h, d], lse[b, h], scale, cap, window, causal, *, offset = 0");
DLSPAN_EXPORT(adam, "params[t][...], grads[t][...], means[t][...], variances[t][...], rate");
