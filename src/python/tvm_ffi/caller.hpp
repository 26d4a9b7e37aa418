// Who makes a wrapped call. Unlike a library's function, it may look behind its context.
#pragma once

#include "core/call/check.hpp"
#include "python/kernel/caller.hpp"

namespace dlspan::tvm_ffi {

/// Every caller runs a function from the checker that passed its arguments.
inline const Checker& call_of(DlsContext& context) {
  return static_cast<const Checker&>(Invocation::behind(context).current_call());
}

/// Null in a compiled program.
inline python::PythonCaller* python_caller_of(DlsContext& context) {
  return dynamic_cast<python::PythonCaller*>(&Invocation::behind(context));
}

}  // namespace dlspan::tvm_ffi
