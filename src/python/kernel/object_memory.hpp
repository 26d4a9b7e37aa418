// The version counters of memory that objects share with their results.
#pragma once

#include <vector>

#include "core/call/family.hpp"
#include "python/kernel/caller.hpp"

namespace dlspan::python {

/// For a call with objects, before it makes any result. The returned tensors that they still share
/// get their family's counter, which each later call bumps if it may write to them. A counter lasts
/// as long as its tensors.
void count_object_memory(const Call& call, DlsValue* returned, const PythonCaller& caller);

/// The array for such a result. Null for any other.
Ref wrap_object_memory(Owned& tensor, const Framework& framework, const PythonCaller& caller);

/// The tensors that have those counters, for the memory that a call with this use may write to.
std::vector<Ref> versions_written(const Family& family, ObjectUse use);

}  // namespace dlspan::python
