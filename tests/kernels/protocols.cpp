// A class with properties and special methods, and methods that do their own locking.
#include <atomic>
#include <dlspan/dlspan.hpp>
#include <memory>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace {

using dlspan::Context;
using dlspan::Span;
using dlspan::thread_safe;

/// Its copies share their items.
struct Bag {
  [[nodiscard]] double sum() const { return std::reduce(items->begin(), items->end()); }
  [[nodiscard]] int get_limit() const { return limit; }
  void set_limit(int value) {
    if (value < 0) throw std::domain_error("a limit is not negative");
    limit = value;
  }
  Bag& push(double item) {
    items->push_back(item);
    return *this;
  }

  std::shared_ptr<std::vector<double>> items = std::make_shared<std::vector<double>>();
  int limit = 3;
  std::int8_t small = 0;
  bool is_open = true;
  std::string label = "bag";
  std::string_view kind = "plain";
  std::vector<int> sizes{};
  std::optional<double> weight{};
  const int version = 2;
};
DLSPAN_CLASS(Bag, "Holds numbers.");

struct Countdown {
  int left;
};
DLSPAN_CLASS(Countdown);

struct Gate {
  std::atomic<int> passes = 0;
};
DLSPAN_CLASS(Gate);

DLSPAN_EXPORT_AS("Bag", "limit = 3", [](int limit) { return Bag{.limit = limit}; });
DLSPAN_PROPERTY("Bag.small", &Bag::small, "A small number.");
DLSPAN_PROPERTY("Bag.is_open", &Bag::is_open);
DLSPAN_PROPERTY("Bag.label", &Bag::label);
DLSPAN_PROPERTY("Bag.kind", &Bag::kind);
DLSPAN_PROPERTY("Bag.sizes", &Bag::sizes);
DLSPAN_PROPERTY("Bag.weight", &Bag::weight);
DLSPAN_PROPERTY("Bag.version", &Bag::version);
DLSPAN_PROPERTY("Bag.sum", &Bag::sum);
DLSPAN_PROPERTY("Bag.limit", &Bag::get_limit, &Bag::set_limit, "The most items.");

auto items_of(Context& ctx, const Bag& self) {
  const double* data = self.items->data();
  return ctx.adopt(data, self.items, self.items->size());
}
void set_items(Bag& self, Span<const double, 1> x) { self.items->assign(x.begin(), x.end()); }
DLSPAN_PROPERTY("Bag.items", items_of, set_items, dlspan::convert);

DLSPAN_EXPORT_AS("Bag.push", "self, item", &Bag::push,
                 "Adds an item.\n\nReturns\n-------\nBag\n    The same bag.");
DLSPAN_EXPORT_AS("Bag.empty", "", [] { return Bag{}; });
DLSPAN_EXPORT_AS("fuller", "a, b", [](const Bag& a, const Bag& b) -> const Bag& {
  static const Bag neither{};
  return a.sum() == b.sum() ? neither : a.sum() > b.sum() ? a : b;
});
DLSPAN_EXPORT_AS("Bag.__iadd__", "self, item", [](Bag& self, double item) { self.push(item); });
DLSPAN_EXPORT_AS("Bag.__add__", "self, item", [](const Bag& self, double item) {
  if (item < 0) dlspan::fail(DLS_TYPE_ERROR, "it takes no debts");
  return self.sum() + item;
});
DLSPAN_EXPORT_AS("Bag.__matmul__", "self, x[n]",
                 [](const Bag& self, Span<const double, 1> x) { return self.sum() * x[0]; });
DLSPAN_EXPORT_AS("Bag.__lt__", "self, other",
                 [](const Bag& self, const Bag& other) { return self.sum() < other.sum(); });
DLSPAN_EXPORT_AS("Bag.__iter__", "self", [](const Bag& self) { return *self.items; });
DLSPAN_EXPORT_AS("Bag.__reversed__", "self", [](const Bag& self) { return Countdown{self.limit}; });
DLSPAN_EXPORT_AS("Bag.__array__", "self", items_of);
DLSPAN_EXPORT_AS("Bag.__dlpack__", "self", items_of);
DLSPAN_EXPORT_AS("Bag.__enter__", "self", [](Bag& self) -> Bag& { return self; });
DLSPAN_EXPORT_AS("Bag.__exit__", "self", [](Bag& self) { self.is_open = false; });
DLSPAN_EXPORT_AS("Bag.__copy__", "self", [](const Bag& self) { return self; });
DLSPAN_EXPORT_AS("Bag.__getstate__", "self", items_of);
DLSPAN_EXPORT_AS("Bag.__setstate__", "items[n]", [](Span<const double, 1> items) {
  Bag made;
  set_items(made, items);
  return made;
});

DLSPAN_EXPORT_AS("Countdown", "left", [](int left) { return Countdown{left}; });
DLSPAN_EXPORT_AS("Countdown.__iter__", "self", [](Countdown& self) -> Countdown& { return self; });
DLSPAN_EXPORT_AS("Countdown.__next__", "self", [](Countdown& self) {
  return self.left > 0 ? std::optional(self.left--) : std::nullopt;
});
DLSPAN_EXPORT_AS("Countdown.__radd__", "self, bag",
                 [](const Countdown& self, const Bag& bag) { return bag.sum() + self.left; });
DLSPAN_EXPORT_AS("Countdown.__deepcopy__", "self",
                 [](const Countdown& self) { return Countdown{self.left}; });

/// Holds a call open: it sets flags[0], and waits for flags[1].
template <class Self>
void pause(Self& /*self*/, Span<int, 1> flags) {
  std::atomic_ref(flags[0]).store(1);
  while (std::atomic_ref(flags[1]).load() == 0) std::this_thread::yield();
}
DLSPAN_EXPORT_AS("Gate", "", [] { return std::make_unique<Gate>(); });
DLSPAN_EXPORT_AS("Gate.reading", "self, flags[2]", pause<const Gate>);
DLSPAN_EXPORT_AS("Gate.sharing", "self, flags[2]", pause<Gate>, thread_safe);
DLSPAN_EXPORT_AS("Gate.alone", "self, flags[2]", pause<Gate>);
DLSPAN_EXPORT_AS("Gate.take", "self, other", thread_safe,
                 [](Gate& self, Gate& other) { self.passes += other.passes.exchange(0); });
template <class Self>
void visit(Self& /*self*/, const dlspan::Callback<void()>& f, bool on_a_thread) {
  if (!on_a_thread) return f();
  std::thread([&] {
    try {
      f();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the call raises it all the same
    }
  }).join();
}
constexpr const char* visiting = "self, f, on_a_thread = False";
DLSPAN_EXPORT_AS("Gate.visit_reading", visiting, visit<const Gate>);
DLSPAN_EXPORT_AS("Gate.visit_sharing", visiting, visit<Gate>, thread_safe);
DLSPAN_EXPORT_AS("Gate.visit_alone", visiting, visit<Gate>);
DLSPAN_PROPERTY("Gate.passes", &Gate::passes);

DLSPAN_EXPORT_AS("hypotenuse", "a[#...], b[#...] -> c[...]",
                 [](Span<const double> a, Span<const double> b, Span<double> c) {
                   dlspan::for_each(
                       [](double x, double y, double& z) { z = dlspan::sqrt(x * x + y * y); }, a, b,
                       c);
                 });

DLSPAN_EXPORT_AS("fail_with", "name", [](std::string_view name) {
  if (name == "domain_error") throw std::domain_error("it failed");
  if (name == "length_error") throw std::length_error("it failed");
  if (name == "range_error") throw std::range_error("it failed");
  if (name == "overflow_error") throw std::overflow_error("it failed");
  throw std::underflow_error("it failed");
});

}  // namespace
