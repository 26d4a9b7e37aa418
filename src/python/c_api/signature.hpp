// What another module's function asks of its tensors.
#pragma once

#include <dlspan/abi.h>

#include <span>
#include <vector>

#include "core/signature/kernel.hpp"

/// A kernel with no code, so that a kernel call's checks serve as they are.
struct DlsSignature {
  /// Throws a ValueError if the types are not those of tensors, or do not fit the text.
  DlsSignature(const char* name, const char* text, std::span<const DlsType> tensor_types);

  [[nodiscard]] const dlspan::Overload& overload() const { return kernel.overloads.front(); }

  std::vector<DlsType> types;
  DlsFunction function;
  dlspan::Kernel kernel;
};

namespace dlspan::python {

/// Throws a ValueError unless `type` could be a span's.
void check_tensor_type(const DlsType& type);

}  // namespace dlspan::python
