// A call's tensors as tvm-ffi's owning ones, which a callee may keep.
#pragma once

#include <dlspan/abi.h>

#include <atomic>
#include <utility>

#include "core/call/operand.hpp"
#include "python/tvm_ffi/abi.hpp"

namespace dlspan::tvm_ffi {

/// Holding an argument's memory takes the GIL, and few callees keep one. So a ffi tensor holds
/// nothing while the call does, and is used again unless the callee turns out to have kept it.
class FfiTensors {
 public:
  explicit FfiTensors(DlsContext& context) : context_(context), spares_(spares_of_thread) {}
  FfiTensors(const FfiTensors&) = delete;
  FfiTensors& operator=(const FfiTensors&) = delete;
  ~FfiTensors() { settle(); }

  /// The tensor has the kind of memory that its rule names, as the callee expects: pinned memory is
  /// the CPU's, and managed memory is that or the device's.
  [[gnu::always_inline]] Value lend(const Operand& operand) {
    FfiTensor* ffi_tensor = spares_;
    if (ffi_tensor != nullptr && operand.rank <= usual_rank) [[likely]] {
      spares_ = ffi_tensor->next;
    } else {
      ffi_tensor = new_ffi_tensor(operand.rank);
    }
    ffi_tensor->next = std::exchange(lent_, ffi_tensor);
    ffi_tensor->operand = &operand;
    DlsTensor& tensor = ffi_tensor->object.tensor;
    tensor.data = operand.data;
    tensor.device = operand.rule->on_device ? context_.device : cpu;
    tensor.rank = operand.rank;
    tensor.dtype = operand.dtype;
    for (int axis = 0; axis < operand.rank; ++axis) {
      tensor.shape[axis] = operand.shape[axis];
      tensor.strides[axis] = operand.strides[axis];
    }
    return {.tag = Tag::tensor, .object = &ffi_tensor->object.head};
  }

  /// The argument behind an object, or null if that is none of these ffi tensors.
  [[nodiscard]] const Operand* operand_behind(const Object* object) const;

  /// Makes each ffi tensor that the callee has kept hold its memory. Returns an argument that the
  /// caller cannot hold, or null. The callee's tensor for that one is then empty.
  [[gnu::always_inline]] const Operand* settle() noexcept {
    const Operand* unheld = nullptr;
    while (FfiTensor* ffi_tensor = lent_) {
      lent_ = ffi_tensor->next;
      std::atomic_ref references(ffi_tensor->object.head.references);
      if (references.load(std::memory_order_acquire) == sole_reference) [[likely]] {
        ffi_tensor->next = std::exchange(spares_, ffi_tensor);
      } else if (const Operand* operand = ffi_tensor->operand; !give_away(*ffi_tensor)) {
        unheld = operand;
      }
    }
    return unheld;
  }

 private:
  /// Its extents and strides follow it.
  struct FfiTensor {
    /// tvm-ffi reserves the word before an object for its allocator. Null means that there is none.
    void* allocator_header = nullptr;
    TensorObject object{};
    FfiTensor* next = nullptr;
    const Operand* operand = nullptr;
    Owned memory{};
  };

  /// Every ffi tensor has room for this many axes.
  static constexpr int usual_rank = 8;

  FfiTensor* new_ffi_tensor(int rank);
  static void drop_spare(FfiTensor*& spares) noexcept;
  static void destroy(void* object, int ended) noexcept;
  bool give_away(FfiTensor& ffi_tensor) noexcept;

  [[gnu::tls_model(
      "local-dynamic")]] static constinit inline thread_local FfiTensor* spares_of_thread = nullptr;

  DlsContext& context_;
  FfiTensor*& spares_;
  FfiTensor* lent_ = nullptr;
};

}  // namespace dlspan::tvm_ffi
