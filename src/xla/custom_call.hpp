// How a kernel's call is written as a custom call of XLA. Tracing and the handler agree on it here.
//
// Its operands are the input tensors, in order. Its results are the tensors that the kernel writes,
// in order, and then a scalar for each returned value. All are dense. Its attribute `kernel` is an
// identity, and `arguments` holds all the rest as 64-bit words.
#pragma once

#include <dlspan/abi.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/call/gather.hpp"
#include "core/tensor/arena.hpp"

namespace dlspan::xla {

/// The name by which compiled programs know `kernel`: `wanted`, unless another kernel has that.
std::string enrol(const Kernel& kernel, const std::string& wanted);

/// Throws if no kernel of this process has this identity.
const Kernel& enrolled(std::string_view identity);

/// Everything about the arguments but the tensors themselves.
std::vector<std::int64_t> encode(const Kernel& kernel, const DlsValue* values);

/// The inverse, by parameter. A tensor has only its size, and strings and lists borrow from
/// `words`.
DlsValue* decode(const Kernel& kernel, std::span<const std::int64_t> words, Arena& arena);

/// Gives each tensor the strides that XLA is asked for: column-major if its span is, else
/// row-major.
void lay_out_densely(const Call& call);

}  // namespace dlspan::xla
