// A kernel's declaration as plain Python data.
#pragma once

#include "core/kernel/kernel.hpp"
#include "python/support/ref.hpp"

namespace dlspan::python {

/// A `dlspan._signature.Description`, from which signatures and docstrings derive.
Ref describe_kernel(const Kernel& kernel);

}  // namespace dlspan::python
