// The floor for PyTorch on the host.
#include "torch.h"

#include "table.h"

static PyObject* negate(PyObject* Py_UNUSED(module), PyObject* const* args, Py_ssize_t count) {
  Vector x;
  if (count != 1 || !read_vector(args[0], &x)) return refuse();
  const DlsExchangeTable* table = table_of(args[0]);
  if (!table) return NULL;
  DlsManagedTensor* y = new_tensor((DlsDType){DLS_FLOAT, 32, 1}, 1, &x.size);
  if (!y) return PyErr_NoMemory();
  negate_floats(x.data, y->tensor.data, x.size);
  void* result;
  return table->import_tensor(y, &result) == 0 ? result : NULL;
}

PyMODINIT_FUNC PyInit_c_torch(void) {
  static PyMethodDef methods[] = {FASTCALL(add), FASTCALL(negate), {0}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "c_torch", .m_methods = methods};
  return create_module(&module, aoti_torch_device_type_cpu());
}
