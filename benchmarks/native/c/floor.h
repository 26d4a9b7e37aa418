// What the hand-written floors share. Each reads vectors in its own way and checks them alike.
#pragma once

#include <Python.h>
#include <stdbool.h>

#include "../arithmetic.h"

typedef struct Vector {
  float* data;
  int64_t size;
} Vector;

/// Each floor defines this. False unless `object` is a contiguous float32 vector in its memory.
static inline bool read_vector(PyObject* object, Vector* out);

static PyObject* refuse(void) {
  PyErr_SetString(PyExc_TypeError, "expected contiguous float32 vectors of one length");
  return NULL;
}

static inline PyObject* add(PyObject* Py_UNUSED(module), PyObject* const* args, Py_ssize_t count) {
  Vector a, b, out;
  if (count != 3 || !read_vector(args[0], &a) || !read_vector(args[1], &b) ||
      !read_vector(args[2], &out) || a.size != out.size || b.size != out.size) {
    return refuse();
  }
  add_floats(a.data, b.data, out.data, out.size);
  Py_RETURN_NONE;
}

#define FASTCALL(function) {#function, (PyCFunction)(void (*)(void))(function), METH_FASTCALL, NULL}
