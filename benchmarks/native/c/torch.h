// Reads PyTorch's tensors by its stable C functions. It knows nothing of autograd or lazy signs.
#pragma once

#include "floor.h"

// PyTorch's header for these is not valid C.
int32_t aoti_torch_device_type_cpu(void);
int32_t aoti_torch_device_type_cuda(void);
int32_t aoti_torch_dtype_float32(void);
int32_t aoti_torch_get_current_cuda_stream(int32_t device, void** out);
int32_t aoti_torch_get_data_ptr(void* handle, void** out);
int32_t aoti_torch_get_device_index(void* handle, int32_t* out);
int32_t aoti_torch_get_device_type(void* handle, int32_t* out);
int32_t aoti_torch_get_dim(void* handle, int64_t* out);
int32_t aoti_torch_get_dtype(void* handle, int32_t* out);
int32_t aoti_torch_get_sizes(void* handle, int64_t** out);
int32_t aoti_torch_get_strides(void* handle, int64_t** out);

static PyTypeObject* tensor_type;
static int32_t wanted_device, float32;

/// The C++ tensor follows the Python object's header, and its address is a handle.
static inline void* handle_of(PyObject* tensor) { return tensor + 1; }

static inline bool read_vector(PyObject* object, Vector* out) {
  void* handle = handle_of(object);
  int32_t device, dtype;
  int64_t rank, *shape, *strides;
  void* data;
  if (!Py_IS_TYPE(object, tensor_type) || aoti_torch_get_device_type(handle, &device) ||
      aoti_torch_get_dtype(handle, &dtype) || aoti_torch_get_dim(handle, &rank) ||
      aoti_torch_get_sizes(handle, &shape) || aoti_torch_get_strides(handle, &strides) ||
      aoti_torch_get_data_ptr(handle, &data) || device != wanted_device || dtype != float32 ||
      rank != 1 || strides[0] != 1) {
    return false;
  }
  *out = (Vector){data, shape[0]};
  return true;
}

/// Creates a module whose functions take tensors on one type of device.
static inline PyObject* create_module(PyModuleDef* module, int32_t device_type) {
  PyObject* torch = PyImport_ImportModule("torch");
  if (!torch) return NULL;
  tensor_type = (PyTypeObject*)PyObject_GetAttrString(torch, "Tensor");
  Py_DECREF(torch);
  wanted_device = device_type;
  float32 = aoti_torch_dtype_float32();
  return tensor_type ? PyModule_Create(module) : NULL;
}
