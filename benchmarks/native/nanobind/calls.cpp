#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <vector>

#include "../arithmetic.h"

namespace nb = nanobind;

namespace {

using In = nb::ndarray<const float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Out = nb::ndarray<float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

void add(const In& a, const In& b, const Out& out) {
  const size_t n = out.shape(0);
  if (a.shape(0) != n || b.shape(0) != n) throw nb::value_error("lengths differ");
  add_floats(a.data(), b.data(), out.data(), static_cast<int64_t>(n));
}

template <class Framework>
nb::ndarray<Framework, float, nb::ndim<1>> negate(const In& x) {
  const size_t n = x.shape(0);
  auto* y = new float[n];
  const nb::capsule owner(y, [](void* data) noexcept { delete[] static_cast<float*>(data); });
  negate_floats(x.data(), y, static_cast<int64_t>(n));
  return {y, {n}, owner};
}

struct Adder {
  int64_t calls = 0;
};

struct Gauge {
  int64_t level;
};

template <class Framework>
struct Solver {
  std::vector<float> state = std::vector<float>(4, 1.0F);
};

template <class Framework>
void bind_solver(nb::module_& module, const char* name) {
  using Self = Solver<Framework>;
  nb::class_<Self>(module, name).def(nb::init<>()).def_prop_ro("state", [](Self& self) {
    return nb::ndarray<Framework, float, nb::ndim<1>>(self.state.data(), {self.state.size()});
  });
}

}  // namespace

// Without argument annotations nanobind takes its fastest dispatcher.
NB_MODULE(nanobind_calls, module) {
  module.def("add", add);
  module.def("add_without_gil", add, nb::call_guard<nb::gil_scoped_release>());
  module.def("negate_numpy", negate<nb::numpy>);
  module.def("negate_torch", negate<nb::pytorch>);
  nb::class_<Gauge>(module, "Gauge").def(nb::init<int64_t>()).def_rw("level", &Gauge::level);
  bind_solver<nb::numpy>(module, "numpy_solver");
  bind_solver<nb::pytorch>(module, "torch_solver");
  nb::class_<Adder>(module, "Adder")
      .def(nb::init<>())
      .def("add", [](const Adder&, const In& a, const In& b, const Out& out) { add(a, b, out); })
      .def("add_and_count", [](Adder& self, const In& a, const In& b, const Out& out) {
        add(a, b, out);
        ++self.calls;
      });
}
