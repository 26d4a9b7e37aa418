// Helpers for hand-written producers and consumers of DLPack exchange tables.
#pragma once

#include <Python.h>
#include <dlspan/dlpack.h>
#include <stdlib.h>

/// The table of `object`'s type, or null with an exception set. Remembers the last type, which
/// the benchmarks never free.
static inline const DlsExchangeTable* table_of(PyObject* object) {
  static PyTypeObject* type;
  static const DlsExchangeTable* table;
  if (Py_TYPE(object) == type) return table;
  PyObject* capsule =
      PyObject_GetAttrString((PyObject*)Py_TYPE(object), "__dlpack_c_exchange_api__");
  if (!capsule) return NULL;
  table = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
  Py_DECREF(capsule);
  type = Py_TYPE(object);
  return table;
}

static inline void free_tensor(DlsManagedTensor* tensor) { free(tensor); }

/// A row-major host tensor in one heap block, or null.
static inline DlsManagedTensor* new_tensor(DlsDType dtype, int rank, const int64_t* extents) {
  int64_t size = 1;
  for (int axis = 0; axis < rank; ++axis) size *= extents[axis];
  DlsManagedTensor* tensor = malloc(sizeof(DlsManagedTensor) + 2 * sizeof(int64_t) * rank +
                                    (size * dtype.bits * dtype.lanes + 7) / 8);
  if (!tensor) return NULL;
  int64_t* shape = (int64_t*)(tensor + 1);
  int64_t* strides = shape + rank;
  for (int axis = rank - 1; axis >= 0; --axis) {
    shape[axis] = extents[axis];
    strides[axis] = axis == rank - 1 ? 1 : strides[axis + 1] * shape[axis + 1];
  }
  *tensor = (DlsManagedTensor){
      .version = {DLS_DLPACK_MAJOR, DLS_DLPACK_MINOR},
      .deleter = free_tensor,
      .tensor = {strides + rank, {DLS_CPU, 0}, rank, dtype, shape, strides, 0},
  };
  return tensor;
}
