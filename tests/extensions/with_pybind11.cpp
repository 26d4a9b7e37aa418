#include <pybind11/stl.h>

#include <dlspan/pybind11.hpp>

#include "functions.hpp"

namespace py = pybind11;

PYBIND11_MODULE(with_pybind11, module) {
  functions::bind<py::function, py::handle>(module, py::call_guard<py::gil_scoped_release>(),
                                            py::arg("x"));
  module.def("cast", [](py::handle x) { return py::cast<dlspan::Span<const float>>(x).size(); });
}
