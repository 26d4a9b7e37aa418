// Kernels that call back, warn, or take strings.
#include <complex>
#include <cstdint>
#include <dlspan/dlspan.hpp>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

using dlspan::Callback;
using dlspan::Context;
using dlspan::Span;
using std::int64_t;

using In = Span<const double, 1>;
using Out = Span<double, 1>;
using Real = Callback<double(double)>;
using Objective = Callback<double(In)>;
using Update = Callback<void(Out)>;

namespace {

int64_t unwound = 0;
Real kept;
std::optional<dlspan::Tensor<double, 1>> global;

struct Unwinding {
  ~Unwinding() { ++unwound; }
};

void map(In x, const Real& f, Out y) {
  const Unwinding guard;
  for (int64_t i = 0; i < x.size(); ++i) y(i) = f(x(i));
}

void map_in_parallel(Context& ctx, In x, const Real& f, Out y) {
  ctx.parallel_for(x.size(), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) y(i) = f(x(i));
  });
}

double on_own_thread(const Real& f) {
  double result = 0;
  std::exception_ptr failure;
  std::thread([&] {
    try {
      result = f(2);
    } catch (...) {
      failure = std::current_exception();
    }
  }).join();
  if (failure) std::rethrow_exception(failure);
  return result;
}

void swallow(const Real& f) {
  for (int i = 0; i < 3; ++i) {
    try {
      f(i);
    } catch (...) {  // NOLINT(bugprone-empty-catch)
    }
  }
}

int64_t count_if(int64_t n, const std::optional<Callback<bool(int64_t)>>& keep) {
  int64_t count = 0;
  for (int64_t i = 0; i < n; ++i) count += !keep || (*keep)(i) ? 1 : 0;
  return count;
}

using Complex = std::complex<double>;

Complex mixed(const Callback<Complex(bool, std::uint64_t, float, Complex)>& f) {
  return f(true, ~std::uint64_t{0}, 0.5F, {1, 2});
}

int narrow(const Callback<std::int8_t()>& f) { return f(); }

void map_rows(Context& ctx, Span<const double, 2> x, const Objective& f, bool parallel, Out y) {
  ctx.parallel_for(y.size(), parallel ? 1 : y.size(), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) y(i) = f(x.row(i));
  });
}

Out span_over(double* data, int64_t size, int64_t stride = 1) { return {data, 1, &size, &stride}; }

/// Three rounds, over [round, round + 1, ...] in memory of each kind.
double visit(Context& ctx, int where, const Objective& f) {
  double sum = 0;
  for (int round = 0; round < 3; ++round) {
    double stack[8] = {};
    std::vector<double> heap(4);
    const auto tensor = ctx.empty<double>(4);
    const Out choices[] = {span_over(stack, 4, 2), span_over(heap.data(), 4), tensor};
    const Out x = choices[where];
    for (int i = 0; i < 4; ++i) x(i) = round + i;
    sum += f(x);
  }
  return sum;
}

auto update_allocated(Context& ctx, const Update& f) {
  auto tensor = ctx.empty<double>(4);
  f(tensor);
  return tensor;
}

void update_stack(const Update& f, Out y) {
  double stack[8] = {0, -1, 1, -1, 2, -1, 3, -1};
  f(span_over(stack, 4, 2));
  f(span_over(stack, 4, 2));
  for (int i = 0; i < 8; ++i) y(i) = stack[i];
}

void update_output(In x, const Update& f, Out y) {
  for (int64_t i = 0; i < x.size(); ++i) y(i) = x(i);
  f(y);
}

/// Shows ones, then twos, and leaves threes.
void count_in(Out x, const Update& f) {
  for (double& each : x) each = 1;
  for (int round = 0; round < 2; ++round) {
    f(x);
    for (double& each : x) ++each;
  }
}

auto count_in_allocated(Context& ctx, const Update& f) {
  auto tensor = ctx.empty<double>(4);
  count_in(tensor, f);
  return tensor;
}

/// Each task counts in a row of its own.
void count_in_rows(Context& ctx, const Update& f, Span<double, 2> work) {
  ctx.parallel_for(work.extent(0), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) count_in(work.row(i), f);
  });
}

struct Counter {
  dlspan::Tensor<double, 1> counts;
};

int byte_of_bool(const Callback<void(Span<bool, 0>)>& f) {
  bool flag = false;
  f(Span<bool, 0>(&flag, 0, nullptr, nullptr));
  return *reinterpret_cast<const unsigned char*>(&flag);
}

double sum_after(In x, const Callback<void()>& f) {
  f();
  double sum = 0;
  for (int64_t i = 0; i < x.size(); ++i) sum += x(i);
  return sum;
}

void warn_each(Context& ctx, In x, bool fails, Out y) {
  ctx.parallel_for(x.size(), 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (x(i) < 0) ctx.warn("got ", static_cast<int>(x(i)));
      y(i) = x(i);
    }
  });
  DLSPAN_CHECK(!fails);
}

void measure(In x, dlspan::List<std::string_view> names, std::string_view last, Out y) {
  for (int64_t i = 0; i < y.size(); ++i) y(i) = x(i) * double(names[i].size() + last.size());
}

}  // namespace

DLSPAN_EXPORT(map, "x[n], f -> y[n]");
DLSPAN_EXPORT(map_in_parallel, "x[n], f -> y[n]");
DLSPAN_EXPORT(on_own_thread, "f");
DLSPAN_EXPORT(swallow, "f");
DLSPAN_EXPORT(count_if, "n, keep = None");
DLSPAN_EXPORT(mixed, "f");
DLSPAN_EXPORT(narrow, "f");
DLSPAN_EXPORT(map_rows, "x[m, n], f, parallel = False -> y[m]");
DLSPAN_EXPORT(visit, "where, f");
DLSPAN_EXPORT(update_allocated, "f");
DLSPAN_EXPORT(update_stack, "f -> y[8]");
DLSPAN_EXPORT(update_output, "x[n], f -> y[n]");
DLSPAN_EXPORT_AS("show_and_clear", "x[n], f -> y[n] aliases x",
                 [](In x, const Objective& f, Out y) {
                   f(x);
                   for (double& each : y) each = 0;
                 });
DLSPAN_EXPORT_AS("update_on_own_thread", "x[n], f", [](Out x, const Update& f) {
  std::thread([&] {
    try {
      f(x);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the call raises it
    }
  }).join();
});
DLSPAN_EXPORT(count_in, "x[n], f");
DLSPAN_EXPORT(count_in_allocated, "f");
DLSPAN_EXPORT(count_in_rows, "f -> work[2, 4] scratch");
DLSPAN_EXPORT_AS("count_in_given_rows", "f, work[2, 4]", count_in_rows);
DLSPAN_EXPORT_AS("count_in_scratch", "f -> work[4] scratch",
                 [](const Update& f, Out work) { count_in(work, f); });
DLSPAN_EXPORT_AS("update_rows", "x[m, n], f", [](Span<double, 2> x, const Update& f) {
  for (int64_t i = 0; i < x.extent(0); ++i) f(x.row(i));
});
DLSPAN_EXPORT_AS("count_in_global", "f",
                 [](Context& ctx, const Update& f) { global = count_in_allocated(ctx, f); });
DLSPAN_EXPORT_AS("free_global", "", [] { global.reset(); });
DLSPAN_EXPORT_AS("count_apart", "f", [](Context& ctx, const Update& f) {
  ctx.parallel_for(2, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) count_in_allocated(ctx, f);
  });
});
DLSPAN_EXPORT_AS("update_twice", "x[n], f",
                 [](Out x, const Callback<void(Out, Out)>& f) { f(x, x); });
DLSPAN_CLASS(Counter);
DLSPAN_EXPORT_AS("Counter", "f",
                 [](Context& ctx, const Update& f) { return Counter{count_in_allocated(ctx, f)}; });
DLSPAN_EXPORT_AS("Counter.clear", "self", [](Counter& self) {
  for (double& each : self.counts) each = 0;
});
DLSPAN_EXPORT(byte_of_bool, "f");
DLSPAN_EXPORT(sum_after, "x[n], f");
DLSPAN_EXPORT_AS("unwound", "", [] { return unwound; });
DLSPAN_EXPORT_AS("keep", "f", [](const Real& f) { return (kept = f)(1); });
DLSPAN_EXPORT_AS("call_kept", "", [] { return kept(1); });

// To serve as callbacks.
DLSPAN_EXPORT_AS("power", "x, times = 2 where x >= 0", [](Context& ctx, double x, int times) {
  if (x == 7) ctx.warn("seven");
  return times == 2 ? x * x : x;
});
DLSPAN_EXPORT_AS("is_odd", "i", [](std::int8_t i) { return i % 2 == 1; });
DLSPAN_EXPORT_AS("first_and_last", "x[4]", [](In x) { return x(0) + x(3); });
DLSPAN_EXPORT_AS(
    "first_packed", "x[n]", [](Span<const double, 1, dlspan::Contiguous> x) { return x(0); },
    dlspan::convert);
DLSPAN_EXPORT_AS("negate", "x[n]", [](Out x) {
  for (int64_t i = 0; i < x.size(); ++i) x(i) = -x(i);
});

DLSPAN_EXPORT(warn_each, "x[n], fails = False -> y[n]", dlspan::pure);
DLSPAN_EXPORT(measure, "x[n], names[n], last = '' -> y[n]", dlspan::pure);
DLSPAN_EXPORT_AS("reverse", "names = ()", [](const std::vector<std::string>& names) {
  return std::vector<std::string>(names.rbegin(), names.rend());
});
DLSPAN_EXPORT_AS("bytes_of", "text", [](std::string_view text) {
  return std::vector<std::uint8_t>(text.begin(), text.end());
});
