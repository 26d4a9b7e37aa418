// Arguments and results that are not tensors.
#pragma once

#include <dlspan/abi.h>

#include "core/signature/kernel.hpp"
#include "core/tensor/arena.hpp"
#include "python/cpython/ref.hpp"

namespace dlspan::python {

/// Takes Python's own numbers, which runs no Python code. It declines all else, and every failure.
inline bool read_plain_scalar(PyObject* object, const DlsType& type, DlsValue& value) {
  value.size = 0;
  if (type.kind == DLS_KIND_REAL && PyFloat_CheckExact(object)) {
    value.real = PyFloat_AS_DOUBLE(object);
    return true;
  }
  if (type.kind == DLS_KIND_INTEGER && PyLong_CheckExact(object)) {
    int overflow = 0;
    value.integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    return overflow == 0 && fits(type.dtype, value.integer);
  }
  if (object == Py_None) {
    value.size = DLS_ABSENT;
    return (type.flags & DLS_TYPE_OPTIONAL) != 0;
  }
  value.integer = object == Py_True ? 1 : 0;
  return type.kind == DLS_KIND_BOOL && PyBool_Check(object);
}

/// Any argument that is neither a tensor nor a list of them. It may borrow from `object`.
DlsValue read_scalar(PyObject* object, const DlsType& type, Arena& arena);

/// The items of a list or a tuple, which another thread then cannot change.
Ref freeze_list(PyObject* object, const char* of_what);

/// A result that is neither a tensor nor a list of them.
Ref scalar_to_python(const DlsValue& value, const DlsType& type);

}  // namespace dlspan::python
