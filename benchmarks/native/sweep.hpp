// The product of two tensors, once for each feature of a signature. `Any` is a span of any rank,
// and `product` the work, as the including file defines them.
#pragma once

#include <dlspan/dlspan.hpp>
#include <optional>
#include <string_view>

using dlspan::Context;
using dlspan::List;
using In = Any<const float>;
using Out = Any<float>;

namespace {

enum class Mode { fast, exact };

template <class... Unused>
void multiply(Context& ctx, In a, In b, Unused... /*unused*/, Out y) {
  product(ctx, a, b, y);
}

template <class... Unused>
constexpr void (*with)(Context&, In, In, Unused..., Out) = multiply<Unused...>;

template <class T>
void typed(Context& ctx, Any<const T> a, Any<const T> b, Any<T> y) {
  product(ctx, a, b, y);
}

void untyped(Context& ctx, Any<const void> a, Any<const void> b, Any<void> y) {
  product(ctx, a.as<const float>(), b.as<const float>(), y.as<float>());
}

void twice(Context& ctx, In a, In b, Out y, std::optional<Out> z) {
  product(ctx, a, b, y);
  if (z) product(ctx, a, b, *z);
}

void with_scratch(Context& ctx, In a, In b, Out y, Out /*work*/) { product(ctx, a, b, y); }

void each(Context& ctx, List<In> a, List<In> b, List<Out> y) {
  for (std::int64_t i = 0; i < std::ssize(y); ++i) product(ctx, a[i], b[i], y[i]);
}

auto returned(Context& ctx, Any<const float, 2> a, In b) {
  auto y = ctx.empty_like(a);
  product<float>(ctx, a, b, y);
  return y;
}

void backward(Context& ctx, In grad_y, In a, In b, Out grad_a, std::optional<Out> grad_b) {
  product(ctx, grad_y, b, grad_a);
  if (grad_b) product(ctx, grad_y, a, *grad_b);
}

struct Multiplier {
  void multiply(Context& ctx, In a, In b, Out y) const { product(ctx, a, b, y); }
};
DLSPAN_CLASS(Multiplier);

}  // namespace

#define TRAINABLE(...)                                                            \
  DLSPAN_EXPORT_AS(__VA_ARGS__, dlspan::backward("backward"), dlspan::vectorized, \
                   dlspan::autocast("float32"))

TRAINABLE("plain", "a[...], b[...] -> y[...]", with<>);
TRAINABLE("solved", "a[..., n + 1], b[..., n + 1] -> y[..., n + 1]", with<>);
TRAINABLE("conditions", "a[..., n], b[..., n] -> y[..., n] where n > 2, size(a) < 2147483648",
          with<>);
TRAINABLE("broadcast", "a[#...], b[#...] -> y[...] like a", with<>);
TRAINABLE("keywords", "a[..., n], b[..., n], *, rate = 1.0, width = n, fused = True -> y[..., n]",
          with<double, int, bool>);
TRAINABLE("words", "a[...], b[...], mode in ('fast', 'exact'), name, dtype -> y[...]",
          with<Mode, std::string_view, dlspan::DType>);
TRAINABLE("numbers", "a[...], b[...], sizes, rates -> y[...]", with<List<int>, List<double>>);
TRAINABLE("optional", "a[...], b[...], mask[...] = None -> y[...]", with<std::optional<In>>);
TRAINABLE("scratch", "a[...], b[...] -> y[...], work[16] scratch", with_scratch);
TRAINABLE("overloads", "a[...], b[...] -> y[...]", typed<double>, typed<int>, typed<float>);
TRAINABLE("untyped", "a[...], b[...] -> y[...]", untyped);
TRAINABLE("converts", "a[#...], b[#...] -> y[...]", with<>, dlspan::convert("same_kind"));
DLSPAN_EXPORT(backward, "grad_y[...], a[#...], b[#...] -> grad_a[...] like a, grad_b[...]? like a",
              dlspan::vectorized);

DLSPAN_EXPORT(twice, "a[...], b[...] -> y[...], z[...]?", dlspan::vectorized);
DLSPAN_EXPORT(each, "a[t][...], b[t][...] -> y[t][...]", dlspan::pure);
DLSPAN_EXPORT_AS("writes", "a[...], b[...], y[...]", with<>, dlspan::pure);
DLSPAN_EXPORT(returned, "a[m, n], b[m, n]");
DLSPAN_EXPORT_AS("Multiplier", "", [] { return Multiplier{}; });
DLSPAN_EXPORT_AS("Multiplier.multiply", "self, a[...], b[...] -> y[...]", &Multiplier::multiply);
