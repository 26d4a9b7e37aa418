// The floor for PyTorch: asks its stable C functions. It knows nothing of autograd or lazy signs.
#include "floor.h"
#include "table.h"

// PyTorch's header for these is not valid C.
int32_t aoti_torch_device_type_cpu(void);
int32_t aoti_torch_dtype_float32(void);
int32_t aoti_torch_get_data_ptr(void* handle, void** out);
int32_t aoti_torch_get_device_type(void* handle, int32_t* out);
int32_t aoti_torch_get_dim(void* handle, int64_t* out);
int32_t aoti_torch_get_dtype(void* handle, int32_t* out);
int32_t aoti_torch_get_sizes(void* handle, int64_t** out);
int32_t aoti_torch_get_strides(void* handle, int64_t** out);

static PyTypeObject* tensor_type;
static int32_t cpu, float32;

static inline bool read_vector(PyObject* object, Vector* out) {
  // The C++ tensor follows the Python object's header, and its address is a handle.
  void* handle = object + 1;
  int32_t device, dtype;
  int64_t rank, *shape, *strides;
  void* data;
  if (!Py_IS_TYPE(object, tensor_type) || aoti_torch_get_device_type(handle, &device) ||
      aoti_torch_get_dtype(handle, &dtype) || aoti_torch_get_dim(handle, &rank) ||
      aoti_torch_get_sizes(handle, &shape) || aoti_torch_get_strides(handle, &strides) ||
      aoti_torch_get_data_ptr(handle, &data) || device != cpu || dtype != float32 || rank != 1 ||
      strides[0] != 1) {
    return false;
  }
  *out = (Vector){data, shape[0]};
  return true;
}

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
  PyObject* torch = PyImport_ImportModule("torch");
  if (!torch) return NULL;
  tensor_type = (PyTypeObject*)PyObject_GetAttrString(torch, "Tensor");
  Py_DECREF(torch);
  cpu = aoti_torch_device_type_cpu();
  float32 = aoti_torch_dtype_float32();
  return tensor_type ? PyModule_Create(&module) : NULL;
}
