// Classes with special methods, and with static methods that share a name.
#include <dlspan/dlspan.hpp>

namespace {

using dlspan::pure;
using dlspan::Span;

struct Box {
  int value;
};
DLSPAN_CLASS(Box);

struct Crate {};
DLSPAN_CLASS(Crate);

DLSPAN_EXPORT_AS("Box", "value", [](int value) { return Box{value}; });
DLSPAN_EXPORT_AS("Box.get", "self", [](const Box& self) { return self.value; });
DLSPAN_EXPORT_AS("Box.__getstate__", "self", [](const Box& self) { return self.value; });
DLSPAN_EXPORT_AS("Box.__copy__", "self", [](const Box& self) { return self; });
DLSPAN_EXPORT_AS("Box.__eq__", "self, other",
                 [](const Box& self, const Box& other) { return self.value == other.value; });
DLSPAN_EXPORT_AS("Crate", "", [] { return Crate{}; });

template <int Factor>
void scale(Span<const float, 1> x, Span<float, 1> y, Span<float, 1> z) {
  dlspan::for_each([](float in, float& a, float& b) { a = b = Factor * in; }, x, y, z);
}
constexpr const char* two_outputs = "x[n] -> y[n], z[n]";
DLSPAN_EXPORT_AS("Box.scale", two_outputs, scale<2>, pure);
DLSPAN_EXPORT_AS("Crate.scale", two_outputs, scale<3>, pure);
DLSPAN_EXPORT_AS("Box_scale", two_outputs, scale<4>, pure);

}  // namespace
