#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

namespace nb = nanobind;

using In = nb::ndarray<const float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using Out = nb::ndarray<float, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

void add(const In& a, const In& b, const Out& out) {
  if (a.size() != out.size() || b.size() != out.size()) throw nb::value_error("lengths differ");
  for (size_t i = 0; i < out.shape(0); ++i) out(i) = a(i) + b(i);
}
NB_MODULE(nanobind_one_kernel, module) { module.def("add", add); }
