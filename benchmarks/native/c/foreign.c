// A tensor type that no contender knows, and that offers nothing but a complete exchange table.
#include "table.h"

typedef struct Tensor {
  PyObject base;
  DlsManagedTensor* managed;
} Tensor;

static void release(DlsManagedTensor* managed) {
  if (managed->deleter) managed->deleter(managed);
}

static void tensor_dealloc(PyObject* self) {
  release(((Tensor*)self)->managed);
  PyObject_Free(self);
}

static PyTypeObject tensor_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "c_foreign.Tensor",
    .tp_basicsize = sizeof(Tensor),
    .tp_dealloc = tensor_dealloc,
};

static int allocate(DlsTensor* prototype, DlsManagedTensor** out, void* context, DlsSetError fail) {
  if (prototype->device.type != DLS_CPU) {
    fail(context, "BufferError", "only host memory can be allocated");
    return -1;
  }
  *out = new_tensor(prototype->dtype, prototype->rank, prototype->shape);
  if (*out) return 0;
  fail(context, "MemoryError", "out of memory");
  return -1;
}

static void delete_export(DlsManagedTensor* exported) {
  const PyGILState_STATE state = PyGILState_Ensure();
  Py_DECREF(exported->manager);
  PyGILState_Release(state);
  free(exported);
}

static int export_tensor(void* object, DlsManagedTensor** out) {
  *out = malloc(sizeof(DlsManagedTensor));
  if (!*out) {
    PyErr_NoMemory();
    return -1;
  }
  **out = *((Tensor*)object)->managed;
  (*out)->manager = Py_NewRef(object);
  (*out)->deleter = delete_export;
  return 0;
}

static int import_tensor(DlsManagedTensor* managed, void** out) {
  Tensor* tensor = PyObject_New(Tensor, &tensor_type);
  if (!tensor) {
    release(managed);
    return -1;
  }
  tensor->managed = managed;
  *out = tensor;
  return 0;
}

static int borrow_tensor(void* object, DlsTensor* out) {
  *out = ((Tensor*)object)->managed->tensor;
  return 0;
}

static int current_stream(int32_t Py_UNUSED(type), int32_t Py_UNUSED(id), void** out) {
  *out = NULL;
  return 0;
}

/// Consumes a versioned DLPack capsule.
static PyObject* from_capsule(PyObject* Py_UNUSED(module), PyObject* capsule) {
  DlsManagedTensor* managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
  if (!managed || PyCapsule_SetName(capsule, "used_dltensor_versioned") < 0) return NULL;
  void* tensor;
  return import_tensor(managed, &tensor) == 0 ? tensor : NULL;
}

PyMODINIT_FUNC PyInit_c_foreign(void) {
  static DlsExchangeTable table = {
      .header = {.version = {DLS_DLPACK_MAJOR, DLS_DLPACK_MINOR}},
      .allocate = allocate,
      .export_tensor = export_tensor,
      .import_tensor = import_tensor,
      .borrow_tensor = borrow_tensor,
      .current_stream = current_stream,
  };
  static PyMethodDef methods[] = {{"from_capsule", from_capsule, METH_O, NULL}, {0}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "c_foreign", .m_methods = methods};
  tensor_type.tp_dict = Py_BuildValue("{sN}", "__dlpack_c_exchange_api__",
                                      PyCapsule_New(&table, "dlpack_exchange_api", NULL));
  if (!tensor_type.tp_dict || PyType_Ready(&tensor_type) < 0) return NULL;
  return PyModule_Create(&module);
}
