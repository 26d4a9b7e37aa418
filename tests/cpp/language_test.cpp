// Conditions, choices, lists of real numbers and complex numbers: at load, and from a C++ caller.
#include <complex>
#include <dlspan/call.hpp>
#include <dlspan/export.hpp>
#include <string_view>
#include <tuple>

#include "failures.hpp"
#include "signatures.hpp"

namespace dlspan {
namespace {

using Reals = std::vector<double>;
using Number = std::complex<double>;
using Text = std::string_view;
enum class Mode { reflect, wrap };
enum class Power { one = 1, two = 2 };
DLSPAN_ENUM(Power, one = "wrap", two);

template <class T>
struct Holder {
  enum class Unused { a, b };
};

TEST(Conditions, WellFormedOnesLoad) {
  EXPECT_EQ(fault("where 1 < 2", takes<>), "");
  EXPECT_EQ(fault("x[n], where (n) > 0,", takes<In>), "");
  EXPECT_EQ(fault("x[n], k, where -n <= k", takes<In, int>), "");
  EXPECT_EQ(fault("x[n], k = 1 where -n<k<-1", takes<In, int>), "");
  EXPECT_EQ(fault("x[n] -> y[n // 2, n % 2], where n >= 2", takes<In, Out>), "");
  EXPECT_EQ(fault("x[...] where stride(x, -64) != stride(x, 63)", takes<In>), "");
}

TEST(Conditions, TheirWordsRemainNames) {
  EXPECT_EQ(fault("where", takes<int>), "");
  EXPECT_EQ(fault("where -> y[where]", takes<int, Out>), "");
  EXPECT_EQ(fault("size, stride, where = 1 -> y[size, stride, where]", takes<int, int, int, Out>),
            "");
  EXPECT_EQ(fault("x[out, in], where[in] -> size[out]: where like where", takes<In, In, Out>), "");
  EXPECT_EQ(fault("x[n] -> y[n], where", [](In, Out) { return 0; }), "");
  EXPECT_EQ(fault("k, where where where > k", takes<int, int>), "");
  EXPECT_EQ(fault("where in ('a')", takes<Text>), "");
}

TEST(Conditions, SyntaxErrorsPointAtThePlace) {
  EXPECT_TRUE(says(fault("x[n] where", takes<In>), "expected a name or an integer", ""));
  EXPECT_TRUE(says(fault("x[n] where n = 1", takes<In>), "expected one of ==", "= 1"));
  EXPECT_TRUE(says(fault("x[n] where n > 0 and n < 9", takes<In>), "expected ','", "and n < 9"));
  EXPECT_TRUE(
      says(fault("x[n] where n > 0 -> y[n]", takes<In, Out>), "after the outputs", "-> y[n]"));
  EXPECT_TRUE(says(fault("x[n] where stride(x) > 0", takes<In>), "expected ','", ") > 0"));
  EXPECT_TRUE(says(fault("x[n] where stride(x, n) > 0", takes<In>), "an axis", "n) > 0"));
  EXPECT_TRUE(
      says(fault("x[n] where len(x) > 0", takes<In>), "size, stride, max_offset", "len(x) > 0"));
  EXPECT_TRUE(says(fault("x[n] -> y[size(x)]", takes<In, Out>), "only in a condition", "size(x)]"));
  EXPECT_TRUE(says(fault("x[-1]", takes<In>), "expected an extent", "-1]"));
}

TEST(Conditions, WhatNoCallCouldEvaluateIsRefused) {
  using Ins = List<In>;
  EXPECT_TRUE(says(fault("x[n] where m > 0", takes<In>), "no extent or parameter", "m > 0"));
  EXPECT_TRUE(says(fault("x[...a] where a > 0", takes<In>), "no extent or parameter", "a > 0"));
  EXPECT_TRUE(says(fault("x[_] where _ > 0", takes<In>), "'_' cannot stand", "_ > 0"));
  EXPECT_TRUE(says(fault("x[n] where x > 0", takes<In>), "its size or stride", "x > 0"));
  EXPECT_TRUE(says(fault("eps where 2 * eps > 0", takes<float>), "is of integers", "eps > 0"));
  EXPECT_TRUE(says(fault("k where k + 0.5 > 0", takes<int>), "only be compared", "0.5 > 0"));
  EXPECT_TRUE(says(fault("k where k in ()", takes<int>), "expected a name", ")"));
  EXPECT_TRUE(says(fault("k where k > 0 or k", takes<int>), "expected one of", ""));
  EXPECT_TRUE(says(fault("k where size(k) > 0", takes<int>), "no tensor parameter", "k) > 0"));
  EXPECT_TRUE(says(fault("x[n] where stride(x, 1) > 0", takes<In>), "x[n] has no axis 1"));
  EXPECT_TRUE(
      says(fault("x[...] where stride(x, -3) > 0", takes<Span<const float, 2>>), "no axis"));
  EXPECT_TRUE(says(fault("a[t][n], b[u][m] where n < m", takes<Ins, Ins>), "alike", "n < m"));
  EXPECT_TRUE(says(fault("x[n // 2]", takes<In>), "nothing determines 'n'"));
  EXPECT_TRUE(says(fault("x[n % 2]", takes<In>), "nothing determines 'n'"));
}

TEST(Conditions, HaveLimits) {
  std::string chain = "k where k";
  for (int i = 0; i < 255; ++i) chain += "<=k";
  EXPECT_EQ(fault(chain, takes<int>), "");
  EXPECT_TRUE(says(fault(chain + ", k > 0", takes<int>), "at most 255 comparisons"));
  EXPECT_TRUE(says(fault("k where " + std::string(9000, '-') + "k > 0", takes<int>), "64 deep"));
}

TEST(DerivedDefaults, FollowFromWhatEveryCallHas) {
  using Maybe = std::optional<In>;
  EXPECT_EQ(fault("x[2 * d], a = d, b = (a + 1) // 2 -> y[b]", takes<In, int, int, Out>), "");
  EXPECT_EQ(fault("a = inf, b = -inf, c = 1e3", takes<float, float, float>), "");
  EXPECT_TRUE(says(fault("x[n], k = m", takes<In, int>), "no extent or parameter", "m"));
  EXPECT_TRUE(says(fault("x[n], k = n +", takes<In, int>), "expected an extent", ""));
  EXPECT_TRUE(says(fault("x[n], k = n", takes<In, float>), "only an integer's", "n"));
  EXPECT_TRUE(says(fault("a = b, b = a", takes<int, int>), "cannot use 'b'", "b, b = a"));
  EXPECT_TRUE(says(fault("x[n] = None, k = n", takes<Maybe, int>), "cannot use 'n'", "n"));
  EXPECT_TRUE(says(fault("x[#n], k = n", takes<In, int>), "cannot use 'n'", "n"));
  EXPECT_TRUE(says(fault("x[d + k], k = d", takes<In, int>), "cannot use 'd'", "d"));
  EXPECT_TRUE(says(fault("xs[t][n], k = n", takes<List<In>, int>), "may differ", "n"));
}

TEST(Scratch, IsAPlainOutputAtTheEnd) {
  EXPECT_EQ(fault("x[n] -> scratch[n], w[n] scratch", takes<In, Out, Out>), "");
  EXPECT_TRUE(says(fault("x[n] -> w[n] scratch, y[n]", takes<In, Out, Out>), "after", "y[n]"));
  EXPECT_TRUE(says(fault("x[n] scratch", takes<Out>), "expected ','", "scratch"));
  EXPECT_TRUE(says(fault("x[n] -> w[n] scratch aliases x", takes<In, Out>), "one tensor"));
  EXPECT_TRUE(says(fault("x[n] -> w[n][n] scratch", takes<In, List<Out>>), "one tensor"));
  EXPECT_TRUE(says(fault("x[n] -> w[n] scratch where size(w) > 0", takes<In, Out>), "is scratch"));
}

enum class Norm { inf, neg_inf };
enum class Shape { k2D, kMeans, v10 };
enum class Sign { plus, minus };
DLSPAN_ENUM(Sign, plus = "-", minus);

TEST(Choices, NeverGuessAnEnumerator) {
  const auto lacks = [](const std::string& message, const char* choice) {
    return says(message, concat("no enumerator was found for '", choice, "'"));
  };
  EXPECT_EQ(fault("m in ('2d', 'kmeans', 'v1.0')", takes<Shape>), "");
  EXPECT_EQ(fault("m in ('reflect!', '')", takes<Mode>), "");
  EXPECT_TRUE(lacks(fault("m in ('wrap', '+')", takes<Mode>), "+"));
  EXPECT_TRUE(lacks(fault("m in ('größe')", takes<Mode>), "größe"));
  EXPECT_TRUE(lacks(fault("m in ('wrap (fast)')", takes<Mode>), "wrap (fast)"));
  EXPECT_TRUE(lacks(fault("m in ('inf', '-inf')", takes<Norm>), "-inf"));
  EXPECT_TRUE(lacks(fault("m in ('v10', 'v1.0')", takes<Shape>), "v1.0"));
  EXPECT_TRUE(lacks(fault("m in ('-', '+')", takes<Sign>), "+"));
}

TEST(Choices, FitTheirParameter) {
  EXPECT_EQ(fault("m: str in ('wrap', \"reflect\",) = 'wrap'", takes<Mode>), "");
  EXPECT_EQ(fault("m in ('a', 'b')", takes<Holder<int>::Unused>), "");
  EXPECT_TRUE(says(fault("m", takes<Mode>), "name its enumerators", "m"));
  EXPECT_TRUE(says(fault("m in ()", takes<Mode>), "expected a quoted string", ")"));
  EXPECT_TRUE(says(fault("m in ('a', 'a')", takes<Text>), "a choice twice", "'a')"));
  EXPECT_TRUE(says(fault("m in ('+', '-', '*')", takes<Mode>), "no enumerator was found",
                   "'+', '-', '*')"));
  EXPECT_TRUE(says(fault("m in ('a', 'b')", takes<Power>), "no enumerator was found for 'a'"));
  EXPECT_TRUE(says(fault("m in ('a')", takes<int>), "only an enum or a string", "'a')"));
  EXPECT_TRUE(says(fault("m in ('a', 'b') = 'c'", takes<Text>), "must be 'a' or 'b'"));
  EXPECT_TRUE(says(fault("m in ('wrap') = 0", takes<Mode>), "must be 'wrap'"));
  EXPECT_TRUE(says(fault("m in ('wrap') -> y[m]", takes<Mode, Out>), "cannot be an extent"));
}

TEST(Numbers, FitTheirParameter) {
  EXPECT_EQ(fault("z: complex128 = -1e-3J, w: list[float] = [1, .5]", takes<Number, Reals>), "");
  EXPECT_TRUE(says(fault("z = 1j", takes<double>), "does not fit its type, float64"));
  EXPECT_TRUE(says(fault("z = 1 + 2", takes<Number>), "an imaginary number", "2"));
  EXPECT_TRUE(says(fault("z = (1, 2)", takes<Number>), "does not fit its type, complex128"));
  EXPECT_TRUE(says(fault("w = 1.5", takes<Reals>), "does not fit its type, list of float64"));
  EXPECT_TRUE(says(fault("w = (1, 2j)", takes<Reals>), "integers or real numbers", "2j)"));
  EXPECT_TRUE(says(fault("w = (1.5,)", takes<List<int>>), "does not fit its type, list of int32"));
  EXPECT_TRUE(says(fault("w -> y[...w]", takes<Reals, Out>), "w cannot give extents"));
}

TEST(Features, AreThoseOfTheTypes) {
  EXPECT_EQ(detail::describe(takes<Mode>).features, DLS_FEATURE_CHOICE);
  EXPECT_EQ(detail::describe(takes<Reals>).features, DLS_FEATURE_REAL_LIST);
  EXPECT_EQ(detail::describe(+[] { return Number(); }).features, DLS_FEATURE_COMPLEX);
}

auto repeat(Mode mode, Text text, const Reals& reals, Number number, int k) {
  return std::tuple(mode == Mode::wrap, text, reals, number * double(k));
}
DLSPAN_EXPORT(repeat,
              "mode in ('reflect', 'wrap'), text in ('a', 'b') = 'b', reals = (0.5,), number = 1j, "
              "k = 1 where k > 0");

template <class... Arguments>
Results call_repeat(const Arguments&... arguments) {
  return LoadedLibrary(*dlspan_library())["repeat"](arguments...);
}

template <class... Arguments>
std::string refusal(const Arguments&... arguments) try {
  call_repeat(arguments...);
  return "";
} catch (const Error& error) {
  return error.what();
}

TEST(CallFromCpp, PassesChoicesListsAndComplexNumbers) {
  EXPECT_TRUE(call_repeat(Mode::wrap).get<bool>());
  EXPECT_FALSE(call_repeat("reflect").get<bool>());
  EXPECT_EQ(call_repeat("wrap", Holder<int>::Unused::a).get<std::string>(1), "a");
  EXPECT_EQ(call_repeat("wrap").get<Reals>(2), Reals{0.5});
  EXPECT_EQ(call_repeat("wrap", "a", std::vector{1.5F, 2.F}).get<Reals>(2), (Reals{1.5, 2}));
  EXPECT_EQ(call_repeat("wrap", "a", std::array{3, 4}).get<Reals>(2), (Reals{3, 4}));
  EXPECT_EQ(call_repeat("wrap").get<Number>(3), Number(0, 1));
  EXPECT_EQ(call_repeat("wrap", keyword("number", 3)).get<Number>(3), Number(3, 0));
  EXPECT_EQ(call_repeat("wrap", "a", Reals{}, std::complex<float>(1, 2), 2).get<Number>(3),
            Number(2, 4));
}

DLSPAN_EXPORT_AS("both", "a in ('reflect', 'wrap'), b in ('wrap', 'reflect')",
                 [](Text a, Text b) { return concat(a, " ", b); });

TEST(CallFromCpp, BindsAnEnumToEachListOfChoicesAgainAndAgain) {
  const LoadedKernel both = LoadedLibrary(*dlspan_library())["both"];
  EXPECT_EQ(both(Mode::wrap, Mode::wrap).get<std::string>(), "wrap wrap");
  EXPECT_EQ(both(Mode::reflect, Mode::wrap).get<std::string>(), "reflect wrap");
  EXPECT_EQ(both(Power::one, Power::one).get<std::string>(), "wrap wrap");
  EXPECT_THROW(both(Holder<int>::Unused::a, Mode::wrap), Error);
}

DLSPAN_EXPORT_AS("signed", "sign in ('minus', '-')", [](Sign sign) { return int(sign); });
DLSPAN_EXPORT_AS("by_place", "sign in ('<', '>')", [](Mode mode) { return int(mode); });

TEST(CallFromCpp, AnEnumGoesByPlaceOnlyIfTheKernelsDoes) {
  enum class Own { minus, plus };
  const LoadedLibrary library(*dlspan_library());
  EXPECT_EQ(library["by_place"](Own::plus).get<int>(), 1);
  EXPECT_EQ(library["signed"](Own::minus).get<int>(), int(Sign::minus));
  EXPECT_THROW(library["signed"](Own::plus), Error);
}

TEST(CallFromCpp, RefusesAsPythonDoes) {
  EXPECT_EQ(refusal("edge"), "repeat(): mode: expected 'reflect' or 'wrap', got 'edge'");
  EXPECT_EQ(refusal(1), "repeat(): mode: expected 'reflect' or 'wrap', got int");
  EXPECT_TRUE(says(refusal(Power::two), "got an enum's value 2"));
  EXPECT_TRUE(says(refusal("wrap", "a", 1.5), "expected a list of floats, got float"));
  EXPECT_TRUE(says(refusal("wrap", keyword("number", true)), "expected a complex, got bool"));
  EXPECT_TRUE(says(refusal("wrap", keyword("k", Number())), "expected an int, got complex"));
  EXPECT_EQ(refusal("wrap", keyword("k", 0)), "repeat(): the condition k > 0 fails: k is 0");
}

DLSPAN_EXPORT_AS("padded", "x[n], k = n + 1 -> y[k], work[2 * k] scratch",
                 [](In /*x*/, int k, Span<float, 1> y, Span<float, 1> work) {
                   work[2 * k - 1] = static_cast<float>(work.size());
                   y[0] = work[2 * k - 1];
                 });

TEST(CallFromCpp, DerivesDefaultsAndHidesScratch) {
  const LoadedKernel kernel = LoadedLibrary(*dlspan_library())["padded"];
  float zeros[4] = {};
  const Span<float, 1> x = make_span(zeros, 2);
  const Results derived = kernel(x);
  const Results given = kernel(x, 5);
  EXPECT_EQ(derived.size(), 1U);
  EXPECT_EQ((derived.get<Span<float, 1>>("y")[0]), 6);
  EXPECT_EQ((given.get<Span<float, 1>>()[0]), 10);
  EXPECT_FAILURE(TYPE, "unexpected keyword argument 'work'", kernel(x, keyword("work", x)));
}

DLSPAN_EXPORT_AS("shared_with_lists",
                 "xs[t][k], ys[u][#_, n], bias[n] = None where n % 2 == 0, k <= n",
                 takes<List<In>, List<In>, optional<In>>);

TEST(Conditions, HoldOfANameThatListsShareWithAnAbsentTensor) {
  const LoadedKernel kernel = LoadedLibrary(*dlspan_library())["shared_with_lists"];
  const float zeros[4] = {};
  const auto list = [&](auto... extents) { return std::vector{make_span(zeros, extents...)}; };
  kernel(list(2), list(1, 2));
  kernel(list(3), std::vector<In>());
  EXPECT_FAILURE(VALUE, "n % 2 == 0 fails", kernel(list(2), list(3)));
  EXPECT_FAILURE(VALUE, "k <= n fails at index 0", kernel(list(3), list(2, 2)));
  EXPECT_FAILURE(VALUE, "needs rank 1 or more", kernel(list(2), list()));
}

}  // namespace
}  // namespace dlspan
