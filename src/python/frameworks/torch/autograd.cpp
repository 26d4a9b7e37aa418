#include "python/frameworks/torch/autograd.hpp"

#include "python/cpython/errors.hpp"

namespace dlspan::python {
namespace {

constinit const Constant requires_grad("torch", "Tensor.requires_grad");
constinit const Constant is_grad_enabled("torch", "is_grad_enabled");
constinit const Hook set_grad_enabled("torch_set_grad_enabled");
constinit const Hook ask_for_tangent("torch_has_tangent");

}  // namespace

bool has_tangent(PyObject* tensor) {
  return in_dual_level() && is_true(call(ask_for_tangent, tensor));
}

void check_no_tangent(PyObject* tensor) {
  if (!has_tangent(tensor)) return;
  fail(DLS_VALUE_ERROR,
       "the tensor has a forward-mode tangent, which the write would leave as it was; pass "
       "x.detach() to write the primal alone");
}

bool is_grad_mode_on() { return is_true(call(is_grad_enabled)); }

Ref view_without_grad(PyObject* tensor) {
  const Ref before = call(is_grad_enabled);
  call(set_grad_enabled, Py_False);
  Ref view = Ref::steal(PyObject_GetItem(tensor, Py_Ellipsis));
  {
    const ExceptionScope pending;
    call(set_grad_enabled, before);
  }
  return Ref::own(view.release());
}

bool is_recording_grad(PyObject* tensor) {
  PyObject* getter = requires_grad;
  return is_true(Ref::own(Py_TYPE(getter)->tp_descr_get(getter, tensor, nullptr))) &&
         is_grad_mode_on();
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
