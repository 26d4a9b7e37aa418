#include <dlspan/dlspan.hpp>
#include <functional>
#include <vector>

template <class T, int Rank = dlspan::any_rank>
using Any = dlspan::Span<T, Rank>;

template <class T>
void product(dlspan::Context& ctx, Any<const T> a, Any<const T> b, Any<T> y) {
  ctx.for_each([](T first, T second, T& out) { out = first * second; }, a, b, y);
}

#include "../sweep.hpp"

// What only the host has.
namespace {

struct Pair {
  float a;
  float b;
};
DLSPAN_RECORD(Pair, a, b);

void of_records(Context& ctx, Any<const Pair> pairs, Out y) {
  ctx.for_each([](const Pair& pair, float& out) { out = pair.a * pair.b; }, pairs, y);
}

void masked(Context& ctx, In a, Any<const bool> mask, Out y) {
  ctx.for_each([](float in, bool keep, float& out) { out = keep ? in : 0; }, a, mask, y);
}

float dot(Context& ctx, In a, In b) {
  return ctx.transform_reduce(0.0F, std::plus{}, std::multiplies{}, a, b);
}

auto adopted(Context& ctx, Any<const float, 2> a, In b) {
  auto y = ctx.adopt(std::vector<float>(a.size()), a.extent(0), a.extent(1));
  product<float>(ctx, a, b, y);
  return y;
}

auto same(Context& ctx, Out a) { return ctx.keep(a); }

void calls_back(Context& ctx, In a, In b, const dlspan::Callback<void(In)>& f, Out y) {
  f(a);
  product(ctx, a, b, y);
}

struct Keeper {
  void multiply(Context& ctx, In a, In b, Out y) {
    kept = ctx.keep(b);
    product<float>(ctx, a, *kept, y);
  }

  std::optional<dlspan::Tensor<const float, dlspan::any_rank, dlspan::Strided>> kept;
};
DLSPAN_CLASS(Keeper);

}  // namespace

DLSPAN_EXPORT(of_records, "pairs[...] -> y[...]");
DLSPAN_EXPORT(masked, "a[...], mask[...] -> y[...]", dlspan::vectorized);
DLSPAN_EXPORT(dot, "a[...], b[...]");
DLSPAN_EXPORT(adopted, "a[m, n], b[m, n]");
DLSPAN_EXPORT(same, "a[...]");
DLSPAN_EXPORT(calls_back, "a[...], b[...], f -> y[...]");
DLSPAN_EXPORT_AS("Keeper", "", [] { return Keeper{}; });
DLSPAN_EXPORT_AS("Keeper.multiply", "self, a[...], b[...] -> y[...]", &Keeper::multiply);
