#include "../spans.hpp"

#include <dlspan/pybind11.hpp>

PYBIND11_MODULE(pybind11_spans, module) {
  module.def("add", add);
  module.def("negate", negate);
}
