// Loads the kernel library that the command line names, and calls it with no Python.
#include <cstdio>
#include <dlspan/call.hpp>
#include <vector>

using dlspan::keyword;
using dlspan::make_span;

namespace {

void run(const dlspan::LoadedLibrary& library) {
  const dlspan::LoadedKernel matvec = library["matvec"];
  const std::vector<float> matrix{1, 2, 3, 4, 5, 6};
  const std::vector<float> vector{1, 0, -2};
  const auto a = make_span(matrix.data(), 2, 3);
  const auto x = make_span(vector.data(), 3);

  const auto y = matvec(a, x).get<dlspan::Tensor<float, 1>>();
  std::printf("allocated: %g %g\n", y(0), y(1));

  std::vector<float> out(2);
  matvec(a, x, keyword("scale", 0.5), keyword("y", make_span(out.data(), 2)));
  std::printf("given: %g %g\n", out[0], out[1]);

  try {
    matvec(a, make_span(vector.data(), 2));
  } catch (const dlspan::Error& error) {
    std::printf("refused: %s\n", error.what());
  }
}

}  // namespace

int main(int count, char** arguments) {
  try {
    if (count != 2) throw std::invalid_argument("usage: standalone LIBRARY");
    run(dlspan::LoadedLibrary(arguments[1]));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
