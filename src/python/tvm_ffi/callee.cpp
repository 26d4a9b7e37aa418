#include "python/tvm_ffi/callee.hpp"

#include <dlspan/error.hpp>
#include <memory>
#include <utility>
#include <vector>

#include "python/cpython/function.hpp"
#include "python/cpython/gil.hpp"
#include "python/tvm_ffi/arguments.hpp"
#include "python/tvm_ffi/environment.hpp"
#include "python/tvm_ffi/results.hpp"
#include "python/wrap/callee.hpp"

namespace dlspan::tvm_ffi {
namespace {

constinit const python::Hook make_exception("tvm_ffi_exception");

/// Throws an error as its caller should see it: in Python, with the class that it names.
[[noreturn]] void rethrow_for_caller(const ForeignError& error, DlsContext& context) {
  if (python::python_caller_of(context) == nullptr) fail(DLS_RUNTIME_ERROR, error.what());
  const python::GilAcquire gil;
  if (PyErr_Occurred() == nullptr) {
    python::guarded([&] {
      const python::Ref exception =
          python::call(make_exception, python::to_python(python::call_of(context).kernel.name),
                       python::to_bytes(error.kind), python::to_bytes(error.message));
      PyErr_SetObject(python::as_object(Py_TYPE(exception.get())), exception);
    });
  }
  python::throw_detached();
}

[[noreturn]] void fail_kept(const std::string& what) {
  fail(DLS_RUNTIME_ERROR, "the function kept ", what, " past the call, but a compiled program ",
       "only lends its memory; call the kernel outside of it");
}

/// Many functions return the output that they were given, which the call gives back anyway.
bool is_output(const Value& value, const FfiTensors& ffi_tensors) {
  const Operand* operand =
      value.tag == Tag::tensor ? ffi_tensors.operand_behind(value.object) : nullptr;
  return operand != nullptr && operand->rule->output;
}

class FfiCallee final : public python::Callee {
 public:
  FfiCallee(Object* function, std::vector<Source> sources)
      : function_(OwnedValue::borrow(function)), sources_(std::move(sources)) {}

  int run(DlsContext& context, DlsValue* results) const override {
    try {
      return call_function(context, results);
    } catch (const ForeignError& error) {
      if (error.message != Environment::refusal) rethrow_for_caller(error, context);
      return DLS_RUNTIME_ERROR;
    }
  }

 private:
  int call_function(DlsContext& context, DlsValue* results) const;

  OwnedValue function_;
  std::vector<Source> sources_;
};

[[gnu::always_inline]] inline int FfiCallee::call_function(DlsContext& context,
                                                           DlsValue* results) const {
  const Checker& checked = python::call_of(context);
  FfiTensors ffi_tensors(context);
  const Environment environment(context);
  const auto settle = [&]() __attribute__((always_inline)) -> int {
    if (const Operand* unheld = ffi_tensors.settle()) {
      if (python::python_caller_of(context) != nullptr) return DLS_RUNTIME_ERROR;  // It said why.
      fail_kept(checked.kernel.parameters[unheld->rule->parameter].name);
    }
    if (environment.has_scratch_out()) fail_kept("a tensor that it allocated");
    return DLS_OK;
  };
  OwnedValue returned =
      tvm_ffi::call(function_.object, Arguments(checked, context, ffi_tensors).gather(sources_));
  if (checked.plan.results.empty()) {
    if (is_output(returned, ffi_tensors)) returned = {};
    if (returned.tag == Tag::none) return settle();
  }

  Results taken(context, function_.object);
  taken.fill(std::move(returned), results);
  const int status = settle();
  if (status == DLS_OK) taken.release();
  return status;
}

python::Ref connect(PyObject* /*module*/, const python::Arguments& arguments) {
  static const python::Parameters parse("connect_tvm_ffi", {"origin", "handle", "order"}, 3);
  const auto [origin, handle, order] = parse(arguments);
  find_runtime();
  auto* function = static_cast<Object*>(python::to_address(handle));
  python::set_callee(
      origin, std::make_unique<FfiCallee>(function,
                                          plan_arguments(python::kernel_of_origin(origin), order)));
  return python::none();
}

}  // namespace
}  // namespace dlspan::tvm_ffi

void dlspan::python::add_tvm_ffi(PyObject* module) {
  static PyMethodDef functions[] = {method<tvm_ffi::connect>("connect_tvm_ffi"), {}};
  checked(PyModule_AddFunctions(module, functions));
}
