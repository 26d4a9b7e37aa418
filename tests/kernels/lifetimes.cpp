// Kernels for the tests of leaks, failed allocations, exit and fork.
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <dlspan/dlspan.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace {

using dlspan::Context;
using dlspan::List;
using In = dlspan::Span<const float, 1>;
using Out = dlspan::Span<float, 1>;
using Tensor = dlspan::Tensor<float, 1>;

void copy(In x, Out y) {
  for (std::int64_t i = 0; i < x.size(); ++i) y[i] = x[i];
}
DLSPAN_EXPORT(copy, "x[n] -> y[n]");

DLSPAN_EXPORT_AS("read", "a[...], b[...], scale = 1.0",
                 [](dlspan::Span<const float>, dlspan::Span<const float>, double) {});
DLSPAN_EXPORT_AS("write", "x[n], y[n]", copy);

using Heads = dlspan::Span<float, 3, dlspan::UnitStride>;
DLSPAN_EXPORT_AS("heads", "q[t, h, d], k[t, g, d], v[t, g, d]", [](Heads, Heads, Heads) {});
DLSPAN_EXPORT_AS("with_context", "x[n], y[n]", [](Context&, In, Out) {});
DLSPAN_EXPORT_AS("with_text", "x[n], value", [](In, std::string_view) {});
DLSPAN_EXPORT_AS("with_dtype", "x[n], value", [](In, dlspan::DType) {});
DLSPAN_EXPORT_AS("with_real", "x[n], value", [](In, double) {});
DLSPAN_EXPORT_AS("with_size", "x[2 * value], value", [](In, int) {});
DLSPAN_EXPORT_AS("with_flag", "x[n], value = None", [](In, std::optional<bool>) {});
DLSPAN_EXPORT_AS("with_sizes", "x[...value], value", [](In, List<std::int64_t>) {});
DLSPAN_EXPORT_AS("with_lists", "xs[t][n], ys[t][n]", [](List<In>, List<Out>) {});
DLSPAN_EXPORT_AS("overloaded", "x[n]", [](dlspan::Span<double, 1>) {}, [](Out) {});

void refuse(In x, Out /*y*/) { DLSPAN_CHECK(x.size() < 0); }
DLSPAN_EXPORT(refuse, "x[n] -> y[n]");

Tensor refuse_late(Context& ctx, In x) {
  Tensor y = ctx.empty<float>(x.size());
  refuse(x, y);
  return y;
}
DLSPAN_EXPORT(refuse_late, "x[n]");

auto everything(Context& ctx, List<In> xs, const std::string& text, List<Out> /*ys*/) {
  const auto scratch = ctx.empty<float>(4);
  std::vector<Tensor> list;
  for (const In x : xs) list.push_back(ctx.empty<float>(x.size()));
  return std::tuple(ctx.empty<float>(4), std::move(list), text, 0.5);
}
DLSPAN_EXPORT(everything, "xs[t][n], text -> ys[t][n], one, several, echo, half");

/// The tensor that a C function makes.
Tensor adopt(std::uintptr_t maker) {
  static std::int64_t stride = 1;
  DlsManagedTensor* made = reinterpret_cast<DlsManagedTensor* (*)()>(maker)();
  made->tensor.strides = &stride;
  return Tensor(made);
}
DLSPAN_EXPORT(adopt, "maker");

/// Never returns. It asks for memory, and so for the GIL, all the time.
void churn(Context& ctx, In x) {
  while (!ctx.empty<float>(x.size()).empty()) usleep(100);
}
DLSPAN_EXPORT(churn, "x[n]");

std::atomic<bool> python_has_ended;

/// Keeps the process alive after Python's end, for daemon threads to notice it.
int linger_at_exit() {
  return std::atexit([] {
    python_has_ended = true;
    usleep(100'000);
  });
}
DLSPAN_EXPORT(linger_at_exit, "");

/// First needs the GIL when there is no interpreter left.
void outlive_python(Context& ctx) {
  while (!python_has_ended) usleep(100);
  const Tensor late = ctx.empty<float>(4);
}
DLSPAN_EXPORT(outlive_python, "");

/// With a descriptor in its environment, loading says that it has begun and takes a while.
[[gnu::constructor]] void load_slowly() {
  const char* pipe = std::getenv("LIFETIMES_LOADING");
  if (pipe != nullptr && write(int(std::strtol(pipe, nullptr, 10)), "", 1) == 1) usleep(200'000);
}

}  // namespace
