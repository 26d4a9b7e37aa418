#include "python/kernel/numbers.hpp"

#include <cmath>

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

}  // namespace

void store_number(PyObject* number, DType dtype, TensorRef& tensor) {
  const Kind kind = kind_of(dtype);
  if (kind_of(number) > kind || dtype.lanes != 1 || is_packed(dtype) || !has_python_value(dtype)) {
    fail(DLS_TYPE_ERROR, "a number of type ", type_name(number), " does not fit in ",
         to_string(dtype), "; nothing is converted unasked");
  }
  tensor.dtype = dtype;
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
