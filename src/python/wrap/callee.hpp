// What runs behind a signature that `dlspan.wrap` was given. Each kind of function has its own.
#pragma once

#include <dlspan/abi.h>

#include <memory>
#include <typeinfo>

#include "core/call/check.hpp"
#include "python/kernel/caller.hpp"

namespace dlspan::python {

class Callee {
 public:
  Callee() = default;
  Callee(const Callee&) = delete;
  Callee& operator=(const Callee&) = delete;
  virtual ~Callee() = default;

  /// As DlsFunction::call, but it may throw. It may run without the GIL.
  virtual int run(DlsContext& context, DlsValue* results) const = 0;
};

/// Every caller runs a function from the checker that passed its arguments.
inline const Checker& call_of(DlsContext& context) {
  return static_cast<const Checker&>(Invocation::behind(context).current_call());
}

/// Null in a compiled program.
inline PythonCaller* python_caller_of(DlsContext& context) {
  // The class is final, but GCC's dynamic_cast would still search its bases.
  Invocation& caller = Invocation::behind(context);
  return typeid(caller) == typeid(PythonCaller) ? static_cast<PythonCaller*>(&caller) : nullptr;
}

/// `origin` is an `Origin` of _kernel/wrap.py, which `wrap_signature` has seen.
const Kernel& kernel_of_origin(PyObject* origin);

/// Once for each origin, which then owns the callee.
void set_callee(PyObject* origin, std::unique_ptr<Callee> callee);

void add_wrap(PyObject* module);

}  // namespace dlspan::python
