// The version counter of memory that an object owns, and shares with its results.
#pragma once

#include "python/kernel/caller.hpp"

namespace dlspan::python {

/// For a call with objects, before it makes any result. The returned tensors that they still share
/// get one counter, which each later call bumps if it changes one of them. The counter lasts as
/// long as those tensors.
void count_object_memory(const Call& call, DlsValue* returned, const PythonCaller& caller);

/// The tensor that has the counter of such a result. Null for any other.
Ref version_of_object_memory(const DlsManagedTensor& tensor);

}  // namespace dlspan::python
