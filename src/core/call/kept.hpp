// The record of the arguments that an object has kept.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/call/operand.hpp"
#include "core/tensor/managed.hpp"

namespace dlspan {

class Instance;
class ObjectLocks;

/// What a call does with an object, from the least to the most.
enum class ObjectUse : std::uint8_t {
  shows,  ///< It is a property's getter, and takes the object as const.
  reads,
  changes
};

/// What one `Context::keep` gave. Nobody can see where the kernel puts it, so each object that
/// could have got it counts as a holder until the kernel lets it go.
class Kept {
 public:
  Kept(const TensorRef& part, std::string argument)
      : description_(manage(part, nullptr)),
        tensor(describe(*description_)),
        byte_range(byte_range_of(part)),
        name(std::move(argument)) {}
  virtual ~Kept() = default;

  /// For when the kernel drops the tensor, or returns it.
  void end() { is_live_ = false; }
  [[nodiscard]] bool is_live() const { return is_live_; }

  /// For a read-only tensor: whether a call that writes to no argument has anything to check.
  [[nodiscard]] virtual bool needs_care() const { return false; }

  /// Before each call that takes a holder. It may refuse the call.
  virtual void prepare(ObjectUse /*use*/) const {}

  virtual void add_holder(Instance& /*holder*/) {}
  virtual void remove_holder() noexcept {}

 private:
  Owned description_;
  std::atomic<bool> is_live_ = true;

 public:
  const TensorRef tensor;
  const ByteRange byte_range;
  const std::string name;  ///< Of the parameter that it came by.
};

using KeptList = std::vector<std::shared_ptr<Kept>>;
using KeptSpan = std::span<const std::shared_ptr<Kept>>;

/// What one object holds. Any thread may use it.
class KeptSet {
 public:
  ~KeptSet() {
    for (const auto& each : items_) each->remove_holder();
  }

  /// `holder` is the object whose set this is.
  void add(Instance& holder, const std::shared_ptr<Kept>& kept);

  [[nodiscard]] KeptList live() const;

  [[nodiscard]] bool is_empty() const {
    return state_.load(std::memory_order_relaxed) == State::empty;
  }

  /// False if it has never held a tensor that can be written to.
  [[nodiscard]] bool has_writable() const { return state_ == State::writable; }

  /// Whether a call of `kernel` needs `check_kept`.
  [[nodiscard]] bool matters(const Kernel& kernel) const {
    return !is_empty() && (state_ >= State::needs_care || kernel.objects.size() > 1 ||
                           kernel.first_written != kernel.parameter_count);
  }

  /// For a caller that has stopped all other threads. Some of them may have ended.
  [[nodiscard]] const KeptList& items() const { return items_; }

 private:
  enum class State : std::uint8_t { empty, read_only, needs_care, writable };

  std::atomic<State> state_ = State::empty;
  KeptList items_;
};

/// Throws a ValueError if what the objects keep overlaps an argument, or what another of them
/// keeps, and either is writable. Otherwise each that the call changes becomes a holder of it all.
void check_kept(const Call& call, const ObjectLocks& locks);

/// Gives what a call has just kept to those of its arguments that may hold it.
void add_kept(const Call& call, const ObjectLocks& locks, const std::shared_ptr<Kept>& kept);

/// For an object that a call returns, which may hold what the call kept, or what its objects keep.
void inherit_kept(Instance& made, const ObjectLocks& locks, KeptSpan kept);

}  // namespace dlspan
