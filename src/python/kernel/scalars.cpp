#include "python/kernel/scalars.hpp"

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>

#include "core/call/gather.hpp"
#include "core/signature/choices.hpp"
#include "python/interop/convert.hpp"
#include "python/interop/registry.hpp"
#include "python/kernel/numbers.hpp"
#include "python/memory/resource.hpp"

namespace dlspan::python {
namespace {

bool is_numpy(PyObject* object, const char* kind) {
  return is_subclass(Py_TYPE(object), "numpy", kind);
}

/// Nothing unless it is a NumPy array.
std::optional<std::int64_t> numpy_rank(PyObject* object) {
  if (!is_numpy(object, "ndarray")) return {};
  return to_integer(attribute(object, "ndim"));
}

[[noreturn]] void fail_kind(const std::string& expected, PyObject* object) {
  const auto rank = numpy_rank(object);
  fail(DLS_TYPE_ERROR, "expected ", expected, ", got ", type_name(object),
       rank ? concat(" of rank ", *rank) : "");
}

/// What a NumPy array of rank 0 or 1 holds. Where `tolist` would make numbers of dates, masks or
/// units, the items stay NumPy's own, to be refused as such.
Ref contents_of(PyObject* array, bool is_list) {
  const Ref kind = attribute(attribute(array, "dtype"), "kind");
  const bool is_plain = as_object(Py_TYPE(array)) == imported_type("numpy", "ndarray") &&
                        to_text(kind).find_first_of("biufc") == 0;
  if (is_list) check_list_length(PyObject_Length(array));
  const Ref items = is_plain ? call(attribute(array, "tolist")) : Ref::borrow(array);
  if (is_list) return Ref::own(PySequence_Tuple(items));
  return is_plain ? items : Ref::own(PyObject_GetItem(array, make_tuple()));
}

/// Looking for NumPy takes longer than a call, so this first rules out numbers, lists and tuples.
bool is_numpy_array(PyObject* object, int rank) {
  return Py_TYPE(object)->tp_as_buffer != nullptr && PySequence_Check(object) != 0 &&
         numpy_rank(object) == rank;
}

Ref number_in(PyObject* object) {
  return is_numpy_array(object, 0) ? contents_of(object, false) : Ref::borrow(object);
}

/// Tensors of one element convert to numbers too, but that would copy, and on a GPU block.
/// NumPy's scalars have `__dlpack__` from 2.6 on, and are numbers all the same.
bool is_array(PyObject* object) {
  if (Scalar scalar; read_number(object, scalar)) return false;
  return PyObject_HasAttrString(as_object(Py_TYPE(object)), "__dlpack__") != 0 &&
         !is_numpy(object, "generic");
}

/// NumPy's dates, durations, strings, records and complex numbers all convert to a float too.
bool is_numpy_but_not_real(PyObject* object) {
  if (Scalar scalar; read_number(object, scalar) && scalar.dtype != DType{})
    return scalar.number.kind == NumberKind::boolean || scalar.number.kind == NumberKind::complex;
  return is_numpy(object, "generic") && !is_numpy(object, "floating");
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

double read_real(PyObject* object, const char* expected = "a float") {
  if (!PyFloat_Check(object) && !PyLong_CheckExact(object)) {
    const bool converts =
        PyType_GetSlot(Py_TYPE(object), Py_nb_float) != nullptr || PyIndex_Check(object) != 0;
    if (!converts || PyBool_Check(object) || is_array(object) || is_numpy_but_not_real(object)) {
      fail_kind(expected, object);
    }
  }
  const double value = PyFloat_AsDouble(object);
  if (value == -1 && PyErr_Occurred() != nullptr) throw_python_error();
  return value;
}

Py_complex read_complex(PyObject* object) {
  const bool converts = PyComplex_Check(object) ||
                        (!PyFloat_Check(object) && !PyLong_Check(object) && !is_array(object) &&
                         PyObject_HasAttrString(as_object(Py_TYPE(object)), "__complex__") != 0);
  if (!converts) return {read_real(object, "a complex"), 0};
  const Py_complex value = PyComplex_AsCComplex(object);
  if (value.real == -1 && PyErr_Occurred() != nullptr) throw_python_error();
  return value;
}

/// A path gives the bytes that the system knows it by, which need not be UTF-8.
DlsValue read_string(PyObject* object, Arena& arena) {
  if (PyUnicode_Check(object)) {
    const std::string_view text = to_text(object);
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): Python ends it with a NUL
    return {.text = text.data(), .size = std::ssize(text)};
  }
  if (PyObject_HasAttrString(as_object(Py_TYPE(object)), "__fspath__") == 0) {
    fail_kind("a str", object);
  }
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(object, static_cast<void*>(&encoded)) == 0) throw_python_error();
  arena.make<Ref>(Ref::steal(encoded));
  return {.text = PyBytes_AS_STRING(encoded), .size = PyBytes_GET_SIZE(encoded)};
}

/// The items of a list, and how many they are.
template <class Read>
auto read_list(PyObject* object, const char* of_what, Arena& arena, Read read) {
  const Ref items = freeze_list(object, of_what);
  const Py_ssize_t size = PyTuple_GET_SIZE(items.get());
  auto* values = arena.take<decltype(read(object))>(size);
  for (Py_ssize_t i = 0; i < size; ++i) {
    try {
      values[i] = read(item_of(items, i));
    } catch (const std::exception&) {
      rethrow_at(concat("item ", i));
    }
  }
  return std::pair(values, size);
}

/// The argument, with its contents in place of any NumPy array that stands for a number or a list.
Ref without_array(PyObject* object, const Param& parameter) {
  if (dlspan::is_number(parameter.kind)) return number_in(object);
  if (!is_number_list(parameter.kind)) return Ref::borrow(object);
  if (is_numpy_array(object, 1)) return contents_of(object, true);
  if (!PyList_Check(object) && !PyTuple_Check(object)) return Ref::borrow(object);
  Ref items = freeze_list(object, "numbers");
  const std::span all(PySequence_Fast_ITEMS(items.get()), PyTuple_GET_SIZE(items.get()));
  const auto holds_number = [](PyObject* item) { return is_numpy_array(item, 0); };
  if (std::ranges::none_of(all, holds_number)) return items;
  return tuple_of(std::ssize(all), [&](auto i) { return number_in(all[i]); });
}

Ref string_to_python(const DlsValue& value) {
  return Ref::own(PyUnicode_DecodeUTF8(value.text, value.size, nullptr));
}

Ref integer_to_python(std::int64_t value, DType dtype) {
  return dtype.code == DLS_UINT ? to_python(static_cast<std::uint64_t>(value)) : to_python(value);
}

}  // namespace

Ref freeze_list(PyObject* object, const char* of_what) {
  if (!PyList_Check(object) && !PyTuple_Check(object) && !PyRange_Check(object)) {
    fail_kind(concat("a list or a tuple of ", of_what), object);
  }
  const Py_ssize_t length = PyObject_Length(object);
  if (length < 0) throw_python_error();
  check_list_length(length);
  return Ref::own(PySequence_Tuple(object));
}

DlsValue read_scalar(PyObject* given, const Param& parameter, const DlsType& type, Arena& arena) {
  if (type.kind == DLS_KIND_CHOICE) {
    if (!PyUnicode_Check(given)) fail_kind(spell_choices(parameter), given);
    return value_of_choice(parameter, to_text(given));
  }
  const Ref object = without_array(given, parameter);
  DlsValue value{};
  if (type.kind == DLS_KIND_INTEGER) {
    value.integer = read_integer(object, type.dtype);
  } else if (type.kind == DLS_KIND_REAL) {
    value.real = read_real(object);
  } else if (type.kind == DLS_KIND_BOOL) {
    if (!PyBool_Check(object.get()) && !is_numpy(object, "bool_")) fail_kind("a bool", object);
    value.integer = is_true(object) ? 1 : 0;
  } else if (type.kind == DLS_KIND_STRING) {
    value = read_string(object, arena);
  } else if (type.kind == DLS_KIND_STRING_LIST) {
    // The values point into its items.
    const Ref& items = arena.make<Ref>(freeze_list(object, "str"));
    std::tie(value.items, value.size) =
        read_list(items, "str", arena, [&](PyObject* item) { return read_string(item, arena); });
  } else if (type.kind == DLS_KIND_DTYPE) {
    value.dtype = to_dtype(object);
    if (is_record(value.dtype))
      fail(DLS_TYPE_ERROR, "expected a dtype of DLPack, got a structured one");
  } else if (type.kind == DLS_KIND_COMPLEX) {
    const Py_complex number = read_complex(object);
    auto* parts = arena.take<double>(2);
    parts[0] = number.real;
    parts[1] = number.imag;
    value = {.reals = parts, .size = 2};
  } else if (type.kind == DLS_KIND_REAL_LIST) {
    std::tie(value.reals, value.size) =
        read_list(object, "floats", arena, [](PyObject* item) { return read_real(item); });
  } else {
    std::tie(value.integers, value.size) = read_list(
        object, "ints", arena, [&](PyObject* item) { return read_integer(item, type.dtype); });
  }
  return value;
}

Ref scalar_to_python(const DlsValue& value, const DlsType& type) {
  switch (type.kind) {
    case DLS_KIND_INTEGER:
    case DLS_KIND_REAL:
    case DLS_KIND_BOOL: return Ref::own(number_to_python(value, type));
    case DLS_KIND_COMPLEX: return Ref::own(PyComplex_FromDoubles(value.reals[0], value.reals[1]));
    case DLS_KIND_REAL_LIST:
      return list_of(value.size, [&](auto i) { return to_python(value.reals[i]); });
    case DLS_KIND_STRING: return string_to_python(value);
    case DLS_KIND_STRING_LIST:
      return list_of(value.size, [&](auto i) { return string_to_python(value.items[i]); });
    case DLS_KIND_DTYPE: return to_python(value.dtype);
    case DLS_KIND_RESOURCE: return to_python(*value.resource);
    default:
      return list_of(value.size,
                     [&](auto i) { return integer_to_python(value.integers[i], type.dtype); });
  }
}

}  // namespace dlspan::python
