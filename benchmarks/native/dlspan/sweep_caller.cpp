// Calls the kernels of sweep.cpp from C++, with what Python gives them beside `a` and `b`.
#include <array>
#include <dlspan/call.hpp>
#include <dlspan/dlspan.hpp>
#include <string>
#include <string_view>

namespace {

using dlspan::keyword;
using In = dlspan::Span<const float>;
using Result = dlspan::Tensor<float, dlspan::any_rank, dlspan::Strided>;

enum class Mode { fast, exact };

Result repeat(In a, In b, std::string_view path, const std::string& name, int count) {
  static const dlspan::LoadedLibrary library(path);
  const dlspan::LoadedKernel kernel = library[name];
  const auto with = [&](const auto&... arguments) {
    for (int i = 1; i < count; ++i) kernel(arguments...);
    return kernel(arguments...).template get<Result>();
  };
  if (name == "keywords") return with(a, b, keyword("rate", 0.5), keyword("fused", false));
  if (name == "words") return with(a, b, Mode::exact, "name", dlspan::dtype_of<float>);
  if (name == "numbers") return with(a, b, std::array{1, 2, 3}, std::array{0.5, 1.5});
  if (name == "optional") return with(a, b, keyword("mask", a));
  if (name == "calls_back") return with(a, b, [](In /*a*/) {});
  if (name == "Multiplier.multiply")
    return with(library["Multiplier"]().get<dlspan::LoadedObject>(), a, b);
  return with(a, b);
}

}  // namespace

DLSPAN_EXPORT(repeat, "a[...], b[..._], path, name, count");
