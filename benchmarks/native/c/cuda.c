// The floor for PyTorch on CUDA: the tensors share a device, and the work goes to its stream.
#include "../launch.h"
#include "torch.h"

static inline int32_t device_of(PyObject* tensor) {
  int32_t index = -1;
  aoti_torch_get_device_index(handle_of(tensor), &index);
  return index;
}

static PyObject* add_on_stream(PyObject* Py_UNUSED(module), PyObject* const* args,
                               Py_ssize_t count) {
  Vector a, b, out;
  if (count != 3 || !read_vector(args[0], &a) || !read_vector(args[1], &b) ||
      !read_vector(args[2], &out) || a.size != out.size || b.size != out.size) {
    return refuse();
  }
  const int32_t device = device_of(args[2]);
  void* stream;
  if (device_of(args[0]) != device || device_of(args[1]) != device ||
      aoti_torch_get_current_cuda_stream(device, &stream)) {
    return refuse();
  }
  idle_launch(stream);
  add_floats(a.data, b.data, out.data, out.size);
  Py_RETURN_NONE;
}

PyMODINIT_FUNC PyInit_c_cuda(void) {
  static PyMethodDef methods[] = {FASTCALL(add_on_stream), {0}};
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "c_cuda", .m_methods = methods};
  return create_module(&module, aoti_torch_device_type_cuda());
}
