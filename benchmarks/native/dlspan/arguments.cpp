// The plain call of calls.cpp with one thing changed. The sum is stored only if that thing arrived.
#include <dlspan/dlspan.hpp>
#include <string_view>

#include "../arithmetic.h"

namespace {

using dlspan::Span;
using In = Span<const float, 1, dlspan::Contiguous>;
using Out = Span<float, 1, dlspan::Contiguous>;

void add_if(bool arrived, In a, In b, Out out) {
  if (arrived) add_floats(a.data_handle(), b.data_handle(), out.data_handle(), out.size());
}

void add_with_context(dlspan::Context& ctx, In a, In b, Out out) {
  add_if(ctx.device().type == DLS_CPU, a, b, out);
}

void add_with_string(In a, In b, Out out, std::string_view mode) {
  add_if(mode == "exact", a, b, out);
}

enum class Mode { fast, exact };

void add_with_choice(In a, In b, Out out, Mode mode) { add_if(mode == Mode::exact, a, b, out); }

void add_with_conditions(In a, In b, Out out) { add_if(true, a, b, out); }

void add_with_dtype(In a, In b, Out out, dlspan::DType dtype) {
  add_if(dtype == dlspan::dtype_of<float>, a, b, out);
}

void add_with_float(In a, In b, Out out, float scale) { add_if(scale == 2, a, b, out); }

void add_strided(Span<const float, 1> a, Span<const float, 1> b, Span<float, 1> out) {
  for (std::int64_t i = 0; i < out.size(); ++i) out(i) = a(i) + b(i);
}

void negate_twice(In x, Out y, Out z) {
  negate_floats(x.data_handle(), y.data_handle(), y.size());
  negate_floats(y.data_handle(), z.data_handle(), z.size());
}

}  // namespace

DLSPAN_EXPORT(add_with_context, "a[n], b[n], out[n]");
DLSPAN_EXPORT(add_with_string, "a[n], b[n], out[n], mode");
DLSPAN_EXPORT(add_with_choice, "a[n], b[n], out[n], mode in ('fast', 'exact')");
DLSPAN_EXPORT(add_with_conditions,
              "a[n], b[n], out[n] where n % 4 == 0, stride(a, 0) == stride(b, 0), "
              "size(out) < 2147483648");
DLSPAN_EXPORT(add_with_dtype, "a[n], b[n], out[n], dtype");
DLSPAN_EXPORT(add_with_float, "a[n], b[n], out[n], scale");
DLSPAN_EXPORT(add_strided, "a[n], b[n], out[n]");
DLSPAN_EXPORT(negate_twice, "x[n] -> y[n], z[n]");
