// Kernels that do nothing, for comparing what a call and a fake call make of a signature.
#include <dlspan/dlspan.hpp>

using dlspan::Aligned;
using dlspan::any_rank;
using dlspan::ColumnMajor;
using dlspan::DeviceSpan;
using dlspan::DType;
using dlspan::List;
using dlspan::Span;
using std::int64_t;
using std::optional;

namespace {

template <class... Parameters>
void nothing(Parameters... /*unused*/) {}

using In = Span<const void>;
using Out = Span<void>;

template <class Layout>
using Laid = Span<float, any_rank, Layout>;

constexpr auto unary = nothing<In, Out>;
constexpr auto binary = nothing<In, In, Out>;

DLSPAN_EXPORT_AS("matmul", "a[..., m, k], b[k, n] -> c[..., m, n]", binary);
DLSPAN_EXPORT_AS("halve", "x[..., 2 * d] -> y[..., d]", unary);
DLSPAN_EXPORT_AS("convolve", "x[n], w[k] -> y[n - k + 1]", binary);
DLSPAN_EXPORT_AS("blocks", "x[m, n] -> y[cdiv(m, n), min(m, n), max(m - 2, n), m / 2]", unary);
DLSPAN_EXPORT_AS("signs", "x[m, n] -> y[cdiv(m - 3, n - 3) + 2, (m - 4) / (n - 2) + 1]", unary);
DLSPAN_EXPORT_AS("chain", "a[p * q], b[q + 1, _] -> c[p, q]", binary);
DLSPAN_EXPORT_AS("inverses", "a[6 - p, q - 1], b[r / 2, 12 / s] -> c[p, q, r, s]", binary);
DLSPAN_EXPORT_AS("groups", "a[n, ...u, 3], b[...v, n] -> c[...v, 1]: b, d[n, ...u]",
                 nothing<In, In, Out, Out>);
DLSPAN_EXPORT_AS("split", "x[n, h * d], h -> y[h, n, d]", nothing<In, int64_t, Out>);
DLSPAN_EXPORT_AS("tile", "x[k], shape[k] -> y[...shape, k]", nothing<In, List<int64_t>, Out>);
DLSPAN_EXPORT_AS("optionals", "x[m, n], w[n + 1]: x = None -> y[m], z[m / n]?",
                 nothing<In, optional<In>, Out, optional<Out>>);
DLSPAN_EXPORT_AS("cast", "x[...], dtype = 'float16' -> y[...]", nothing<In, DType, Out>);
DLSPAN_EXPORT_AS("lists", "w[d], xs[t][n, d], ys[t][2 * n]: xs -> zs[t][d, n]: xs, counts[t]: w",
                 nothing<In, List<In>, List<In>, List<Out>, Out>);
DLSPAN_EXPORT_AS("copies", "x[n], t -> ys[t][n + t]?", nothing<In, int64_t, optional<List<Out>>>);
DLSPAN_EXPORT_AS("overloads", "x[n], dtype -> y[n], z[]",
                 nothing<Span<const float, 1>, DType, Span<dlspan::half>, Span<int64_t>>,
                 nothing<Span<const float, 1>, DType, Span<float>, Span<bool>>,
                 nothing<Span<const double, 1>, DType, Span<float>, Span<dlspan::bfloat16>>);
DLSPAN_EXPORT_AS("ranked", "x[..., n] -> y[...]", nothing<In, Span<float, 1>>);
DLSPAN_EXPORT_AS("layouts", "x[...] -> a[...], b[...], c[...]",
                 nothing<In, Laid<ColumnMajor>, Laid<Aligned<16>>, Laid<dlspan::UnitStride>>);
DLSPAN_EXPORT_AS("aligned", "x[...] -> y[...]", nothing<In, Laid<Aligned<8, ColumnMajor>>>);

DLSPAN_EXPORT_AS(
    "anywhere", "x[n], w[n] -> y[n], status[]",
    nothing<Span<const float>, Span<const float>, Span<float>, Span<int>>,
    nothing<DeviceSpan<const float>, DeviceSpan<const float>, DeviceSpan<double>, Span<int>>);
DLSPAN_EXPORT_AS("on_device", "n -> y[n]", nothing<int64_t, DeviceSpan<float>>);

}  // namespace
