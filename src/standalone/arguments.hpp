// From a C++ caller's arguments to values of the C ABI.
#pragma once

#include <dlspan/abi.h>

#include <dlspan/argument.hpp>
#include <span>

#include "core/call/gather.hpp"

namespace dlspan {

/// DeviceSpans are on CUDA `device`. A string borrows from its argument.
Call gather_arguments(const Kernel& kernel, std::span<const Argument> arguments, int device,
                      Arena& arena);

}  // namespace dlspan
