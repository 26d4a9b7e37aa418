#include "python/cpython/errors.hpp"

#include <cstring>
#include <memory>

#include "core/call/gather.hpp"
#include "python/cpython/gil.hpp"

namespace dlspan::python {
namespace {

PyObject* load_error = nullptr;

struct DetachedError : std::exception {
  [[nodiscard]] const char* what() const noexcept override { return text.c_str(); }

  std::shared_ptr<DetachedRef> raised;
  std::string text;  ///< For a caller that is not Python.
};

bool is_refusal() {
  return PyErr_ExceptionMatches(PyExc_Exception) != 0 &&
         PyErr_ExceptionMatches(PyExc_MemoryError) == 0 &&
         PyErr_ExceptionMatches(PyExc_RecursionError) == 0;
}

/// A message may quote a file's name, with surrogates that have no UTF-8.
std::string message_of(PyObject* exception) {
  const Ref bytes = Ref::own(
      PyUnicode_AsEncodedString(Ref::own(PyObject_Str(exception)), "utf-8", "backslashreplace"));
  return {PyBytes_AS_STRING(bytes.get()), std::size_t(PyBytes_GET_SIZE(bytes.get()))};
}

void name_place(PyObject* exception, const std::string& place) {
  PyObject* type = as_object(Py_TYPE(exception));
  if (type == PyExc_RecursionError) return;  // Each level would add the same note.
  if (type != PyExc_BufferError && type != PyExc_TypeError && type != PyExc_ValueError) {
    call(attribute(exception, "add_note"), to_python("in " + place));
    return;
  }
  const Ref message = Ref::own(PyUnicode_FromFormat("%U: %S", to_python(place).get(), exception));
  checked(PyObject_SetAttrString(exception, "args", make_tuple(message)));
}

}  // namespace

PyObject* exception_class(int status) noexcept {
  switch (status) {
    case DLS_TYPE_ERROR: return PyExc_TypeError;
    case DLS_VALUE_ERROR: return PyExc_ValueError;
    case DLS_INDEX_ERROR: return PyExc_IndexError;
    case DLS_MEMORY_ERROR: return PyExc_MemoryError;
    case DLS_BUFFER_ERROR: return PyExc_BufferError;
    case DLS_OVERFLOW_ERROR: return PyExc_OverflowError;
    case DLS_LOAD_ERROR: return load_error;
    default: return PyExc_RuntimeError;
  }
}

// The usual kinds are told apart without throwing again, which takes microseconds.
void raise_current(const std::exception& error) noexcept {
  if (dynamic_cast<const PythonError*>(&error) != nullptr) return;
  if (const auto* detached = dynamic_cast<const DetachedError*>(&error))
    return restore_exception(Ref::borrow(detached->raised->get()));
  const auto* ours = dynamic_cast<const Error*>(&error);
  const auto [status, message] =
      ours != nullptr ? Failure{ours->status(), ours->what()} : current_failure();
  const auto size = static_cast<Py_ssize_t>(std::strlen(message));
  const Ref text = Ref::steal(PyUnicode_DecodeUTF8(message, size, "backslashreplace"));
  if (text) PyErr_SetObject(exception_class(status), text);
}

Ref take_exception() noexcept {
#if PY_VERSION_HEX >= 0x030C0000
  return Ref::steal(PyErr_GetRaisedException());
#else
  PyObject* parts[3] = {};
  PyErr_Fetch(&parts[0], &parts[1], &parts[2]);
  PyErr_NormalizeException(&parts[0], &parts[1], &parts[2]);
  const Ref type = Ref::steal(parts[0]);
  if (const Ref traceback = Ref::steal(parts[2])) PyException_SetTraceback(parts[1], traceback);
  return Ref::steal(parts[1]);
#endif
}

void restore_exception(Ref exception) noexcept {
  if (!exception) return;
#if PY_VERSION_HEX >= 0x030C0000
  PyErr_SetRaisedException(exception.release());
#else
  PyObject* traceback = PyException_GetTraceback(exception);
  Ref type = Ref::borrow(as_object(Py_TYPE(exception.get())));
  PyErr_Restore(type.release(), exception.release(), traceback);
#endif
}

void throw_detached() {
  DetachedError error;
  error.raised = std::make_shared<DetachedRef>(take_exception());
  error.text = type_name(error.raised->get());
  try {
    error.text += ": " + message_of(error.raised->get());
  } catch (const PythonError&) {
    PyErr_Clear();
  }
  throw DetachedError(std::move(error));
}

void rethrow_at(const std::string& place) {
  try {
    throw;
  } catch (const PythonError&) {
    Ref exception = take_exception();
    try {
      name_place(exception, place);
    } catch (const PythonError&) {
      PyErr_Clear();
    }
    restore_exception(std::move(exception));
    throw;
  } catch (...) {
    rethrow_error_at(place);
  }
}

void ignore_refusal() {
  if (PyErr_Occurred() != nullptr && !is_refusal()) throw_python_error();
  PyErr_Clear();
}

void fail_exchange(std::string_view what) {
  if (!is_refusal()) throw_python_error();
  const std::string text = message_of(take_exception());
  // PyTorch reports a lack of memory as a RuntimeError.
  const bool no_memory = text.starts_with("Failed to allocate") || text == "std::bad_alloc";
  fail(no_memory ? DLS_MEMORY_ERROR : DLS_BUFFER_ERROR, what, ": ",
       text.substr(0, text.find('\n')));
}

void add_errors(PyObject* module) {
  load_error =
      Ref::own(PyErr_NewExceptionWithDoc(
                   "dlspan.LoadError",
                   "A file is not a kernel library, or a signature does not fit its function.",
                   PyExc_ImportError, nullptr))
          .release();
  checked(PyModule_AddObjectRef(module, "LoadError", load_error));
}

}  // namespace dlspan::python
