// An argument from Python that a kernel has kept.
#pragma once

#include "core/call/kept.hpp"
#include "python/interop/tracking.hpp"

namespace dlspan::python {

/// Its functions need the GIL.
class KeptArgument final : public Kept {
 public:
  /// What holds the memory.
  struct Holding {
    Ref owner;
    Tracking tracking{};     ///< It borrows from `owner`, and has no tensor unless it is writable.
    bool may_cycle = false;  ///< Whether `owner` could lead to an object.
  };

  KeptArgument(const TensorRef& part, std::string argument, bool has_strict_bools, Holding holding)
      : Kept(part, std::move(argument)),
        holding_(std::move(holding)),
        has_strict_bools_(has_strict_bools) {}

  /// While the tensor is live, this has a reference for each holder, or one if there is none. So
  /// each holder may show it to the collector.
  [[nodiscard]] PyObject* owner() const { return holding_.owner; }

  /// A reference of one's own to that, or null once the tensor is no longer live.
  [[nodiscard]] Ref hold() const;

  /// Whether a method may write to it, and its owner would want to know.
  [[nodiscard]] bool is_tracked_output() const { return holding_.tracking.tensor != nullptr; }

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
  void prepare() const override;
  void add_holder(Instance& holder) override;
  void remove_holder() noexcept override;

  Holding holding_;
  bool has_strict_bools_;  // The owner may store any byte in them between calls.
  int holders_ = 0;
};

/// Throws a ValueError if autograd is recording an argument, whose values the object could write to
/// a tensor that it keeps. That tensor would not show it, so the gradient would be lost.
void check_nothing_recorded(const ObjectLocks& locks, const Kernel& kernel, Objects objects);

/// The kept tensor of these objects that `tensor` lies in, if it `is_tracked_output`. Or null.
std::shared_ptr<const KeptArgument> tracked_around(const ObjectLocks& locks,
                                                   const DlsManagedTensor& tensor);

/// What holds the host memory of a tensor of a call, even against a resize.
Ref hold_memory(const Operand& tensor);

/// Null unless the tensor is from `Context::keep`.
KeptArgument* kept_behind(const DlsManagedTensor& tensor);

}  // namespace dlspan::python
