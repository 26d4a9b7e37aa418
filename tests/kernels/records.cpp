// Structs as elements, and enums that bind by name.
#include <array>
#include <complex>
#include <dlspan/dlspan.hpp>
#include <tuple>
#include <vector>

using dlspan::Context;
using dlspan::Span;
using dlspan::Tensor;
using std::int64_t;

namespace shapes {
struct Point {
  double x;
  float y;
  int id;
};
}  // namespace shapes
using shapes::Point;
DLSPAN_RECORD(Point, x, y, id);

namespace {

struct Padded {
  std::uint8_t tag;
  double value;
};
DLSPAN_RECORD(Padded, value, tag);

enum class Colour : std::int16_t { red, green };

struct Body {
  bool alive;
  char name[5];
  Colour colour;
  Point ends[2];
  std::array<float, 3> speed;
  dlspan::bfloat16 grid[2][2];
  std::complex<float> phase;
};
DLSPAN_RECORD(Body, alive, name, colour, ends, speed, grid, phase);

DLSPAN_EXPORT_AS("address", "p[...]",
                 [](Span<const Point> p) { return reinterpret_cast<int64_t>(p.data_handle()); });

void shift(Context& ctx, Span<const Point> p, double by, Span<Point> q) {
  ctx.for_each([by](const Point& a, Point& b) { b = {a.x + by, a.y, a.id + 1}; }, p, q);
}
DLSPAN_EXPORT(shift, "p[#...], by -> q[...]", dlspan::pure);

template <class T>
void same(Span<const T> x, Span<T> y) {
  dlspan::for_each([](const T& from, T& to) { to = from; }, x, y);
}
DLSPAN_EXPORT_AS("same", "x[...] -> y[...]", same<Point>, same<Padded>, same<Body>, same<float>);
DLSPAN_EXPORT_AS("padded", "x[...] -> y[...]", same<Padded>);
DLSPAN_EXPORT_AS("converted", "x[...] -> y[...]", same<Body>, same<Padded>, dlspan::convert);
DLSPAN_EXPORT_AS("narrowed", "x[...] -> y[...]", same<Padded>, dlspan::convert("same_kind"));
DLSPAN_EXPORT_AS("rank_of_any", "x[...]", [](Span<const void> x) { return x.rank(); });

DLSPAN_EXPORT_AS("count_alive", "bodies[n]", [](Span<const Body, 1> bodies) {
  int count = 0;
  for (const Body& each : bodies) count += int{each.alive} * each.ends[1].id;
  return count;
});

DLSPAN_EXPORT_AS("sum_ids", "lists[t][_], more[_] = None",
                 [](dlspan::List<Span<const Point, 1>> lists,
                    std::optional<Span<const Point, 1>> more) {
                   int sum = more ? (*more)(0).id : 0;
                   for (const auto points : lists) sum += points(0).id;
                   return sum;
                 });

Tensor<Point, 1> points_at(Context& ctx, Span<const float, 1> x) {
  auto points = ctx.empty<Point>(x.size());
  for (int i = 0; i < x.size(); ++i) points(i) = {x(i), 0, i};
  return points;
}
DLSPAN_EXPORT(points_at, "x[n]", dlspan::pure);
DLSPAN_EXPORT_AS("last_x", "x[n] -> work[n] scratch",
                 [](Context& ctx, Span<const float, 1> x, Span<Point, 1> work) {
                   work(0) = points_at(ctx, x)(x.size() - 1);
                   return work(0).x;
                 });
DLSPAN_EXPORT_AS("adopted", "",
                 [](Context& ctx) { return ctx.adopt(std::vector<Padded>{{1, 0.5}}); });
DLSPAN_EXPORT_AS("kept", "p[n]", [](Context& ctx, Span<Point, 1> p) { return ctx.keep(p); });

DLSPAN_EXPORT_AS("apply", "p[n], f",
                 [](Span<const Point, 1> p,
                    const dlspan::Callback<double(Span<const Point, 1>)>& f) { return f(p); });
DLSPAN_EXPORT_AS("first_x", "p[n]", [](Span<const Point, 1> p) { return p(0).x; });

struct Cloud {
  Tensor<const float, 1, dlspan::Strided> x;
};
DLSPAN_CLASS(Cloud);
DLSPAN_EXPORT_AS("Cloud", "x[n]",
                 [](Context& ctx, Span<const float, 1> x) { return Cloud{ctx.keep(x)}; });
DLSPAN_PROPERTY("Cloud.points",
                [](Context& ctx, const Cloud& self) { return points_at(ctx, self.x); });
DLSPAN_EXPORT_AS("Cloud.__getstate__", "self -> first[1]",
                 [](Context& ctx, const Cloud& self, Span<Point, 1> first) {
                   first(0) = {self.x(0), 0, 0};
                   return std::tuple(points_at(ctx, self.x),
                                     ctx.adopt(std::vector<float>(self.x.begin(), self.x.end())));
                 });
DLSPAN_EXPORT_AS("Cloud.__setstate__", "first[1], points[n], x[n]",
                 [](Context& ctx, Span<const Point, 1>, Span<const Point, 1>,
                    Span<const float, 1> x) { return Cloud{ctx.keep(x)}; });
DLSPAN_EXPORT_AS("Cloud.show", "self, more[t][_], f",
                 [](const Cloud& self, dlspan::List<Span<const float, 1>> more,
                    const dlspan::Callback<void(Span<const float, 1>)>& f) {
                   f(self.x);
                   for (const auto each : more) f(each);
                 });

DLSPAN_EXPORT_AS("apply_twice", "p[n], f",
                 [](Span<const Point, 1> p, const dlspan::Callback<void(Span<const Point, 1>)>& f) {
                   f(p);
                   f(p);
                 });

/// A matrix whose type does not tell its order.
struct Matrix {
  double* data() { return values.data(); }
  int size() const { return 6; }
  int rows() const { return 2; }
  int cols() const { return 3; }
  double& operator()(int i, int j) { return values[by_rows ? 3 * i + j : i + 2 * j]; }

  bool by_rows;
  std::vector<double> values{0, 1, 2, 3, 4, 5};
};
DLSPAN_EXPORT_AS("matrix", "by_rows",
                 [](Context& ctx, bool by_rows) { return ctx.adopt(Matrix{by_rows}, 2, 3); });

enum class Mode { fast, exact };
enum Level : short { kLowest = -7, kVeryHigh = 500, kThousands = 12000, kBit = 1 << 14 };
enum Op { REDUCE_OP_MAX, REDUCE_OP_MIN };
enum Ended { ENDED_LOW, ENDED_HIGH, ENDED_MAX_ENUM = 0x7fffffff };
namespace vendor {
enum class Far : std::int64_t { fast, other, exact = 5001, usual = fast, huge = -123456789012 };
#define COMMON_NAMES fast, exact
DLSPAN_ENUM(Far, COMMON_NAMES, usual, huge);
}  // namespace vendor
using Unnamed = enum { C_NEAR, C_FAR = 70001 };
DLSPAN_ENUM(Unnamed, C_NEAR, C_FAR);
enum class Metric { euclidean, sum, cosine, inner_product = 7 };
DLSPAN_ENUM(Metric, inner_product = "ip", euclidean, euclidean = "l2", sum = "+", cosine);
enum Pad { PAD_ZERO, PAD_EDGE, NUM_PADS };
enum class Version { v1_0, v2_0 };
enum Fill { kFillEdge, kFillZero };
template <class A, class B>
struct Holder {
  enum class Side : std::uint8_t { left = 200, right2 = 3 };
};

template <class Enum>
std::int64_t value_of(std::optional<Enum> choice) {
  return choice ? std::int64_t(*choice) : -1;
}
DLSPAN_EXPORT_AS("by_name", "mode in ('exact', 'fast') = 'exact'", value_of<Mode>);
DLSPAN_EXPORT_AS("by_symbol", "mode in ('~', '=')", value_of<Mode>);
DLSPAN_EXPORT_AS("prefixed", "op in ('min', 'max')", value_of<Op>);
DLSPAN_EXPORT_AS("ended", "level in ('high', 'low')", value_of<Ended>);
DLSPAN_EXPORT_AS("listed", "mode in ('fast', 'exact', 'usual', 'huge')", value_of<vendor::Far>);
DLSPAN_EXPORT_AS("renamed", "metric in ('ip', '+', 'l2', 'Cosine', 'euclidean')", value_of<Metric>);
DLSPAN_EXPORT_AS("unnamed", "mode in ('far', 'near')", value_of<Unnamed>);
DLSPAN_EXPORT_AS("counted", "pad in ('edge', 'zero')", value_of<Pad>);
DLSPAN_EXPORT_AS("dotted", "version in ('v2.0', 'v1.0')", value_of<Version>);
DLSPAN_EXPORT_AS("camel", "fill in ('zero', 'fill_edge')", value_of<Fill>);
DLSPAN_EXPORT_AS("by_style", "level in ('bit', 'very-high', 'lowest', 'thousands')",
                 value_of<Level>);
DLSPAN_EXPORT_AS("in_template", "side in ('right2', 'left')", value_of<Holder<int, float>::Side>);
DLSPAN_EXPORT_AS("traced", "x[], mode in ('exact', 'fast') -> y[]", dlspan::pure,
                 [](Span<const float, 0> x, Mode mode, Span<float, 0> y) {
                   y() = x() + float(mode);
                 });

}  // namespace
