#include "python/interop/framework.hpp"

#include <array>

#include "python/interop/registry.hpp"
#include "python/view/memory.hpp"

namespace dlspan::python {
namespace {

struct Named {
  std::string_view name;
  const Framework& (*framework)();
};

constexpr std::array frameworks{Named{"numpy", numpy_framework}, Named{"torch", torch_framework},
                                Named{"jax", jax_framework}, Named{"cupy", cupy_framework},
                                Named{"dlspan", view_framework}};

std::string all_names() {
  std::string text;
  for (const Named& named : frameworks) text += concat("'", named.name, "', ");
  return text;
}

}  // namespace

Owned Framework::allocate(const TensorRef& tensor, Requirement needed,
                          const StreamRef& work) const {
  if (tensor.device == cpu) return allocate_host(tensor, needed);
  return allocate_from(default_resource(tensor.device), tensor, needed, work);
}

const Framework& to_framework(PyObject* target) {
  if (PyUnicode_Check(target)) {
    for (const Named& named : frameworks) {
      if (named.name == to_text(target)) return named.framework();
    }
    fail(DLS_VALUE_ERROR, "'", to_text(target), "' is no framework; use ", all_names(),
         "or an array type");
  }
  // jax.Array is abstract, so it has no reader.
  if (target == imported_type("jax", "Array")) return jax_framework();
  PyTypeObject* type = PyType_Check(target) ? as_type(target) : Py_TYPE(target);
  if (const Framework* framework = reader_for(type).framework) return *framework;
  fail(DLS_TYPE_ERROR, "cannot make a ", type->tp_name, "; use ", all_names(),
       "or a type with a DLPack exchange table");
}

void fail_needs_copy(const char* problem) {
  fail(DLS_BUFFER_ERROR, problem, "; a view's to(..., copy=True) gives a copy that will do");
}

}  // namespace dlspan::python
