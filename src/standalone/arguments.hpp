// From a C++ caller's arguments to values of the C ABI.
#pragma once

#include <dlspan/abi.h>

#include <dlspan/argument.hpp>
#include <span>

#include "core/signature/kernel.hpp"
#include "core/tensor/arena.hpp"

namespace dlspan {

/// What a Binding takes.
struct Values {
  const Overload& overload;
  DlsValue* values;  ///< By parameter. A string borrows from its argument.
};

/// Matches the arguments to parameters and chooses the overload. DeviceSpans are on CUDA `device`.
Values read_arguments(const Kernel& kernel, std::span<const Argument> arguments, int device,
                      Arena& arena);

}  // namespace dlspan
