// The writes that autograd would miss.
#pragma once

#include "python/cpython/module_switch.hpp"
#include "python/cpython/ref.hpp"

namespace dlspan::python {

/// False proves that no tensor has a tangent. Only the first call runs Python code.
[[gnu::always_inline]] inline bool in_dual_level() {
  static constinit const Hook no_level("torch_no_dual_level");
  static constinit const ModuleSwitch level("torch.autograd.forward_ad", "_current_level",
                                            no_level);
  return level.is_on();
}

bool has_tangent(PyObject* tensor);

/// Throws a ValueError if the tensor has a tangent, which forward mode would not update.
void check_no_tangent(PyObject* tensor);

bool is_grad_mode_on();

/// A view of it all that is made with grad mode off. PyTorch refuses to record a write to one.
Ref view_without_grad(PyObject* tensor);

/// Whether backward mode is recording the tensor.
bool is_recording_grad(PyObject* tensor);

/// Throws a ValueError for either.
void check_no_grad(PyObject* tensor);

}  // namespace dlspan::python
