#include "python/frameworks/torch/autograd.hpp"

#include "python/cpython/errors.hpp"

namespace dlspan::python {
namespace {

constinit const Constant requires_grad("torch", "Tensor.requires_grad");
constinit const Constant is_grad_enabled("torch", "is_grad_enabled");
constinit const Constant forward_mode("torch.autograd.forward_ad", "__dict__");
constinit const Constant level_name("_current_level");
constinit const Constant no_level("dlspan.torch._exchange", "NO_DUAL_LEVEL");
constinit const Constant has_tangent("dlspan.torch._exchange", "has_tangent");

}  // namespace

// A small int is one object. If the variable is gone, every tensor is asked.
bool in_dual_level() { return PyDict_GetItemWithError(forward_mode, level_name) != no_level; }

void check_no_tangent(PyObject* tensor) {
  if (!in_dual_level() || !is_true(call(has_tangent, tensor))) return;
  fail(DLS_VALUE_ERROR,
       "the tensor has a forward-mode tangent, which the write would leave as it was; pass "
       "x.detach() to write the primal alone");
}

bool is_recording_grad(PyObject* tensor) {
  PyObject* getter = requires_grad;
  return is_true(Ref::own(Py_TYPE(getter)->tp_descr_get(getter, tensor, nullptr))) &&
         is_true(call(is_grad_enabled));
}

void check_no_grad(PyObject* tensor) {
  if (is_recording_grad(tensor)) {
    fail(DLS_VALUE_ERROR,
         "the tensor requires grad, and autograd would not see the kernel's write; call the kernel "
         "under torch.no_grad(), or pass x.detach()");
  }
  check_no_tangent(tensor);
}

}  // namespace dlspan::python
