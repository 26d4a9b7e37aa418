#include <gtest/gtest.h>

#include <dlspan/function.hpp>
#include <optional>
#include <string>
#include <vector>

#include "core/kernel/kernel.hpp"

namespace dlspan {
namespace {

using In = Span<const float>;
using Out = Span<float>;
using std::optional;

template <class... Parameters>
void takes(Parameters... /*unused*/) {}

/// What a load says: the message, then '@' and the text from the caret on. Empty if it loads.
template <class... Functions>
std::string fault(const std::string& signature, Functions... functions) {
  const std::vector<DlsFunction> described{detail::describe(+functions)...};
  std::vector<const DlsFunction*> pointers;
  pointers.reserve(described.size());
  for (const DlsFunction& function : described) pointers.push_back(&function);
  const DlsExport entry{
      sizeof entry,   0, nullptr, "f", signature.c_str(), nullptr, "f.cpp", 7, sizeof...(functions),
      pointers.data()};
  const DlsExport* exports[] = {&entry};
  try {
    const Kernel kernel("f", exports);
    return "";
  } catch (const Error& error) {
    const std::string text = error.what();
    EXPECT_EQ(error.status(), DLS_LOAD_ERROR);
    EXPECT_TRUE(text.starts_with("f.cpp:7: f: ")) << text;
    const std::size_t line = text.find('\n');
    const std::size_t caret = text.rfind('\n');
    const std::size_t place = line + (text.size() - 1 - caret);
    return text.substr(0, line) + " @" + text.substr(place, caret - place);
  }
}

testing::AssertionResult says(const std::string& fault, const std::string& message,
                              const std::optional<std::string>& place = {}) {
  const bool matches =
      fault.find(message) != std::string::npos && (!place || fault.ends_with("@" + *place));
  return testing::AssertionResult(matches) << fault;
}

TEST(Signature, WellFormedOnesLoad) {
  EXPECT_EQ(fault("", takes<>), "");
  EXPECT_EQ(fault(" x [ n , ] ,\n\tk = 1_000 , ", takes<In, int>), "");
  EXPECT_EQ(fault("*, x[(n + 1) * 2] -> y[n]", takes<In, Out>), "");
  EXPECT_EQ(fault("k = 2, *, x[_] -> y[k]", takes<int, In, Out>), "");
  EXPECT_EQ(fault("-> y[3]", takes<Out>), "");
  EXPECT_EQ(fault("k[n], v[k]", takes<In, In>), "");
  EXPECT_EQ(fault("a[n], b[n], c[n] aliases a | b", takes<In, In, Out>), "");
  EXPECT_EQ(fault("x[n], bias[n * m] = None", takes<In, optional<In>>), "");
  EXPECT_EQ(fault("limit = -inf", takes<double>), "");
}

TEST(Signature, SyntaxErrorsPointAtThePlace) {
  EXPECT_TRUE(says(fault("x[n", takes<In>), "expected ',' or ']'", ""));
  EXPECT_TRUE(says(fault("x[n] y[n]", takes<In, In>), "expected ',' or the end", "y[n]"));
  EXPECT_TRUE(says(fault("x[n +]", takes<In>), "expected an extent", "]"));
  EXPECT_TRUE(says(fault("x[n // 2]", takes<In>), "cdiv(a, b) rounds up", "// 2]"));
  EXPECT_TRUE(says(fault("x[abs(n)]", takes<In>), "cdiv, min and max", "abs(n)]"));
  EXPECT_TRUE(says(fault("x[..., n, ...]", takes<In>), "at most one '...'", "...]"));
  EXPECT_TRUE(says(fault("x[1.5]", takes<In>), "expected an integer", "1.5]"));
  EXPECT_TRUE(says(fault("x[_ + 1]", takes<In>), "'_' cannot stand", "_ + 1]"));
  EXPECT_TRUE(says(fault("x[n]?", takes<In>), "'= None'", "?"));
  EXPECT_TRUE(says(fault("x[n] ->", takes<In>), "expected a name", ""));
  EXPECT_TRUE(says(fault("s = 'open", takes<std::string>), "never ends", "'open"));
  EXPECT_TRUE(
      says(fault("k = 99999999999999999999", takes<int>), "overflows", "99999999999999999999"));
  EXPECT_TRUE(says(fault("k = true", takes<bool>), "True, False", "true"));
}

TEST(Signature, NamesMustSuitPython) {
  EXPECT_TRUE(says(fault("x[n], lambda", takes<In, int>), "Python keyword", "lambda"));
  EXPECT_TRUE(says(fault("like[n]", takes<In>), "reserved", "like[n]"));
  EXPECT_TRUE(says(fault("x[n], x", takes<In, int>), "declared twice", "x"));
  EXPECT_TRUE(says(fault("-> _y[1]", takes<Out>), "cannot start with '_'", "_y[1]"));
  EXPECT_TRUE(says(fault("a = 1, b", takes<int, int>), "has no default", "b"));
}

TEST(Signature, EntriesMustFitTheFunction) {
  EXPECT_TRUE(says(fault("a", takes<int, int>), "1 entries, but the function has 2", ""));
  EXPECT_TRUE(says(fault("a, b", takes<int>), "2 entries, but the function has 1", "b"));
  EXPECT_TRUE(says(fault("x", takes<In>), "needs one pair of brackets", "x"));
  EXPECT_TRUE(says(fault("k[n]", takes<int>), "has no shape", "k[n]"));
  EXPECT_TRUE(says(fault("xs[n]", takes<List<In>>), "a length and a shape", "xs[n]"));
  EXPECT_TRUE(says(fault("xs[a, b][n]", takes<List<In>>), "one extent", "xs[a, b][n]"));
  EXPECT_TRUE(
      says(fault("x[..., a, b]", takes<Span<float, 1>>), "span has rank 1", "x[..., a, b]"));
  EXPECT_TRUE(says(fault("-> y[1]", takes<In>), "non-const", "y[1]"));
  EXPECT_TRUE(says(fault("-> k", takes<int>), "non-const", "k"));
  EXPECT_TRUE(says(fault("-> y[1]?", takes<Out>), "std::optional", "y[1]?"));
  EXPECT_TRUE(says(fault("-> y[1]", takes<optional<Out>>), "std::optional", "y[1]"));
  EXPECT_TRUE(says(fault("-> count", takes<>), "no parameter or returned value", "count"));
  EXPECT_TRUE(says(fault("x[s], s", takes<In, float>), "cannot be an extent", "s], s"));
  EXPECT_TRUE(says(fault("x[n] -> y[n] aliases z", takes<In, Out>), "no parameter named z", "z"));
  EXPECT_TRUE(
      says(fault("x[n] aliases y, y[n]", takes<In, Out>), "that the kernel writes", "y, y[n]"));
  EXPECT_TRUE(says(fault("k -> y[k]: k", takes<int, Out>), "takes its dtype", "k"));
}

TEST(Signature, DefaultsMustFitTheirTypes) {
  EXPECT_TRUE(says(fault("k = 1.5", takes<int>), "does not fit its type, int32", "k = 1.5"));
  EXPECT_TRUE(says(fault("k = -1", takes<unsigned>), "does not fit", "k = -1"));
  EXPECT_TRUE(says(fault("k = None", takes<int>), "does not fit", "k = None"));
  EXPECT_TRUE(says(fault("x[n] = None", takes<In>), "does not fit", "x[n] = None"));
  EXPECT_TRUE(says(fault("t = 'float33'", takes<DType>), "does not fit", "t = 'float33'"));
}

TEST(Signature, EveryExtentMustBeDetermined) {
  EXPECT_TRUE(says(fault("x[n] -> y[m]", takes<In, Out>), "nothing determines 'm'", "m]"));
  EXPECT_TRUE(says(fault("x[n] -> y[_]", takes<In, Out>), "nothing determines '_'", "_]"));
  EXPECT_TRUE(says(fault("x[n] -> y[...]", takes<In, Out>), "nothing determines '...'", "...]"));
  EXPECT_TRUE(says(fault("x[a * b]", takes<In>), "nothing determines 'a'", "a * b]"));
  EXPECT_TRUE(says(fault("x[n * n]", takes<In>), "nothing determines 'n'", "n * n]"));
  EXPECT_TRUE(says(fault("x[cdiv(n, 2)]", takes<In>), "nothing determines 'n'", "n, 2)]"));
  EXPECT_TRUE(says(fault("x[n] = None -> y[n]", takes<optional<In>, Out>), "determines 'n'", "n]"));
  EXPECT_TRUE(says(fault("k = None -> y[k]", takes<optional<int>, Out>), "determines 'k'", "k]"));
  EXPECT_TRUE(says(fault("xs[t][n] -> y[n]", takes<List<In>, Out>), "determines 'n'", "n]"));
  EXPECT_TRUE(
      says(fault("x[n] -> y[n]", takes<In, Span<void>>), "determines the dtype of y", "y[n]"));
}

TEST(Signature, OverloadsMustAgreeAndBeDistinct) {
  EXPECT_EQ(fault("x[n], k", takes<In, float>, takes<DeviceSpan<const float>, int>), "");
  EXPECT_TRUE(says(fault("x[n]", takes<In>, takes<Span<const double>>, takes<Span<const float, 1>>),
                   "overloads 1 and 3 take the same dtypes", "x[n]"));
  EXPECT_TRUE(says(fault("x[n]", takes<In>, takes<Span<double>>), "disagree on x", "x[n]"));
  EXPECT_TRUE(says(fault("x[n]", takes<In>, [](Span<const double> /*x*/) { return 1; }),
                   "different numbers of values", "x[n]"));
}

TEST(Signature, LimitsAreRefusedClearly) {
  const auto repeated = [](const std::string& part, int times) {
    std::string text;
    for (int i = 0; i < times; ++i) text += part;
    return text;
  };
  EXPECT_EQ(fault("x[" + repeated("_, ", 64) + "]", takes<In>), "");
  EXPECT_TRUE(says(fault("x[" + repeated("_, ", 65) + "]", takes<In>), "at most 64"));
  EXPECT_TRUE(says(fault("x[" + repeated("_, ", 9) + "]", takes<DeviceSpan<float>>), "at most 8"));
  EXPECT_TRUE(says(fault("x[" + repeated("(", 5000), takes<In>), "nests at most 64"));
  EXPECT_TRUE(says(fault("x[" + repeated("1 + ", 100) + "1]", takes<In>), "nests at most 64"));
  EXPECT_TRUE(says(fault(repeated(" ", 20000), takes<>), "at most 16384 characters"));
  std::string many;
  for (int i = 0; i < 256; ++i) many += concat("a", i, ", ");
  EXPECT_TRUE(says(fault(many, takes<>), "at most 255 parameters"));
}

}  // namespace
}  // namespace dlspan
