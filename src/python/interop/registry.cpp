#include "python/interop/registry.hpp"

#include <cstdlib>

#include "python/cpython/function.hpp"
#include "python/interop/framework.hpp"

namespace dlspan::python {
namespace {

// The first that claims a type reads it.
constexpr std::array choosers{view_reader,    numpy_reader,   torch_reader, cupy_reader,
                              jax_reader,     pyarrow_reader, table_reader, dlpack_reader,
                              capsule_reader, buffer_reader};

bool native_readers = true;

unsigned version_of(PyTypeObject* type) {
#if PY_VERSION_HEX >= 0x030C0000
  PyUnstable_Type_AssignVersionTag(type);
#else
  static constinit const Constant any_name("__dlpack__");
  _PyType_Lookup(type, any_name);  // A lookup assigns the tag.
#endif
  return type->tp_version_tag;
}

Ref reader_name(PyObject* /*module*/, PyObject* type) {
  if (!PyType_Check(type)) fail(DLS_TYPE_ERROR, "expected a type, got ", type_name(type));
  return to_python(reader_for(as_type(type)).name);
}

}  // namespace

Home Reader::home(PyObject* /*object*/, int device) const {
  return {framework->current_stream(device)};
}

const Reader& choose_reader(PyTypeObject* type) {
  const Ref alive = Ref::borrow(as_object(type));
  const unsigned version = version_of(type);
  const Reader* reader = nullptr;
  for (const auto* next = choosers.begin(); reader == nullptr; ++next) {
    reader = next != choosers.end() ? (*next)(type) : &instance_reader();
  }
  if (version != 0) reader_cache[version % reader_cache.size()] = {version, reader};
  return *reader;
}

bool native_readers_enabled() { return native_readers; }

bool is_subclass(PyTypeObject* type, const char* module, const char* name) {
  const Ref base = imported_type(module, name);
  return base && PyType_IsSubtype(type, as_type(base)) != 0;
}

bool overrides(PyTypeObject* type, PyObject* base, const char* name) {
  const Ref order = attribute(as_object(type), "__mro__");
  const Ref key = to_python(name);
  for (Py_ssize_t i = 0; item_of(order, i) != base; ++i) {
    if (checked(PySequence_Contains(attribute(item_of(order, i), "__dict__"), key)) != 0) {
      return true;
    }
  }
  return false;
}

void add_readers(PyObject* module) {
  const char* setting = std::getenv("DLSPAN_NATIVE_READERS");
  native_readers = setting == nullptr || std::string_view(setting) != "0";
  static PyMethodDef functions[] = {method<reader_name>("reader_name"), {}};
  checked(PyModule_AddFunctions(module, functions));
  checked(PyModule_AddObjectRef(module, "native_readers", to_python(native_readers)));
}

}  // namespace dlspan::python
