#include <gtest/gtest.h>

#include <array>
#include <complex>
#include <dlspan/call.hpp>
#include <dlspan/dlspan.hpp>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "failures.hpp"
#include "table.hpp"

namespace dlspan {
namespace {

using Objective = Callback<double(Span<const double, 1>, int)>;

Objective kept_objective;

double sum_rows(Context& ctx, Span<const double, 2> x, const std::optional<Objective>& f) {
  if (!f) ctx.warn("no function for ", x.extent(0), " rows");
  if (!f) return 0;
  kept_objective = *f;
  std::array<double, 2> each{};
  ctx.parallel_for(2, 1, [&](std::int64_t begin, std::int64_t end) {
    for (auto i = begin; i < end; ++i) each.at(i) = (*f)(x.row(i), static_cast<int>(i));
  });
  return each[0] + each[1];
}

double pick(Span<const double, 1> row, std::int64_t i) { return row(i); }
std::complex<float> at_one(const Callback<std::complex<float>(int)>& f) { return f(1); }
std::vector<std::string> twice(List<const char*> names) { return {names[0], names[0]}; }
std::string echo(std::string_view text) { return std::string(text); }

struct Callbacks : ::testing::Test {
  LibraryTable table;
  LoadedLibrary library{table.add("sum_rows", "x[2, n], f = None", sum_rows)
                            .add("pick", "row[n], i", pick)
                            .add("at_one", "f", at_one)
                            .add("twice", "names[1]", twice)
                            .add("echo", "text", echo)
                            .library};
  const std::array<double, 4> values{1, 2, 3, 4};

  double sum_with(const Argument& f) {
    return library["sum_rows"](make_span(values.data(), 2, 2), f).get<double>();
  }
};

TEST_F(Callbacks, AreFunctionsLambdasOrKernels) {
  EXPECT_EQ(sum_with(pick), 5);
  EXPECT_EQ(sum_with(library["pick"]), 5);
  EXPECT_EQ(sum_with([&](Span<const double> row, double) {
              return int(row.data_handle() - values.data());
            }),
            2);
  const auto turn = [](std::complex<double> z) { return z * std::complex(0.0, 2.0); };
  EXPECT_EQ(library["at_one"](turn).get<std::complex<double>>(), std::complex(0.0, 2.0));
}

TEST_F(Callbacks, ThatDoNotFitAreRefused) {
  EXPECT_FAILURE(TYPE, "sum_rows(): f: expected a function or a kernel, got int", sum_with(1));
  EXPECT_FAILURE(TYPE, "got a function (writable float64 tensor, int32) -> float64",
                 sum_with([](Span<double, 1>, int) { return 0.0; }));
  EXPECT_FAILURE(TYPE, "got the kernel echo(str) -> str", sum_with(library["echo"]));
  EXPECT_FAILURE(TYPE, "cannot be a callback itself", sum_with(library["at_one"]));
}

TEST_F(Callbacks, ThrowThroughTheKernel) {
  EXPECT_THROW(sum_with([](Span<const double, 1>, int) -> double { throw std::range_error(""); }),
               std::range_error);
}

TEST_F(Callbacks, RefuseAfterTheCall) {
  EXPECT_EQ(sum_with(pick), 5);
  EXPECT_FAILURE(RUNTIME, "kept past the call", kept_objective(make_span(values.data(), 4), 0));
}

TEST_F(Callbacks, WarningsComeWithTheResults) {
  EXPECT_EQ(library["sum_rows"](make_span(values.data(), 2, 2)).warnings(),
            std::vector<std::string>{"sum_rows(): no function for 2 rows"});
}

TEST_F(Callbacks, StringsComeInListsAndAsPaths) {
  using Strings = std::vector<std::string>;
  EXPECT_EQ(library["twice"](std::array{"a"}).get<Strings>(), (Strings{"a", "a"}));
  EXPECT_EQ(library["echo"](std::filesystem::path("a/b")).get<std::string>(), "a/b");
  const std::array paths{std::filesystem::path("a/b")};
  EXPECT_EQ(library["twice"](paths).get<Strings>(), (Strings{"a/b", "a/b"}));
}

TEST_F(Callbacks, CannotBePure) {
  table.exports.front().promises = DLS_PROMISE_PURE;
  EXPECT_FAILURE(LOAD, "no framework can record or trace the callback f",
                 const LoadedLibrary refused(table.library));
}

}  // namespace
}  // namespace dlspan
