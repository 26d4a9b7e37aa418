// A function of tvm-ffi behind dlspan's own ABI, so that it is called as any other kernel is.
#pragma once

#include <dlspan/abi.h>

#include <optional>
#include <string>
#include <vector>

#include "core/signature/kernel.hpp"
#include "python/tvm_ffi/arguments.hpp"
#include "python/tvm_ffi/runtime.hpp"

namespace dlspan::tvm_ffi {

class Callee : DlsFunction {
 public:
  /// `declared` is an export without its functions, and need not last. `on_device` is the default
  /// for tensors. Throws a load error for the signature, and as `plan_arguments` does.
  Callee(Object* function, DlsExport declared, const std::optional<Order>& order, bool on_device);
  Callee(const Callee&) = delete;
  Callee& operator=(const Callee&) = delete;

  [[nodiscard]] const Kernel& kernel() const { return kernel_; }

 private:
  Kernel declare(DlsExport declared, bool on_device);
  void read_types(const DlsExport& declared, bool on_device);

  static int enter(const DlsFunction* self, DlsContext* context, const DlsValue* arguments,
                   DlsValue* results) noexcept;
  int run(DlsContext& context, DlsValue* results) const;

  OwnedValue function_;
  std::vector<DlsType> parameter_types_;
  std::vector<DlsType> result_types_;
  Kernel kernel_;
  std::vector<Source> sources_;
};

}  // namespace dlspan::tvm_ffi
