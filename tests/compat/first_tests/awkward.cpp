// Unusual but legal ways to write a kernel. It compiles under the strictest usual warnings.
#include <algorithm>
#include <dlspan/dlspan.hpp>
#include <numeric>
#include <ranges>
#include <span>
#include <tuple>
#include <vector>

namespace {

using dlspan::Context;
using dlspan::DType;
using dlspan::List;
using dlspan::Span;
using std::int64_t;
using std::optional;
using In = Span<const float, 1>;
using Out = Span<float, 1>;

// NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter)
const std::string& same_text(const std::string& text) noexcept { return text; }
DLSPAN_EXPORT(same_text, "text");

std::string_view tail(const std::string& text) { return std::string_view(text).substr(1); }
DLSPAN_EXPORT(tail, "text");

const char* no_text() { return nullptr; }
DLSPAN_EXPORT(no_text, "");

const std::tuple<int, optional<std::vector<int>>>& kept() {
  static const std::tuple<int, optional<std::vector<int>>> value{1, std::vector{2, 3}};
  return value;
}
DLSPAN_EXPORT(kept, "");

// NOLINTNEXTLINE(readability-const-return-type)
const dlspan::Tensor<float, 1> constant(const Context& context, float value) {
  auto made = context.empty<float>(1);
  made[0] = value;
  return made;
}
DLSPAN_EXPORT(constant, "value");

auto by_value(Context context, In&& x) {
  struct Holder {
    In in;
    Span<void> out;
  };
  auto copy = context.empty_like(x);
  const Holder holder{x, copy};
  for (int64_t i = 0; i < x.size(); ++i) holder.out.as<float>().flat(i) = holder.in[i];
  return copy;
}
DLSPAN_EXPORT(by_value, "x[n]");

static_assert(std::ranges::forward_range<List<In>>);

int64_t totals(List<int> a, std::span<const int64_t> b, const optional<std::vector<short>>& c) {
  const std::vector<int64_t> copied(a.begin(), a.end());
  return std::accumulate(copied.begin(), copied.end(), std::ssize(b)) + (c ? std::ssize(*c) : -1);
}
DLSPAN_EXPORT(totals, "a, b = (), c = None");

void pairs(List<In> /*xs*/, List<In> /*ys*/, List<Out> /*zs*/) {}
DLSPAN_EXPORT(pairs, "xs[2][n], ys[2][n] -> zs[2][n]");

void fences(int /*t*/, optional<List<In>> /*xs*/, List<In> /*ys*/, optional<List<Out>> /*zs*/) {}
DLSPAN_EXPORT(fences, "t, *, xs[t + 1][n] = None, ys[t+1][n] -> zs[t + 1][n]?");

void many(int /*t*/, List<Out> /*ys*/) {}
DLSPAN_EXPORT(many, "t -> ys[t][1]");

void follow(List<Span<const void>> /*xs*/, optional<DType> /*dtype*/, List<Span<void>> /*ys*/,
            optional<Span<void, 0>> /*z*/) {}
DLSPAN_EXPORT(follow, "xs[t][...], dtype = None -> ys[t][...]: xs, z[]?: dtype");

template <class T>
double first(Span<const T, 1> x, dlspan::bfloat16 scale, Span<T, 1> /*y*/) {
  if constexpr (std::is_void_v<T>) {
    return -1;
  } else {
    return x.empty() ? 0 : double(float(x[0]) * float(scale));
  }
}
DLSPAN_EXPORT_AS("first", "x[n], scale = 2 -> y[n], value", first<dlspan::half>,
                 first<dlspan::float8_e4m3fn>, first<void>);

}  // namespace
