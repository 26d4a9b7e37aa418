// Objects whose state Python can reach as a tensor.
#include <algorithm>
#include <dlspan/dlspan.hpp>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

using dlspan::Callback;
using dlspan::Context;
using dlspan::Span;

namespace {

using In = Span<const double, 1>;
using Out = Span<double, 1>;
using Values = std::shared_ptr<std::vector<double>>;

Values ones() { return std::make_shared<std::vector<double>>(4, 1.0); }

auto part_of(Context& ctx, const Values& values, int start = 0, int size = 4) {
  return ctx.adopt(values->data() + start, values, size);
}

void halve(Out x) {
  for (double& each : x) each /= 2;
}

/// It owns its state.
struct Owning {
  void halve() {
    for (double& each : *state) each /= 2;
  }

  Values state = ones();
  double rate = 0.5;
};
DLSPAN_CLASS(Owning);

/// Its state is the caller's.
struct Keeping {
  void halve() {
    for (double& each : *state) each /= 2;
  }

  std::shared_ptr<dlspan::Tensor<double, 1, dlspan::Strided>> state;
  double rate = 0.5;
};
DLSPAN_CLASS(Keeping);

struct Reading {
  dlspan::Tensor<const double, 1, dlspan::Strided> state;
};
DLSPAN_CLASS(Reading);

template <class Self>
void halve_after(Self& self, const Callback<void()>& f) {
  f();
  self.halve();
}

}  // namespace

DLSPAN_EXPORT_AS("halve", "x[n]", halve);
DLSPAN_EXPORT_AS("pure_halve", "x[n]", halve, dlspan::pure);
DLSPAN_EXPORT_AS(
    "copy", "x[n] -> y[n]", [](In x, Out y) { std::ranges::copy(x, y.begin()); }, dlspan::pure);

DLSPAN_EXPORT_AS("Owning", "", [] { return Owning{}; });
DLSPAN_EXPORT_AS("Owning.with_state", "", [](Context& ctx) {
  const Owning made{};
  return std::pair(made, part_of(ctx, made.state));
});
DLSPAN_PROPERTY("Owning.rate", &Owning::rate);
DLSPAN_PROPERTY("Owning.state",
                [](Context& ctx, const Owning& self) { return part_of(ctx, self.state); });
DLSPAN_EXPORT_AS("Owning.part", "self, start", [](Context& ctx, const Owning& self, int start) {
  return part_of(ctx, self.state, start, 2);
});
DLSPAN_EXPORT_AS("Owning.halve", "self", &Owning::halve);
DLSPAN_EXPORT_AS("Owning.halve_after", "self, f", halve_after<Owning>);
DLSPAN_EXPORT_AS("Owning.twin", "self", [](const Owning& self) { return self; });
DLSPAN_EXPORT_AS("Owning.twins", "", [] {
  const Owning made{};
  return std::pair(made, made);
});
DLSPAN_EXPORT_AS("Owning.follow", "self, other",
                 [](Owning& self, const Owning& other) { self.state = other.state; });
DLSPAN_EXPORT_AS("Owning.equals", "self, other", [](const Owning& self, const Owning& other) {
  return *self.state == *other.state;
});
DLSPAN_EXPORT_AS("Owning.halve_safely_after", "self, f", halve_after<Owning>, dlspan::thread_safe);
DLSPAN_EXPORT_AS("Owning.assign", "self, x[4]", [](Owning& self, In x) {
  for (int i = 0; i < 4; ++i) (*self.state)[i] = x(i);
});
DLSPAN_EXPORT_AS("Owning.new_halves", "self", [](Context& ctx, Owning&) {
  const Values values = ones();
  return std::pair(part_of(ctx, values, 0, 2), part_of(ctx, values, 2, 2));
});

DLSPAN_EXPORT_AS("Keeping", "state[4]", [](Context& ctx, Out state) {
  return Keeping{std::make_shared<dlspan::Tensor<double, 1, dlspan::Strided>>(ctx.keep(state))};
});
DLSPAN_PROPERTY("Keeping.rate", &Keeping::rate);
DLSPAN_PROPERTY("Keeping.state", [](Context& ctx, const Keeping& self) {
  return ctx.adopt(*self.state, self.state);
});
DLSPAN_EXPORT_AS("Keeping.halve", "self", &Keeping::halve);
DLSPAN_EXPORT_AS("Keeping.halve_as_const", "self",
                 [](const Keeping& self) { Keeping(self).halve(); });
DLSPAN_EXPORT_AS("Keeping.halve_after", "self, f", halve_after<Keeping>);
DLSPAN_EXPORT_AS("Keeping.lend", "self, f",
                 [](Keeping& self, const Callback<void(Out)>& f) { f(*self.state); });

DLSPAN_EXPORT_AS("Reading", "state[4]",
                 [](Context& ctx, In state) { return Reading{ctx.keep(state)}; });
DLSPAN_PROPERTY("Reading.doubled", [](Context& ctx, const Reading& self) {
  auto doubled = ctx.empty<double>(4);
  for (int i = 0; i < 4; ++i) doubled(i) = 2 * self.state(i);
  return doubled;
});
DLSPAN_EXPORT_AS("Reading.sum", "self", [](const Reading& self) {
  return std::accumulate(self.state.begin(), self.state.end(), 0.0);
});
