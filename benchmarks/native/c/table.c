// The floor for any type with an exchange table: borrows from it.
#include "table.h"

#include "floor.h"

static inline bool read_vector(PyObject* object, Vector* out) {
  const DlsExchangeTable* table = table_of(object);
  DlsTensor tensor;
  if (!table || table->borrow_tensor(object, &tensor) != 0 || tensor.device.type != DLS_CPU ||
      tensor.dtype.code != DLS_FLOAT || tensor.dtype.bits != 32 || tensor.dtype.lanes != 1 ||
      tensor.rank != 1 || tensor.strides[0] != 1) {
    return false;
  }
  *out = (Vector){(float*)((char*)tensor.data + tensor.byte_offset), tensor.shape[0]};
  return true;
}

PyMODINIT_FUNC PyInit_c_table(void) {
  static PyMethodDef methods[] = {FASTCALL(add), {0}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "c_table", .m_methods = methods};
  return PyModule_Create(&module);
}
