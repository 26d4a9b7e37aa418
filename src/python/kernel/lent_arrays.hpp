// The arrays that a Python callback gets for a kernel's spans.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "core/copy/copy.hpp"
#include "python/kernel/caller.hpp"
#include "python/kernel/lent_versions.hpp"

namespace dlspan::python {

/// An array always holds its memory, so the callback may keep it. Where the memory has an owner
/// that can be shared, which an argument, an output, a kept tensor and the context's tensors do,
/// the array is over the span itself. For any other span it is over a copy. PyTorch shares only
/// memory whose every later write can be counted.
class LentArrays {
 public:
  /// Memory and what holds it.
  struct Held {
    LentVersions::Owner owner;
    ByteRange bytes{};
    bool readonly = false;
    const Framework* framework = nullptr;  ///< Of an argument.
    Ref versioned{};  ///< The torch tensor that has this memory, if there is one.
    /// Alive while the kernel has the memory, if the call allocated it and no object can keep it.
    LentVersions::WeakOwner in_kernel{};
    bool is_kept = false;  ///< By an object.
  };

  /// An array for one parameter. It serves again if the callback has not kept it.
  struct Loan {
    Ref array;
    Held memory;
    LentVersions::WeakOwner in_tensors;  ///< Alive while a torch tensor from this loan shares it.
    Ref whole_of;                        ///< The version of the memory, if that tensor has it all.
    std::vector<std::byte> as_lent;      ///< The bytes of a copy, if the span is writable.
    const Framework* framework = nullptr;
    bool is_copy = false;
    TensorRef shown{};               ///< What the array is over.
    TensorRef span{};                ///< What it was made for.
    std::vector<std::int64_t> axes;  ///< For both of those to point to.
    ByteRange span_bytes{};          ///< Counted from the span's data.
    bool is_row_major = false;       ///< Of the span.
  };

  /// Holds the host memory of every tensor, which Python code could otherwise resize.
  explicit LentArrays(const PythonCaller& caller);

  /// For a tensor that the kernel has allocated, on any thread: an equal one whose memory an array
  /// can hold too.
  Owned share(Owned tensor);

  /// Makes `loan.array` show the span.
  [[gnu::always_inline]] void lend(const TensorRef& span, Loan& loan) {
    if (!loan.array || !is_alike(span, loan.span) || !lend_again(span, loan)) lend_anew(span, loan);
  }

  /// Whether the next two have anything to do.
  [[nodiscard]] bool has_versions() const { return has_versions_; }

  /// They stand around a callable, and around all else that refers to its arguments and its result.
  void enter_callable() { versions_.enter_callable(); }
  void leave_callable(std::span<Loan> loans);

  /// As `PythonCaller::wrap`. The result shares its version with what the callables have stored.
  [[nodiscard]] Ref wrap_result(Owned& tensor, const Framework& framework,
                                const Tracking* tracking);

  /// Once the call has its results. Throws a ValueError if a gradient could be lost or wrong.
  void finish();

  /// Brings back what the callback wrote, for a span that is not read-only. Throws a ValueError if
  /// that would lose a gradient or the values.
  static void take_back(const TensorRef& span, const Loan& loan);

 private:
  struct Allocation {
    std::weak_ptr<const LentVersions::Owner> in_kernel;
    std::uintptr_t end;
  };

  void add(const Operand& tensor, bool takes_spans);
  void add_kept(const ObjectLocks& locks, bool takes_spans);

  /// The first of `tensors_` that has all these bytes, or null.
  [[nodiscard]] const Held* find_tensor(const ByteRange& bytes) const {
    const auto first = std::ranges::lower_bound(farthest_ends_, bytes.end);
    if (first == farthest_ends_.end()) return nullptr;
    const Held& found = tensors_[first - farthest_ends_.begin()];
    return lies_in(bytes, found.bytes) ? &found : nullptr;
  }

  /// With no owner if there is none, as for the next.
  [[nodiscard]] Held find(const ByteRange& bytes) const;
  [[nodiscard]] Held find_allocation(const ByteRange& bytes) const;
  [[nodiscard]] bool may_share(const Loan& loan) const;
  void lend_anew(const TensorRef& span, Loan& loan);
  void lend_versioned(Loan& loan);

  static bool lies_in(const ByteRange& part, const ByteRange& whole) {
    return part.lies_in(whole) && !part.empty();
  }

  static bool is_alike(const TensorRef& a, const TensorRef& b) {
    if (a.rank != b.rank || bits_of(a.dtype) != bits_of(b.dtype)) return false;
    for (int axis = 0; axis < a.rank; ++axis) {
      if (a.shape[axis] != b.shape[axis] || a.strides[axis] != b.strides[axis]) return false;
    }
    return true;
  }

  /// For a span that differs from the loan's first only in its address.
  [[gnu::always_inline]] bool lend_again(const TensorRef& span, Loan& loan) const {
    const ByteRange bytes{span.address() + loan.span_bytes.begin,
                          span.address() + loan.span_bytes.end, true};
    if (!loan.is_copy) {
      loan.shown.data = span.data;
      return lies_in(bytes, loan.memory.bytes) && loan.framework->reuse(loan.array, loan.shown);
    }
    if (find_tensor(bytes) != nullptr) return false;
    if (has_allocations_.load(std::memory_order_relaxed) && find_allocation(bytes).owner)
      return false;
    if (!loan.framework->reuse(loan.array, loan.shown)) return false;
    copy_in(span, loan);
    return true;
  }

  [[gnu::always_inline]] static void copy_in(const TensorRef& span, Loan& loan) {
    auto* copied = static_cast<std::byte*>(loan.shown.data);
    const std::size_t size = loan.memory.bytes.end - loan.memory.bytes.begin;
    if (loan.is_row_major) {
      std::memcpy(copied, span.data, size);
    } else {
      copy_into_new({loan.shown, false}, span);
    }
    if (!span.readonly) loan.as_lent.assign(copied, copied + size);
  }

  static void copy_back(const TensorRef& span, const Loan& loan);

  const PythonCaller& caller_;
  const Framework& framework_;
  std::vector<Held> tensors_;                         // by their start
  std::vector<std::uintptr_t> farthest_ends_;         // of each of those and the ones before it
  std::map<std::uintptr_t, Allocation> allocations_;  // by their start
  mutable std::mutex mutex_;                          // for those
  std::atomic<bool> has_allocations_ = false;
  LentVersions versions_;
  std::vector<LentVersions::Owner> outputs_in_kernel_;  // for new outputs that are no tensor yet
  bool has_versions_ = false;
  bool shares_nothing_ = false;
  const bool has_objects_;
};

}  // namespace dlspan::python
