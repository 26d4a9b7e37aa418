// `negate` on dlspan's C API, with a signature's checks and a result in the caller's framework.
#include <Python.h>
#include <dlspan/python.h>

#include "../arithmetic.h"

static const DlsPython* api;
static const DlsSignature* signature;
static DlsType floats;

static PyObject* negate(PyObject* module, PyObject* object) {
  (void)module;
  PyObject* call = api->begin(0);
  if (call == NULL) return NULL;
  const DlsTensor* x = NULL;
  DlsManagedTensor* y = api->read(call, signature, &object, &x) == 0
                            ? api->allocate(call, &floats, 1, x->shape)
                            : NULL;
  if (y != NULL) negate_floats(x->data, y->tensor.data, x->shape[0]);
  PyObject* result = y != NULL ? api->wrap(call, y, NULL) : NULL;
  Py_DECREF(call);
  return result;
}

static PyMethodDef methods[] = {{"negate", negate, METH_O, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "c_api", .m_methods = methods};

PyMODINIT_FUNC PyInit_c_api(void) {
  floats = dls_tensor_type(DLS_FLOAT, 32, DLS_LAYOUT_CONTIGUOUS, 0);
  api = dls_import_python();
  signature = api != NULL ? api->declare("negate", "x[n]", &floats, 1) : NULL;
  return signature != NULL ? PyModule_Create(&definition) : NULL;
}
