// What a callee finds in tvm-ffi's environment: the call's stream, and the caller's allocator.
#pragma once

#include <dlspan/abi.h>

#include <memory>
#include <utility>
#include <vector>

#include "core/tensor/device.hpp"
#include "core/tensor/managed.hpp"
#include "python/tvm_ffi/runtime.hpp"

namespace dlspan::tvm_ffi {

/// Sets both for this thread while it lives. Calls may nest.
class Environment {
 public:
  [[gnu::always_inline]] explicit Environment(DlsContext& context)
      : context_(context), innermost_(innermost_of_thread) {
    if (context.device != cpu) {
      check(runtime.set_stream(DLS_CUDA, context.device.id, context.stream, &outer_stream_));
    }
    runtime.set_allocator(allocate, 0, &outer_allocator_);
    outer_ = std::exchange(innermost_, this);
  }
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;
  [[gnu::always_inline]] ~Environment() {
    innermost_ = outer_;
    runtime.set_allocator(outer_allocator_, 0, nullptr);
    if (context_.device != cpu) {
      runtime.set_stream(DLS_CUDA, context_.device.id, outer_stream_, nullptr);
    }
    if (!scratch_.empty()) [[unlikely]] {
      take_back_scratch();
    }
  }

  /// Whether the callee has kept device memory that lasts only as long as the call.
  [[nodiscard]] bool has_scratch_out() const { return !scratch_.empty() && find_scratch_out(); }

  /// What the callee is told when the caller's allocator fails, which has reported the reason.
  static constexpr char refusal[] = "the caller cannot allocate this tensor";

 private:
  static int allocate(DlsTensor* prototype, DlsManagedTensor** made, void* error_context,
                      DlsSetError set_error) noexcept;
  Owned allocate_like(const DlsTensor& prototype);
  [[nodiscard]] bool find_scratch_out() const;
  void take_back_scratch() noexcept;

  // With this model, one call finds both it and the spare ffi tensors.
  [[gnu::tls_model(
      "local-dynamic")]] static constinit inline thread_local Environment* innermost_of_thread =
      nullptr;

  DlsContext& context_;
  Environment*& innermost_;
  Environment* outer_;
  Allocator outer_allocator_ = nullptr;
  void* outer_stream_ = nullptr;
  std::vector<std::weak_ptr<Owned>> scratch_;
};

}  // namespace dlspan::tvm_ffi
