// A call's tensors as tvm-ffi's owning ones, which a callee may keep.
#pragma once

#include <dlspan/abi.h>

#include <atomic>
#include <utility>

#include "core/call/operand.hpp"
#include "python/tvm_ffi/abi.hpp"

namespace dlspan::tvm_ffi {

/// Holding an argument's memory takes the GIL, and few callees keep one. So a loan holds nothing
/// while the call does, and is used again unless the callee turns out to have kept it.
class Loans {
 public:
  explicit Loans(DlsContext& context) : context_(context), spares_(spares_of_thread) {}
  Loans(const Loans&) = delete;
  Loans& operator=(const Loans&) = delete;
  ~Loans() { settle(); }

  /// The tensor has the kind of memory that its rule names, as the callee expects: pinned memory is
  /// the CPU's, and managed memory is that or the device's.
  [[gnu::always_inline]] Value lend(const Operand& operand) {
    Loan* loan = spares_;
    if (loan != nullptr && operand.rank <= usual_rank) [[likely]] {
      spares_ = loan->next;
    } else {
      loan = new_loan(operand.rank);
    }
    loan->next = std::exchange(lent_, loan);
    loan->operand = &operand;
    DlsTensor& tensor = loan->object.tensor;
    tensor.data = operand.data;
    tensor.device = operand.rule->on_device ? context_.device : cpu;
    tensor.rank = operand.rank;
    tensor.dtype = operand.dtype;
    for (int axis = 0; axis < operand.rank; ++axis) {
      tensor.shape[axis] = operand.shape[axis];
      tensor.strides[axis] = operand.strides[axis];
    }
    return {.tag = Tag::tensor, .object = &loan->object.head};
  }

  /// The argument behind an object, or null if that is none of these loans.
  [[nodiscard]] const Operand* operand_behind(const Object* object) const;

  /// Makes each loan that the callee has kept hold its memory. Returns an argument that the caller
  /// cannot hold, or null. The callee's tensor for that one is then empty.
  [[gnu::always_inline]] const Operand* settle() noexcept {
    const Operand* unheld = nullptr;
    while (Loan* loan = lent_) {
      lent_ = loan->next;
      std::atomic_ref references(loan->object.head.references);
      if (references.load(std::memory_order_acquire) == sole_reference) [[likely]] {
        loan->next = std::exchange(spares_, loan);
      } else if (const Operand* operand = loan->operand; !give_away(*loan)) {
        unheld = operand;
      }
    }
    return unheld;
  }

 private:
  /// Its extents and strides follow it.
  struct Loan {
    /// tvm-ffi reserves the word before an object for its allocator. Null means that there is none.
    void* allocator_header = nullptr;
    TensorObject object{};
    Loan* next = nullptr;
    const Operand* operand = nullptr;
    Owned memory{};
  };

  /// Every loan has room for this many axes.
  static constexpr int usual_rank = 8;

  Loan* new_loan(int rank);
  static void drop_spare(Loan*& spares) noexcept;
  static void destroy(void* object, int ended) noexcept;
  bool give_away(Loan& loan) noexcept;

  static constinit inline thread_local Loan* spares_of_thread = nullptr;

  DlsContext& context_;
  Loan*& spares_;
  Loan* lent_ = nullptr;
};

}  // namespace dlspan::tvm_ffi
