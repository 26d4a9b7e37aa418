// The objects that may point to each other's memory.
#pragma once

#include <atomic>
#include <memory>

#include "core/call/kept.hpp"

namespace dlspan {

/// Objects are of one family once they have met in a call that made or changed one of them. Each
/// has its own handle. Any thread may use it.
class Family {
 public:
  /// Makes the two one for good, with the records of both.
  void join(Family& other);

  /// Each call on a member prepares the record while it is live. No member holds it.
  void add(std::shared_ptr<Kept> record);

  [[nodiscard]] KeptList live() const;

  /// True until the first `join` or `add`.
  [[nodiscard]] bool is_unused() const { return node_.load(std::memory_order_acquire) == nullptr; }

  /// False proves that `live` is empty.
  [[nodiscard]] bool has_records() const { return !is_unused() && root_has_records(); }

 private:
  struct Node;

  /// The handle whose node stands for the whole family.
  [[nodiscard]] const Family& root() const;
  [[nodiscard]] bool root_has_records() const;
  void set(std::shared_ptr<Node> node);

  // They are set once, so that a call can follow them without the lock.
  std::shared_ptr<Node> owner_;
  std::atomic<Node*> node_ = nullptr;
};

}  // namespace dlspan
