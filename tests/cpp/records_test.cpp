// Records and enums, as a C++ program passes them.
#include <gtest/gtest.h>

#include <array>
#include <dlspan/call.hpp>
#include <dlspan/dlspan.hpp>

namespace {

using dlspan::Span;

struct Sample {
  double value;
  int id;
};
DLSPAN_RECORD(Sample, value, id);

struct Swapped {
  int id;
  double value;
};
DLSPAN_RECORD(Swapped, value, id);

enum class Pace { slow = 10, quick = 20 };
enum class OwnPace { slow, quick };
enum class Aliased { quick, idle, slow = quick };
enum class Hidden { first, second, slow = first, quick = second };

DLSPAN_EXPORT_AS("next_ids", "x[n] -> y[n]", [](Span<const Sample, 1> x, Span<Sample, 1> y) {
  dlspan::for_each([](const Sample& a, Sample& b) { b = {a.value, a.id + 1}; }, x, y);
});
DLSPAN_EXPORT_AS("pace", "pace in ('quick', 'slow')", [](Pace pace) { return int(pace); });

TEST(Records, PassAndComeBack) {
  const dlspan::LoadedLibrary library(*dlspan_library());
  const std::array samples{Sample{0.5, 1}, Sample{1.5, 7}};
  const auto results = library["next_ids"](dlspan::make_span(samples.data(), 2));
  const auto y = results.get<dlspan::Tensor<Sample, 1>>();
  EXPECT_EQ(y(1).value, 1.5);
  EXPECT_EQ(y(1).id, 8);
  EXPECT_THROW(static_cast<void>(results.get<Span<Swapped, 1>>()), dlspan::Error);
  const Swapped other{};
  EXPECT_THROW(library["next_ids"](dlspan::make_span(&other, 1)), dlspan::Error);
}

TEST(CallFromCpp, ACallersEnumGoesByName) {
  const auto pace = dlspan::LoadedLibrary(*dlspan_library())["pace"];
  EXPECT_EQ(pace(Pace::slow).get<int>(), 10);
  EXPECT_EQ(pace(OwnPace::slow).get<int>(), 10);
  EXPECT_EQ(pace("quick").get<int>(), 20);
  EXPECT_THROW(pace(Pace(1)), dlspan::Error);
  EXPECT_THROW(pace(Aliased::idle), dlspan::Error);
  EXPECT_THROW(pace(Hidden::slow), dlspan::Error);
}

}  // namespace
