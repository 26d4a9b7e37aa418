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

#include "core/call/check.hpp"
#include "core/tensor/arena.hpp"

namespace dlspan::xla {

/// The name by which compiled programs know `kernel`: `wanted`, unless another kernel has that.
std::string enrol(const Kernel& kernel, const std::string& wanted);

/// Throws if no kernel of this process has this identity.
const Kernel& enrolled(std::string_view identity);

/// Everything about the arguments but the tensors themselves.
std::vector<std::int64_t> encode(const Kernel& kernel, const DlsValue* values);

/// The inverse. Each tensor is a blank Operand, and strings and lists borrow from `words`.
DlsValue* decode(const Kernel& kernel, std::span<const std::int64_t> words, Arena& arena);

/// Calls `visit` with the index of each tensor's parameter and the tensor, in order.
template <class Visit>
void for_each_tensor(const Kernel& kernel, const DlsValue* values, Visit visit) {
  for (int i = 0; i < int(kernel.parameters.size()); ++i) {
    const Param& parameter = kernel.parameters[i];
    if (parameter.kind == DLS_KIND_TENSOR && values[i].size == 0) visit(i, operand_of(values[i]));
    for (std::int64_t item = 0; parameter.is_list() && item < values[i].size; ++item) {
      visit(i, operand_of(values[i].items[item]));
    }
  }
}

/// Gives each tensor the strides that XLA is asked for: column-major if its span is, else
/// row-major.
void lay_out_densely(const Kernel& kernel, const Overload& overload, const DlsValue* values);

}  // namespace dlspan::xla
