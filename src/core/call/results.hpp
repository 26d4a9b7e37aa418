// Taking over what a function returned.
#pragma once

#include <dlspan/abi.h>

#include "core/call/operand.hpp"
#include "core/tensor/managed.hpp"

namespace dlspan {

/// A tensor that a function returned, validated and in normal form.
struct ReturnedTensor : TensorRef {
  explicit ReturnedTensor(Owned tensor) : TensorRef(describe(*tensor)), owner(std::move(tensor)) {}

  Owned owner;
  bool is_shared = false;  ///< The library is known to hold its memory still.
};

inline ReturnedTensor& returned_tensor(const DlsValue& value) {
  return *static_cast<ReturnedTensor*>(const_cast<DlsTensor*>(value.tensor));
}

/// Room for a function's results, all zero.
DlsValue* blank_results(const Call& call);

/// Leaves each result in the form of an argument, with nothing in it that the library still has:
/// a tensor is a ReturnedTensor, a string ends in a NUL, and a borrowed object is the
/// index of its parameter. All of it lives in the arena. If a
/// result breaks a rule of the ABI, it releases every tensor and throws.
void take_results(const Call& call, DlsValue* results);

}  // namespace dlspan
