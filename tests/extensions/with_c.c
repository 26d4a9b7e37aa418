// The C API from C, under the limited API where Python has one.
#include <pyconfig.h>
#ifndef Py_GIL_DISABLED
#define Py_LIMITED_API 0x030B0000
#endif
#include <dlspan/python.h>
#include <stdlib.h>

static const DlsPython* api;
static const DlsSignature* add_signature;
static const DlsSignature* negate_signature;
static long live_tensors;

static float* at(const DlsTensor* vector, int64_t i) {
  return (float*)vector->data + i * vector->strides[0];
}

static PyObject* add(PyObject* Py_UNUSED(module), PyObject* args) {
  PyObject* objects[3];
  unsigned flags = 0;
  if (!PyArg_ParseTuple(args, "OOOI", &objects[0], &objects[1], &objects[2], &flags)) return NULL;
  PyObject* call = api->begin(flags);
  if (call == NULL) return NULL;
  const DlsTensor* t[3];
  const int status = api->read(call, add_signature, objects, t);
  for (int64_t i = 0; status == 0 && i < t[0]->shape[0]; ++i) {
    *at(t[2], i) = *at(t[0], i) + (t[1] != NULL ? *at(t[1], i) : 0);
  }
  Py_DECREF(call);
  return status == 0 ? Py_NewRef(Py_None) : NULL;
}

static PyObject* negate(PyObject* Py_UNUSED(module), PyObject* object) {
  const DlsType type = dls_tensor_type(DLS_FLOAT, 32, DLS_LAYOUT_CONTIGUOUS, DLS_TYPE_WRITABLE);
  PyObject* call = api->begin(0);
  if (call == NULL) return NULL;
  const DlsTensor* x = NULL;
  DlsManagedTensor* y = NULL;
  if (api->read(call, negate_signature, &object, &x) == 0) {
    y = api->allocate(call, &type, 1, x->shape);
  }
  for (int64_t i = 0; y != NULL && i < x->shape[0]; ++i) *at(&y->tensor, i) = -*at(x, i);
  PyObject* result = y != NULL ? api->wrap(call, y, NULL) : NULL;
  Py_DECREF(call);
  return result;
}

static void delete_tensor(DlsManagedTensor* self) {
  --live_tensors;
  free(self);
}

// A tensor with no strides and a byte offset, as another producer might make it.
static PyObject* own_tensor(PyObject* Py_UNUSED(module), PyObject* like) {
  static int32_t data[] = {9, 0, 1, 2, 3, 4, 5};
  static int64_t shape[] = {2, 3};
  DlsManagedTensor* tensor = malloc(sizeof *tensor);
  if (tensor == NULL) return PyErr_NoMemory();
  *tensor = (DlsManagedTensor){
      {1, 0}, NULL, delete_tensor, 0, {data, {DLS_CPU, 0}, 2, {DLS_INT, 32, 1}, shape, NULL, 4}};
  ++live_tensors;
  return api->wrap(NULL, tensor, like);
}

static PyObject* count_live(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(args)) {
  return PyLong_FromLong(live_tensors);
}

static PyObject* view(PyObject* Py_UNUSED(module), PyObject* object) { return api->view(object); }

static PyObject* view_bytes(PyObject* Py_UNUSED(module), PyObject* bytes) {
  int64_t size = PyBytes_Size(bytes);
  if (size < 0) return NULL;
  const DlsTensor tensor = {
      PyBytes_AsString(bytes), {DLS_CPU, 0}, 1, {DLS_UINT, 8, 1}, &size, NULL, 0};
  return api->view_memory(&tensor, DLS_FLAG_READ_ONLY, bytes, NULL);
}

static PyObject* declare(PyObject* Py_UNUSED(module), PyObject* args) {
  const char* text = NULL;
  unsigned char layout = 0;
  if (!PyArg_ParseTuple(args, "sb", &text, &layout)) return NULL;
  const DlsType type = dls_tensor_type(0, 0, layout, 0);
  return api->declare("f", text, &type, 1) != NULL ? Py_NewRef(Py_None) : NULL;
}

// What a function with this signature sees of its first tensor, a matrix, beside a written one.
static PyObject* seen(PyObject* Py_UNUSED(module), PyObject* args) {
  const char* text = NULL;
  PyObject* objects[2];
  int in_halves = 0;
  if (!PyArg_ParseTuple(args, "sOOp", &text, &objects[0], &objects[1], &in_halves)) return NULL;
  const DlsType types[] = {dls_tensor_type(DLS_FLOAT, 32, DLS_LAYOUT_STRIDED, 0),
                           dls_tensor_type(DLS_FLOAT, 32, DLS_LAYOUT_STRIDED, DLS_TYPE_WRITABLE)};
  const DlsSignature* signature = api->declare("f", text, types, 2);
  PyObject* call = signature != NULL ? api->begin(DLS_CALL_BORROWS) : NULL;
  if (call == NULL) return NULL;
  const DlsTensor* t[2];
  const int is_read =
      in_halves ? api->match(call, signature, objects, t) == 1 && api->commit(call, t[0]) == 0
                : api->read(call, signature, objects, t) == 0;
  PyObject* result = is_read ? Py_BuildValue("(ll)(ll)f", t[0]->shape[0], t[0]->shape[1],
                                             t[0]->strides[0], t[0]->strides[1], *at(t[0], 0))
                             : NULL;
  Py_DECREF(call);
  return result;
}

PyMODINIT_FUNC PyInit_with_c(void) {
  static PyMethodDef methods[] = {{"add", add, METH_VARARGS, NULL},
                                  {"negate", negate, METH_O, NULL},
                                  {"own_tensor", own_tensor, METH_O, NULL},
                                  {"count_live", count_live, METH_NOARGS, NULL},
                                  {"view", view, METH_O, NULL},
                                  {"view_bytes", view_bytes, METH_O, NULL},
                                  {"declare", declare, METH_VARARGS, NULL},
                                  {"seen", seen, METH_VARARGS, NULL},
                                  {NULL, NULL, 0, NULL}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "with_c", .m_methods = methods};
  const DlsType types[] = {dls_tensor_type(DLS_FLOAT, 32, DLS_LAYOUT_STRIDED, 0),
                           dls_tensor_type(DLS_FLOAT, 32, DLS_LAYOUT_STRIDED, DLS_TYPE_OPTIONAL),
                           dls_tensor_type(DLS_FLOAT, 32, DLS_LAYOUT_STRIDED, DLS_TYPE_WRITABLE)};
  api = dls_import_python();
  if (api == NULL) return NULL;
  add_signature = api->declare("add", "a[n], b[n] -> out[n] aliases a", types, 3);
  if (add_signature == NULL) return NULL;
  negate_signature = api->declare("negate", "x[n]", types, 1);
  return negate_signature != NULL ? PyModule_Create(&definition) : NULL;
}
