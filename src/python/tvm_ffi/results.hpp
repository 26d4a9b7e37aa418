// What a callee returned, as the results of a kernel.
#pragma once

#include <dlspan/abi.h>

#include <optional>
#include <utility>

#include "core/call/argument_index.hpp"
#include "python/kernel/results.hpp"
#include "python/tvm_ffi/runtime.hpp"

namespace dlspan::tvm_ffi {

/// Takes over what `function` returned in a call. It lets go of each ffi tensor that it does not
/// need, so that an argument which was only returned does not count as kept.
class Results {
 public:
  Results(DlsContext& context, Object* function);

  /// Fills in the results that the signature names, or gives a Python caller the value if it names
  /// none. Throws unless they have the types that it gives. This still owns their tensors.
  void fill(OwnedValue returned, DlsValue* results);

  /// Leaves the tensors to the results.
  void release() noexcept;

 private:
  class Untyped;
  /// A tensor among the results. The call's arena frees it unless all of those pass.
  struct Taken {
    Taken(Owned own, Taken* earlier) : tensor(std::move(own)), next(earlier) {}

    Owned tensor;
    Taken* next;
  };

  void fill_named(OwnedValue returned, DlsValue* results);
  [[nodiscard]] std::optional<DlsValue> convert(OwnedValue& value, const DlsType& type);
  [[nodiscard]] std::optional<DlsValue> convert_list(const OwnedValue& value, const DlsType& type);
  /// For a value whose type the signature does not give. It lives in the call's arena.
  [[nodiscard]] python::UntypedResult* untyped(OwnedValue value);
  [[nodiscard]] const ArgumentIndex& index_arguments();
  [[nodiscard]] Owned take_tensor(OwnedValue value);
  [[nodiscard]] Owned take_part(const Operand& argument, const TensorRef& part) const;

  DlsContext& context_;
  const Call& call_;
  python::PythonCaller* caller_;  // null in a compiled program
  Object* function_;
  Taken* taken_ = nullptr;
  // Once a tensor is returned.
  std::optional<ArgumentIndex> arguments_;
  std::optional<ArgumentIndex> readonly_;  // if any argument is
};

}  // namespace dlspan::tvm_ffi
