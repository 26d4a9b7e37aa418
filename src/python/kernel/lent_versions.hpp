// What autograd must learn of a kernel's writes between its Python callbacks.
#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "python/interop/framework.hpp"

namespace dlspan::python {

/// All the torch tensors over one piece of memory share a version counter. The kernel may write
/// once a callable has returned, under a graph that it has built, so the counters are bumped then.
/// Its functions need the GIL.
class LentVersions {
 public:
  using Owner = std::shared_ptr<const void>;
  using WeakOwner = std::weak_ptr<const void>;

  /// For a torch tensor that the kernel may write to.
  void add_written(Ref tensor) { written_.push_back(std::move(tensor)); }

  [[nodiscard]] bool has_written() const { return !written_.empty(); }

  /// An empty tensor whose counter stands for memory that the call has allocated. `in_kernel` lives
  /// while the kernel has that memory, and is the only user of `owner` besides the loans.
  Ref version_for(const Owner& owner, const WeakOwner& in_kernel, const Framework& framework);

  /// What that gave, if a tensor may still share it. Or null.
  [[nodiscard]] Ref find_version(const WeakOwner& in_kernel) const;

  /// They stand around a callable. `has_stored` is false if no tensor that it got outlives it.
  void enter_callable() { ++running_; }
  void leave_callable(bool has_stored);

  /// For a tensor that a callable can write to outside of its arguments.
  void watch(Ref tensor);

  /// Whether autograd has recorded a write to one of those. Ask once the kernel has returned.
  [[nodiscard]] bool has_recorded_write() const;

 private:
  struct Allocated {
    WeakOwner owner;
    Ref version;
  };

  /// Of the memory that can still change under a tensor. It forgets the others.
  std::vector<Ref> allocated_versions();

  std::vector<Ref> written_;
  mutable std::mutex mutex_;  // for the next three; no Python code runs under it
  std::map<WeakOwner, Allocated, std::owner_less<>> allocated_;  // by `in_kernel`
  std::vector<Ref> watched_;
  std::size_t watch_limit_ = 1;  // at which those that nobody else has are dropped
  std::atomic<bool> has_dropped_history_ = false;
  std::atomic<bool> has_stored_ = false;
  std::atomic<int> running_ = 0;  // callables
};

}  // namespace dlspan::python
