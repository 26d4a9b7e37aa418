#include "python/cpython/ref.hpp"

#include <string>

#include "python/cpython/exit.hpp"

namespace dlspan::python {
namespace {

Ref import_module(const char* name) {
  Ref found = module_at_exit(to_python(name));
  return found ? found : Ref::own(PyImport_ImportModule(name));
}

}  // namespace

void throw_python_error() {
  if (PyErr_Occurred() == nullptr) {
    PyErr_SetString(PyExc_BufferError, "another library failed without saying why");
  }
  throw PythonError();
}

PyObject* Constant::find() const {
  Ref found =
      module_ != nullptr ? import_module(module_) : Ref::own(PyUnicode_InternFromString(name_));
  for (std::string_view path = module_ != nullptr ? name_ : ""; !path.empty();) {
    const std::string step(path.substr(0, path.find('.')));
    found = attribute(found, step.c_str());
    path.remove_prefix(std::min(path.size(), step.size() + 1));
  }
  PyObject* winner = nullptr;
  return object_.compare_exchange_strong(winner, found) ? found.release() : winner;
}

Ref to_python(std::string_view text) {
  return Ref::own(PyUnicode_DecodeUTF8(text.data(), Py_ssize_t(text.size()), "backslashreplace"));
}

void* to_address(PyObject* object) {
  const std::size_t value = PyLong_AsSize_t(Ref::own(PyNumber_Index(object)));
  if (value == std::size_t(-1) && PyErr_Occurred() != nullptr) throw_python_error();
  return reinterpret_cast<void*>(value);
}

std::string_view to_text(PyObject* text) {
  Py_ssize_t size = 0;
  const char* data = PyUnicode_AsUTF8AndSize(text, &size);
  if (data == nullptr) throw_python_error();
  return {data, static_cast<std::size_t>(size)};
}

// Interned, because the interpreter's attribute cache keeps every name that it sees alive.
Ref attribute(PyObject* object, const char* name) {
  return Ref::own(PyObject_GetAttr(object, Ref::own(PyUnicode_InternFromString(name))));
}

Ref find_attribute(PyObject* object, const char* name) {
  // Unlike PyObject_GetAttr, these make no exception, which takes longer than the search.
#if PY_VERSION_HEX >= 0x030D0000
  constexpr auto find = PyObject_GetOptionalAttr;
#else
  constexpr auto find = _PyObject_LookupAttr;
#endif
  PyObject* found = nullptr;
  checked(find(object, Ref::own(PyUnicode_InternFromString(name)), &found));
  return Ref::steal(found);
}

Ref imported_attribute(PyObject* module, const char* name) {
  const Ref imported =
      Py_IsInitialized() != 0 ? Ref::steal(PyImport_GetModule(module)) : module_at_exit(module);
  if (PyErr_Occurred() != nullptr) throw_python_error();
  return imported ? find_attribute(imported, name) : Ref();
}

Ref imported_type(const char* module, const char* name) {
  Ref type = imported_attribute(to_python(module), name);
  return type && PyType_Check(type.get()) ? type : Ref();
}

}  // namespace dlspan::python
