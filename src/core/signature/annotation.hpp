// Types in a signature's text: all there is of a function with no C++ types, and else a check.
#pragma once

#include <dlspan/abi.h>

#include <span>
#include <vector>

#include "core/signature/parser.hpp"
#include "core/signature/plan.hpp"

namespace dlspan {

/// The type of a parameter or a returned value that has none in C++. A tensor parameter is left
/// open to any dtype, for `apply_annotations` to narrow. `on_device` is the default for a tensor.
/// Throws SignatureError.
DlsType type_in_text(const Entry& entry, bool on_device);

/// Holds the overloads to what the text says of their parameters and of their returned values. One
/// that takes any dtype where the text names some becomes an overload for each. The plans have no
/// rules yet. Throws SignatureError.
void apply_annotations(std::vector<Plan>& plans, std::span<const Entry> parameters,
                       std::span<const Entry> returned);

}  // namespace dlspan
