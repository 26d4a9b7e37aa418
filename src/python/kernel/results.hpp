// A call's outputs and returned values, as Python objects.
#pragma once

#include "core/call/check.hpp"
#include "python/kernel/caller.hpp"
#include "python/kernel/kernel_object.hpp"

namespace dlspan::python {

/// Gives each of the outputs its memory, from the framework that will get it.
void allocate_outputs(const Checker& call, PythonCaller& caller);

/// What the call gives back. `returned` is from `Invocation::run`.
Ref collect_results(const KernelState& state, const Call& call, Objects objects,
                    const DlsValue* returned, const PythonCaller& caller);

}  // namespace dlspan::python
