// An argument from Python that a kernel has kept.
#pragma once

#include "core/call/kept.hpp"
#include "python/interop/tracking.hpp"

namespace dlspan::python {

/// Its functions need the GIL.
class KeptArgument : public Kept {
 public:
  /// What holds the memory.
  struct Holding {
    Ref owner;
    Tracking tracking{};     ///< It borrows from `owner`, and has no tensor unless it is writable.
    bool may_cycle = false;  ///< Whether `owner` could lead to an object.
  };

  /// `writes_from` is the least use of a holder that counts as a write, if the tensor is writable.
  KeptArgument(const TensorRef& part, std::string argument, bool has_strict_bools, Holding holding,
               ObjectUse writes_from = ObjectUse::reads)
      : Kept(part, std::move(argument)),
        holding_(std::move(holding)),
        has_strict_bools_(has_strict_bools),
        writes_from_(writes_from) {}

  /// While the tensor is live, this has a reference for each holder, or one if there is none. So
  /// each holder may show it to the collector.
  [[nodiscard]] PyObject* owner() const { return holding_.owner; }

  /// A reference of one's own to that, or null once the tensor is no longer live.
  [[nodiscard]] Ref hold() const;

  /// Whether a method may write to it, and its owner would want to know.
  [[nodiscard]] bool is_tracked_output() const { return holding_.tracking.tensor != nullptr; }

  /// The same for a call that has this use of a holder.
  [[nodiscard]] bool is_written_by(ObjectUse use) const {
    return is_tracked_output() && use >= writes_from_;
  }

  /// Makes later calls refuse a recorded write to the argument. It needs to be called before any
  /// object holds this.
  void watch(PyObject* argument);

  /// The tensor that would show such a write, or null.
  [[nodiscard]] Ref watched() const;

  /// It borrows from what `hold` gives.
  [[nodiscard]] const Tracking& tracking() const { return holding_.tracking; }

  /// For another that keeps the same memory, once this has been handed over.
  [[nodiscard]] Holding share(bool writes) const;

  /// The tensor leaves as a result, and no object has it any more.
  const Tracking& hand_over() noexcept;

  /// The last user of the memory has gone.
  void release() noexcept;

 private:
  [[nodiscard]] bool needs_care() const override;
  void prepare(ObjectUse use) const override;
  void add_holder(Instance& holder) override;
  void remove_holder() noexcept override;

  Holding holding_;
  bool has_strict_bools_;  // The owner may store any byte in them between calls.
  ObjectUse writes_from_;
  Ref watched_;  // a weak reference, so that the object holds no graph
  int holders_ = 0;
};

/// Throws a ValueError if autograd is recording an argument, whose values the object could write to
/// a tensor that it keeps. That tensor would not show it, so the gradient would be lost.
void check_nothing_recorded(const ObjectLocks& locks, const Kernel& kernel, Objects objects);

/// A writable kept tensor of these objects that `tensor` lies in, tracked if possible. Or null.
std::shared_ptr<const KeptArgument> writable_around(const ObjectLocks& locks,
                                                    const DlsManagedTensor& tensor);

/// What holds the host memory of a tensor of a call, even against a resize.
Ref hold_memory(const Operand& tensor);

/// What the kernel gets for it. `kept` is live for as long as this.
Owned tensor_of(const std::shared_ptr<KeptArgument>& kept);

/// Null unless the tensor is from `Context::keep`.
KeptArgument* kept_behind(const DlsManagedTensor& tensor);

}  // namespace dlspan::python
