#include "../spans.hpp"

#include <dlspan/nanobind.hpp>

NB_MODULE(nanobind_spans, module) {
  module.def("add", add);
  module.def("negate", negate);
}
