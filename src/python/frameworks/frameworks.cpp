#include "python/frameworks/frameworks.hpp"

#include "python/frameworks/cupy/cupy.hpp"
#include "python/frameworks/jax/jax.hpp"
#include "python/frameworks/jax/xla.hpp"
#include "python/frameworks/numpy/numpy.hpp"
#include "python/frameworks/torch/torch.hpp"
#include "python/interop/protocols.hpp"
#include "python/interop/registry.hpp"
#include "python/view/interop.hpp"

namespace dlspan::python {
namespace {

// Arrow arrays are immutable, which older PyArrows have no flag to say.
const Reader* pyarrow_reader(PyTypeObject* type) {
  if (!is_subclass(type, "pyarrow", "Array")) return nullptr;
  return &plain_dlpack_reader("__dlpack__", nullptr, true);
}

constexpr Registration frameworks[] = {
    {"numpy", numpy_reader, numpy_framework},    {"torch", torch_reader, torch_framework},
    {"jax", jax_reader, jax_framework, "Array"}, {"cupy", cupy_reader, cupy_framework},
    {"pyarrow", pyarrow_reader, nullptr},        {"dlspan", view_reader, view_framework},
};

}  // namespace

void add_frameworks(PyObject* module) {
  add_registry(module, frameworks);
  add_xla(module);
}

}  // namespace dlspan::python
