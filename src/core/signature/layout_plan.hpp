// The parts of a signature that decide strides: '#' and 'like'.
#pragma once

#include <span>

#include "core/signature/kernel.hpp"
#include "core/signature/parser.hpp"

namespace dlspan {

/// Checks both against the spans, and lists the parameters that broadcast. The extents must be
/// planned. There is one entry for each parameter. Throws SignatureError.
void plan_layouts(Kernel& kernel, std::span<const Entry> entries);

}  // namespace dlspan
