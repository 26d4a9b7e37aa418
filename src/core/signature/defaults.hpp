// The values of the arguments that a call leaves out.
#pragma once

#include <span>

#include "core/signature/kernel.hpp"

namespace dlspan {

/// Gives every plan its `defaults`. Throws a SignatureError if one does not fit its type.
void plan_defaults(Kernel& kernel, std::span<const Entry> entries);

}  // namespace dlspan
