// Results through another library's exchange table.
#pragma once

#include "python/interop/framework.hpp"

namespace dlspan::python {

const Framework& table_framework(const DlsExchangeTable& table);

/// Hands `tensor` to the table's import. It is released exactly once, whatever the import does.
Ref import_through(const DlsExchangeTable& table, Owned tensor);

/// Memory from the table's allocator, for a tensor that is laid out. Null if it has no allocator,
/// or one that answers NotImplementedError, as cuda.core's does.
Owned allocate_through(const DlsExchangeTable& table, const TensorRef& tensor, Requirement needed);

StreamRef stream_through(const DlsExchangeTable& table, int device);

}  // namespace dlspan::python
