// The floor for NumPy: reads the array's struct.
#include "floor.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

static inline bool read_vector(PyObject* object, Vector* out) {
  PyArrayObject* array = (PyArrayObject*)object;
  if (!PyArray_CheckExact(object) || PyArray_TYPE(array) != NPY_FLOAT32 ||
      PyArray_NDIM(array) != 1 || !PyArray_ISCARRAY(array)) {
    return false;
  }
  *out = (Vector){PyArray_DATA(array), PyArray_DIM(array, 0)};
  return true;
}

static PyObject* negate(PyObject* Py_UNUSED(module), PyObject* const* args, Py_ssize_t count) {
  Vector x;
  if (count != 1 || !read_vector(args[0], &x)) return refuse();
  PyObject* y = PyArray_SimpleNew(1, &x.size, NPY_FLOAT32);
  if (y) negate_floats(x.data, PyArray_DATA((PyArrayObject*)y), x.size);
  return y;
}

static bool is_dense(PyObject* object) {
  return PyArray_CheckExact(object) && PyArray_ISCARRAY((PyArrayObject*)object);
}

static size_t bytes_in(PyObject* array) { return PyArray_NBYTES((PyArrayObject*)array); }

/// copy_bytes(target, source)
static PyObject* copy_bytes(PyObject* Py_UNUSED(module), PyObject* const* args, Py_ssize_t count) {
  if (count != 2 || !is_dense(args[0]) || !is_dense(args[1]) ||
      bytes_in(args[0]) != bytes_in(args[1])) {
    return PyErr_Format(PyExc_TypeError, "expected two contiguous arrays of one size");
  }
  memcpy(PyArray_DATA((PyArrayObject*)args[0]), PyArray_DATA((PyArrayObject*)args[1]),
         bytes_in(args[0]));
  Py_RETURN_NONE;
}

PyMODINIT_FUNC PyInit_c_numpy(void) {
  static PyMethodDef methods[] = {FASTCALL(add), FASTCALL(negate), FASTCALL(copy_bytes), {0}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "c_numpy", .m_methods = methods};
  return PyArray_ImportNumPyAPI() < 0 ? NULL : PyModule_Create(&module);
}
