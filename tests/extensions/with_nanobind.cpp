#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <dlspan/nanobind.hpp>

#include "functions.hpp"

namespace nb = nanobind;

NB_MODULE(with_nanobind, module) {
  functions::bind<nb::callable, nb::handle>(module, nb::call_guard<nb::gil_scoped_release>(),
                                            nb::arg("x").none());
  module.def("cast", [](nb::handle x) { return nb::cast<dlspan::Span<const float>>(x).size(); });
}
