// Running a kernel whose arguments have passed their checks, for a caller that is not Python.
#pragma once

#include <dlspan/abi.h>

#include <dlspan/call.hpp>
#include <optional>
#include <string>

#include "core/call/check.hpp"
#include "core/tensor/arena.hpp"
#include "core/tensor/managed.hpp"

namespace dlspan {

/// It is also the context that the kernel sees.
class Invocation : DlsContext {
 public:
  /// Throws a ValueError if the tensors are not on the device of `placement`.
  Invocation(const Kernel& kernel, const Overload& overload, const Binding& binding,
             const Placement& placement, Arena& arena);

  /// Gives a tensor that is laid out its device and its memory, and returns the owner.
  Owned allocate_for(TensorRef& tensor, const DlsType& type, Requirement needed) const;

  /// Returns the function's results, which last as long as the arena. The caller owns the tensors
  /// among them. Throws what the kernel threw, with the kernel's name before the message.
  DlsValue* operator()(const DlsValue* arguments);

 private:
  static DlsManagedTensor* allocate_for_kernel(DlsContext* self, const DlsType* type,
                                               std::int32_t rank,
                                               const std::int64_t* shape) noexcept;
  static void* reserve_for_kernel(DlsContext* self, std::size_t bytes) noexcept;
  static void record_failure(DlsContext* self, int status, const char* message) noexcept;

  const Kernel& kernel_;
  const DlsFunction& function_;
  MemoryResource* resource_;
  Arena& arena_;
  std::optional<Error> failure_;
};

}  // namespace dlspan
