#include "python/kernel/scalars.hpp"

#include "core/call/gather.hpp"
#include "python/interop/convert.hpp"
#include "python/memory/resource.hpp"

namespace dlspan::python {
namespace {

[[noreturn]] void fail_kind(const char* expected, PyObject* object) {
  fail(DLS_TYPE_ERROR, "expected ", expected, ", got ", type_name(object));
}

bool is_numpy_scalar(PyObject* object, const char* kind) {
  const Ref type = imported_type("numpy", kind);
  return type && PyObject_TypeCheck(object, as_type(type)) != 0;
}

/// Tensors of one element convert to numbers too, but that would copy, and on a GPU block.
bool is_array(PyObject* object) {
  return PyObject_HasAttrString(as_object(Py_TYPE(object)), "__dlpack__") != 0;
}

/// NumPy's dates, durations, strings, records and complex numbers all convert to a float too.
bool is_numpy_but_not_real(PyObject* object) {
  if (!is_numpy_scalar(object, "generic") || is_numpy_scalar(object, "floating")) return false;
  if (is_numpy_scalar(object, "integer")) return is_numpy_scalar(object, "timedelta64");
  // That leaves ml_dtypes' types, which have our names.
  const auto dtype = parse_dtype(to_text(Ref::own(PyType_GetName(Py_TYPE(object)))));
  return !dtype || is_complex(*dtype) || dtype->code == DLS_BOOL;
}

std::int64_t read_integer(PyObject* object, DType dtype) {
  if (!PyLong_CheckExact(object) &&
      (PyBool_Check(object) || PyIndex_Check(object) == 0 || is_array(object))) {
    fail_kind("an int", object);
  }
  const Ref number = Ref::own(PyNumber_Index(object));
  int overflow = 0;
  const std::int64_t value = PyLong_AsLongLongAndOverflow(number, &overflow);
  if (overflow == 0 && fits(dtype, value)) return value;
  if (overflow > 0 && dtype == dtype_of<std::uint64_t>) {
    const std::uint64_t large = PyLong_AsUnsignedLongLong(number);
    if (PyErr_Occurred() == nullptr) return static_cast<std::int64_t>(large);
    PyErr_Clear();
  }
  fail(DLS_OVERFLOW_ERROR, overflow == 0 ? concat(value) : "the number", " does not fit in ",
       to_string(dtype));
}

double read_real(PyObject* object) {
  if (!PyFloat_Check(object) && !PyLong_CheckExact(object)) {
    const bool converts =
        PyType_GetSlot(Py_TYPE(object), Py_nb_float) != nullptr || PyIndex_Check(object) != 0;
    if (!converts || PyBool_Check(object) || is_array(object) || is_numpy_but_not_real(object)) {
      fail_kind("a float", object);
    }
  }
  const double value = PyFloat_AsDouble(object);
  if (value == -1 && PyErr_Occurred() != nullptr) throw_python_error();
  return value;
}

Ref integer_to_python(std::int64_t value, DType dtype) {
  return dtype.code == DLS_UINT ? to_python(static_cast<std::uint64_t>(value)) : to_python(value);
}

}  // namespace

Ref freeze_list(PyObject* object, const char* of_what) {
  if (!PyList_Check(object) && !PyTuple_Check(object) && !PyRange_Check(object)) {
    fail(DLS_TYPE_ERROR, "expected a list or a tuple of ", of_what, ", got ", type_name(object));
  }
  const Py_ssize_t length = PyObject_Length(object);
  if (length < 0) throw_python_error();
  check_list_length(length);
  return Ref::own(PySequence_Tuple(object));
}

DlsValue read_scalar(PyObject* object, const DlsType& type, Arena& arena) {
  DlsValue value{};
  if (type.kind == DLS_KIND_INTEGER) {
    value.integer = read_integer(object, type.dtype);
  } else if (type.kind == DLS_KIND_REAL) {
    value.real = read_real(object);
  } else if (type.kind == DLS_KIND_BOOL) {
    if (!PyBool_Check(object) && !is_numpy_scalar(object, "bool_")) fail_kind("a bool", object);
    value.integer = is_true(object) ? 1 : 0;
  } else if (type.kind == DLS_KIND_STRING) {
    if (!PyUnicode_Check(object)) fail_kind("a str", object);
    const std::string_view text = to_text(object);
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): Python ends it with a NUL
    value = {.text = text.data(), .size = std::ssize(text)};
  } else if (type.kind == DLS_KIND_DTYPE) {
    value.dtype = to_dtype(object);
  } else {
    const Ref items = freeze_list(object, "ints");
    value.size = PyTuple_GET_SIZE(items.get());
    auto* integers = arena.take<std::int64_t>(value.size);
    for (Py_ssize_t i = 0; i < value.size; ++i) {
      integers[i] = read_integer(item_of(items, i), type.dtype);
    }
    value.integers = integers;
  }
  return value;
}

Ref scalar_to_python(const DlsValue& value, const DlsType& type) {
  switch (type.kind) {
    case DLS_KIND_INTEGER: return integer_to_python(value.integer, type.dtype);
    case DLS_KIND_REAL: return to_python(value.real);
    case DLS_KIND_BOOL: return to_python(value.integer != 0);
    case DLS_KIND_STRING: return Ref::own(PyUnicode_DecodeUTF8(value.text, value.size, nullptr));
    case DLS_KIND_DTYPE: return to_python(value.dtype);
    case DLS_KIND_RESOURCE: return to_python(*value.resource);
    default:
      return list_of(value.size,
                     [&](auto i) { return integer_to_python(value.integers[i], type.dtype); });
  }
}

}  // namespace dlspan::python
