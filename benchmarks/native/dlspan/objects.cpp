#include <dlspan/dlspan.hpp>
#include <memory>
#include <vector>

#include "../arithmetic.h"

namespace {

using In = dlspan::Span<const float, 1, dlspan::Contiguous>;
using Out = dlspan::Span<float, 1, dlspan::Contiguous>;

struct Adder {
  void add(In a, In b, Out out) const {
    add_floats(a.data_handle(), b.data_handle(), out.data_handle(), out.size());
  }

  void add_and_count(In a, In b, Out out) {
    add(a, b, out);
    ++calls;
  }

  std::int64_t calls = 0;
};
DLSPAN_CLASS(Adder);

struct Gauge {
  std::int64_t level;
};
DLSPAN_CLASS(Gauge);

struct Solver {
  std::shared_ptr<std::vector<float>> state = std::make_shared<std::vector<float>>(4, 1.0F);
};
DLSPAN_CLASS(Solver);

}  // namespace

DLSPAN_EXPORT_AS("Adder", "", [] { return Adder{}; });
DLSPAN_EXPORT_AS("Adder.add", "self, a[n], b[n], out[n]", &Adder::add, dlspan::keep_gil);
DLSPAN_EXPORT_AS("Adder.add_and_count", "self, a[n], b[n], out[n]", &Adder::add_and_count,
                 dlspan::keep_gil);

DLSPAN_EXPORT_AS(
    "Gauge", "level", [](std::int64_t level) { return Gauge{level}; }, dlspan::keep_gil);
DLSPAN_PROPERTY("Gauge.level", &Gauge::level);

DLSPAN_EXPORT_AS("Solver", "", [] { return Solver{}; });
DLSPAN_PROPERTY(
    "Solver.state",
    [](dlspan::Context& ctx, const Solver& self) {
      return ctx.adopt(self.state->data(), self.state, self.state->size());
    },
    dlspan::keep_gil);
