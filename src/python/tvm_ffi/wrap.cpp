#include "python/tvm_ffi/wrap.hpp"

#include <memory>
#include <string>
#include <tuple>

#include "python/cpython/function.hpp"
#include "python/kernel/kernel_object.hpp"
#include "python/tvm_ffi/callee.hpp"

namespace dlspan::python {
namespace {

using tvm_ffi::Callee;

std::optional<tvm_ffi::Order> to_order(PyObject* names) {
  if (!is_given(names)) return {};
  tvm_ffi::Order order;
  for (Py_ssize_t i = 0; i < PyTuple_Size(names); ++i) {
    PyObject* name = item_of(names, i);
    order.push_back(is_given(name) ? std::optional<std::string>(to_text(name)) : std::nullopt);
  }
  return order;
}

Ref to_capsule(std::unique_ptr<Callee> callee) {
  Ref capsule = Ref::own(PyCapsule_New(callee.get(), nullptr, [](PyObject* self) {
    delete static_cast<Callee*>(PyCapsule_GetPointer(self, nullptr));
  }));
  std::ignore = callee.release();
  return capsule;
}

/// `origin` is a `dlspan._wrap.Origin`. It gets to own the callee, and every copy of the kernel
/// holds it.
Ref wrap_function(PyObject* /*module*/, PyObject* origin) {
  tvm_ffi::find_runtime();
  const auto text = [&](const char* field) {
    return std::string(to_text(attribute(origin, field)));
  };
  const auto flag = [&](const char* field) { return is_true(attribute(origin, field)); };
  const std::string name = text("name");
  const std::string signature = text("signature");
  const std::string file = text("file");
  DlsExport declared{};
  declared.size = sizeof declared;
  declared.name = name.c_str();
  declared.signature = signature.c_str();
  declared.file = file.c_str();
  declared.line = static_cast<std::uint32_t>(to_integer(attribute(origin, "line")));
  declared.promises = flag("pure") ? DLS_PROMISE_PURE : 0;
  auto* function = static_cast<tvm_ffi::Object*>(to_address(attribute(origin, "handle")));
  auto callee = std::make_unique<Callee>(function, declared, to_order(attribute(origin, "order")),
                                         flag("on_device"));
  const Kernel& kernel = callee->kernel();
  checked(PyObject_SetAttrString(origin, "callee", to_capsule(std::move(callee))));
  return new_kernel(kernel, origin);
}

}  // namespace

void add_wrap(PyObject* module) {
  static PyMethodDef functions[] = {method<wrap_function>("wrap_function"), {}};
  checked(PyModule_AddFunctions(module, functions));
}

}  // namespace dlspan::python
