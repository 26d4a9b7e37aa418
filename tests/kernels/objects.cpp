// Classes, and memory that is kept or adopted.
#include <atomic>
#include <dlspan/dlspan.hpp>
#include <memory>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

using dlspan::Context;
using dlspan::Span;
using std::int64_t;

namespace {

std::atomic<int> alive = 0;

/// A member that counts the objects, and the owners, that exist.
struct Counted {
  Counted() { ++alive; }
  Counted(const Counted& /*other*/) { ++alive; }
  Counted& operator=(const Counted&) = default;
  ~Counted() { --alive; }
};

/// Holds a call open: it sets flags[0], and waits for flags[1].
void pause_at(Span<int, 1> flags) {
  std::atomic_ref(flags[0]).store(1);
  while (std::atomic_ref(flags[1]).load() == 0) std::this_thread::yield();
}

struct Table {
  dlspan::Tensor<const double, 1, dlspan::Strided> values;
  Counted counted{};
};
DLSPAN_CLASS(Table, "Looks values up.");

}  // namespace

namespace tally {

struct Counter {
  void add(int64_t amount) { total += amount; }
  [[nodiscard]] int64_t get() const noexcept { return total; }

  int64_t total;
  std::string label;
  Counted counted{};
};

/// It can be neither copied nor moved.
struct Token {
  std::atomic<int> uses = 0;
  Counted counted{};
};
DLSPAN_CLASS(Token);

}  // namespace tally

using tally::Counter;
using tally::Token;
DLSPAN_CLASS(tally::Counter);

namespace {

/// Writes into what it keeps, and lets go of that on a thread of its own.
struct Sink {
  explicit Sink(dlspan::Tensor<float, dlspan::any_rank, dlspan::Strided> kept)
      : target(std::move(kept)) {}
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  ~Sink() {
    std::thread([this] { target = {}; }).join();
  }

  dlspan::Tensor<float, dlspan::any_rank, dlspan::Strided> target;
};
DLSPAN_CLASS(Sink);

/// Its copies share what it keeps, which it reads once more as it goes.
struct Shelf {
  ~Shelf() {
    if (item && !item->empty()) last_seen = (*item)[item->size() - 1];
  }

  static inline float last_seen = 0;
  std::shared_ptr<dlspan::Tensor<float, 1, dlspan::Strided>> item{};
  Counted counted{};
};
DLSPAN_CLASS(Shelf);

}  // namespace

DLSPAN_EXPORT_AS("alive", "", [] { return alive.load(); });

DLSPAN_EXPORT_AS("Table", "values[n]", "Keeps the values.",
                 [](Context& ctx, Span<const double, 1> values) {
                   return std::make_unique<Table>(Table{ctx.keep(values)});
                 });
DLSPAN_EXPORT_AS("Table.at", "self, i", "One value.", [](const Table& self, int i) {
  if (i < 0 || i >= self.values.size()) throw std::out_of_range("no such value");
  return self.values[i];
});
DLSPAN_EXPORT_AS("Table.__len__", "self", [](const Table& self) { return self.values.size(); });
DLSPAN_EXPORT_AS("Table.doubled", "self", [](Context& ctx, const Table& self) {
  auto out = ctx.empty<double>(self.values.size());
  for (int64_t i = 0; i < out.size(); ++i) out[i] = 2 * self.values[i];
  return out;
});

template <class Index>
void take(const Table& self, Span<const Index, 1> indices, Span<double, 1> out) {
  for (int64_t i = 0; i < out.size(); ++i) out[i] = self.values[indices[i]];
}
DLSPAN_EXPORT_AS("Table.take", "self, indices[m] -> out[m]", take<int>, take<int64_t>);
DLSPAN_EXPORT_AS("Table.dot", "self, x[n] -> y[]",
                 [](const Table& self, Span<const double, 1> x, Span<double, 0> y) {
                   y() = std::inner_product(x.begin(), x.end(), self.values.begin(), 0.0);
                 });
DLSPAN_EXPORT_AS("Table.of_row", "matrix[m, n], row",
                 [](Context& ctx, Span<const double, 2> matrix, int row) {
                   return Table{ctx.keep(matrix.row(row))};
                 });
DLSPAN_EXPORT_AS("Table.of_any", "values[n]", dlspan::convert,
                 [](Context& ctx, Span<const double, 1> values) {
                   return Table{ctx.keep(values)};
                 });
DLSPAN_EXPORT_AS("Table.__getstate__", "self", [](Context& ctx, const Table& self) {
  return ctx.adopt(std::vector<double>(self.values.begin(), self.values.end()));
});

DLSPAN_EXPORT_AS("Counter", "start = 0", [](int64_t start) {
  DLSPAN_CHECK(start >= 0, "it is negative");
  return Counter{start, "new"};
});
DLSPAN_EXPORT_AS("Counter.add", "self, amount = 1", &Counter::add);
DLSPAN_EXPORT_AS("Counter.get", "self", &Counter::get);
DLSPAN_EXPORT_AS("Counter.label", "self", [](const Counter& self) { return self.label.c_str(); });
DLSPAN_EXPORT_AS("Counter.absorb", "self, other = None", [](Counter& self, Counter* other) {
  if (other != nullptr) self.total += std::exchange(other->total, 0);
});
DLSPAN_EXPORT_AS("Counter.change_slowly", "self, flags[2]", [](Counter& self, Span<int, 1> flags) {
  pause_at(flags);
  return ++self.total;
});
DLSPAN_EXPORT_AS("Counter.read_slowly", "self, flags[2]",
                 [](const Counter& self, Span<int, 1> flags) {
                   pause_at(flags);
                   return self.total;
                 });
DLSPAN_EXPORT_AS("Counter.__getstate__", "self -> total, label",
                 [](const Counter& self) { return std::pair(self.total, self.label); });
DLSPAN_EXPORT_AS("Counter.__setstate__", "total, label",
                 [](int64_t total, const std::string& label) {
                   return Counter{total, label + " again"};
                 });
DLSPAN_EXPORT_AS("total", "a, b = None", [](const Counter& a, const Counter* b) {
  return a.total + (b != nullptr ? b->total : 0);
});
DLSPAN_EXPORT_AS("maybe_counter", "start", [](int64_t start) {
  return start < 0 ? std::nullopt : std::optional(Counter{start, "maybe"});
});

DLSPAN_EXPORT_AS("token", "exists = True",
                 [](bool exists) { return exists ? std::make_unique<Token>() : nullptr; });
DLSPAN_EXPORT_AS("Token.use", "self", [](Token& self) { return ++self.uses; });
DLSPAN_EXPORT_AS("Token.__copy__", "self", [](const Token& self) {
  auto copy = std::make_unique<Token>();
  copy->uses = self.uses.load();
  return copy;
});
DLSPAN_EXPORT_AS("several", "text -> counter, text_back, token", [](const std::string& text) {
  // A null pointer fails as it is stored, and a byte that is not UTF-8 as it is decoded.
  const char* back = text == "null" ? nullptr : text == "bad" ? "\xff" : "fine";
  return std::tuple(Counter{1, text}, back, std::make_unique<Token>());
});

DLSPAN_EXPORT_AS("Sink", "target[...]", [](Context& ctx, Span<float> target) {
  return std::make_unique<Sink>(ctx.keep(target));
});
DLSPAN_EXPORT_AS("sink_and_output", "n -> y[n]", [](Context& ctx, int /*n*/, Span<float> y) {
  return std::make_unique<Sink>(ctx.keep(y));
});
DLSPAN_EXPORT_AS("Sink.fill", "self, value", [](Sink& self, float value) {
  dlspan::for_each([value](float& x) { x = value; }, self.target);
});

DLSPAN_EXPORT_AS("Shelf", "", [] { return Shelf{}; });
DLSPAN_EXPORT_AS("Shelf.put", "self, item[n]", [](Context& ctx, Shelf& self, Span<float, 1> item) {
  self.item = std::make_shared<dlspan::Tensor<float, 1, dlspan::Strided>>(ctx.keep(item));
});
DLSPAN_EXPORT_AS("Shelf.take", "self",
                 [](Shelf& self) { return std::move(*std::exchange(self.item, nullptr)); });
DLSPAN_EXPORT_AS("Shelf.share", "self", [](const Shelf& self) { return self; });
DLSPAN_EXPORT_AS("Shelf.share_with", "self, other",
                 [](const Shelf& self, Shelf& other) { other.item = self.item; });
DLSPAN_EXPORT_AS("Shelf.add", "self, xs[t][n]",
                 [](const Shelf& self, const std::vector<Span<const float, 1>>& xs) {
                   for (const auto& x : xs) (*self.item)[0] += x[0];
                 });
DLSPAN_EXPORT_AS("Shelf.lend", "self", [](Context& ctx, const Shelf& self) {
  return ctx.adopt(self.item->data_handle(), self.item, self.item->size());
});
DLSPAN_EXPORT_AS("Shelf.show", "self", [](Context& ctx, const Shelf& self) {
  const float* items = self.item->data_handle();
  return ctx.adopt(items, self.item, self.item->size());
});
DLSPAN_EXPORT_AS("Shelf.last_seen", "", [] { return Shelf::last_seen; });

DLSPAN_EXPORT_AS("same", "x[#...]", [](Context& ctx, Span<const float> x) { return ctx.keep(x); });
DLSPAN_EXPORT_AS("same_written", "x[n]",
                 [](Context& ctx, Span<float, 1> x) { return ctx.keep(x); });
DLSPAN_EXPORT_AS("keep_briefly", "x[n] -> y[n]",
                 [](Context& ctx, Span<const float, 1> x, Span<float, 1> y) {
                   dlspan::cast(ctx.keep(x), y);
                 });
DLSPAN_EXPORT_AS("keep_scratch", "", [](Context& ctx) { return ctx.keep(ctx.empty<float>(3)); });
DLSPAN_EXPORT_AS("keep_on_a_thread", "x[n]", [](Context& ctx, Span<const float, 1> x) {
  bool is_refused = false;
  std::thread([&] {
    try {
      static_cast<void>(ctx.keep(x));
    } catch (...) {
      is_refused = true;
    }
  }).join();
  return is_refused;
});

DLSPAN_EXPORT_AS("iota", "n -> values, address", [](Context& ctx, int n) {
  std::vector<int> values(n);
  std::iota(values.begin(), values.end(), 0);
  const auto address = reinterpret_cast<std::uintptr_t>(values.data());
  return std::pair(ctx.adopt(std::move(values)), address);
});
DLSPAN_EXPORT_AS("grid", "n, rows, columns",
                 [](Context& ctx, int n, int64_t rows, int64_t columns) {
                   std::vector<float> values(n);
                   std::iota(values.begin(), values.end(), 0.0F);
                   return ctx.adopt(std::move(values), rows, columns);
                 });

namespace {

struct Block {
  Block() { std::iota(values, values + 32, 0.0F); }
  alignas(64) float values[32];
  Counted counted;
};

}  // namespace

DLSPAN_EXPORT_AS("owned", "offset, fails = False", [](Context& ctx, int offset, bool fails) {
  auto block = std::make_unique<Block>();
  auto tensor = ctx.adopt(block->values + offset, std::move(block), 2, 3);
  DLSPAN_CHECK(!fails, "it was told to fail");
  return tensor;
});
DLSPAN_EXPORT_AS("transposed", "offset", [](Context& ctx, int offset) {
  const auto block = std::make_shared<Block>();
  const int64_t shape[] = {3, 2};
  const int64_t strides[] = {1, 3};
  return ctx.adopt(Span<const float>(block->values + offset, 2, shape, strides), block);
});
