#include "python/kernel/numbers.hpp"

#include <cmath>
#include <limits>

#include "python/cpython/errors.hpp"
#include "python/view/element.hpp"

namespace dlspan::python {
namespace {

/// Each kind holds those before it.
enum class Kind { boolean, integer, real, complex };

Kind kind_of(PyObject* number) {
  if (PyLong_Check(number)) return PyBool_Check(number) ? Kind::boolean : Kind::integer;
  return PyFloat_Check(number) ? Kind::real : Kind::complex;
}

Kind kind_of(DType dtype) {
  const int code = without_padding(dtype).code;
  if (code == DLS_BOOL) return Kind::boolean;
  if (code == DLS_INT || code == DLS_UINT) return Kind::integer;
  return is_complex(dtype) ? Kind::complex : Kind::real;
}

bool survives(double given, double stored) {
  return std::isnan(given) == std::isnan(stored) && std::isinf(given) == std::isinf(stored);
}

/// An equal number that converts without a subclass's hooks, which could change a borrowed tensor.
Ref plain(PyObject* number, Kind kind) {
  if (kind <= Kind::integer || PyFloat_CheckExact(number) || kind_of(number) == Kind::complex) {
    return Ref::borrow(number);
  }
  const double value = PyLong_Check(number) ? PyLong_AsDouble(number) : PyFloat_AS_DOUBLE(number);
  if (PyErr_Occurred() != nullptr) throw_python_error();
  return to_python(value);
}

/// The usual case, which needs no search for the format and no new object.
template <class T>
bool store_as(double number, TensorRef& tensor) {
  if (tensor.dtype != dtype_of<T> || std::abs(number) > std::numeric_limits<T>::max()) return false;
  *static_cast<T*>(tensor.data) = static_cast<T>(number);
  return true;
}

}  // namespace

void store_number(PyObject* number, DType dtype, TensorRef& tensor) {
  tensor.dtype = dtype;
  if (PyFloat_CheckExact(number)) {
    const double real = PyFloat_AS_DOUBLE(number);
    if (store_as<float>(real, tensor) || store_as<double>(real, tensor)) return;
  }
  const Kind kind = kind_of(dtype);
  if (kind_of(number) > kind || dtype.lanes != 1 || is_packed(dtype) || !has_python_value(dtype)) {
    fail(DLS_TYPE_ERROR, "a number of type ", type_name(number), " does not fit in ",
         to_string(dtype), "; nothing is converted unasked");
  }
  const Ref value = plain(number, kind);
  write_element(value, tensor.data, dtype);
  if (kind <= Kind::integer) return;
  const Py_complex given = PyFloat_Check(value) ? Py_complex{PyFloat_AS_DOUBLE(value.get()), 0}
                                                : PyComplex_AsCComplex(value);
  const Ref read = read_element(tensor.data, 0, dtype);
  const Py_complex stored = kind == Kind::real ? Py_complex{PyFloat_AS_DOUBLE(read.get()), 0}
                                               : PyComplex_AsCComplex(read);
  if (!survives(given.real, stored.real) || !survives(given.imag, stored.imag)) {
    fail(DLS_OVERFLOW_ERROR, "the number does not fit in ", to_string(dtype));
  }
}

}  // namespace dlspan::python
