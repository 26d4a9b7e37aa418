// A call's outputs and returned values, as Python objects.
#pragma once

#include "core/call/check.hpp"
#include "python/kernel/caller.hpp"
#include "python/kernel/kernel_object.hpp"

namespace dlspan::python {

/// The `owner` of a NewOutput: either the framework's own array already, or memory that it will
/// wrap after the kernel ran.
struct NewArray {
  Ref array;
  Owned memory;
  const Framework* framework;
};

inline NewArray& array_of(const NewOutput& output) { return *static_cast<NewArray*>(output.owner); }

/// A returned value whose type shows only once the function has run. A DlsValue of `untyped_kind`
/// has one as its `object`.
class UntypedResult {
 public:
  virtual Ref take(const PythonCaller& caller) = 0;

 protected:
  ~UntypedResult() = default;
};

/// For a function that returned what its signature does not name, where a framework relies on that.
[[noreturn]] void fail_undeclared();

/// Gives each of the outputs its memory, from the framework that will get it.
void allocate_outputs(const Checker& call, PythonCaller& caller);

/// What the call gives back. `returned` is from `Invocation::run`.
Ref collect_results(const KernelState& state, const Call& call, Objects objects, DlsValue* returned,
                    const PythonCaller& caller);

/// The same in fewer steps, if all that it gives back is an array that is made already. Else null.
inline Ref take_only_array(const KernelState& state, const Checker& call) {
  const NewOutput* output = call.new_outputs();
  return state.returns_only_output && output != nullptr ? std::move(array_of(*output).array)
                                                        : Ref();
}

}  // namespace dlspan::python
