// What autograd must learn of a kernel's writes between its Python callbacks.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "core/call/family.hpp"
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

  /// For an object whose state the kernel may write to. A callable may be the first to ask for it.
  void add_family(const Family& family, ObjectUse use) { families_.emplace_back(&family, use); }

  [[nodiscard]] bool has_written() const { return !written_.empty() || !families_.empty(); }

  /// An empty tensor whose counter stands for memory that the call has allocated. `in_kernel` lives
  /// while the kernel has that memory. `owner` has one user besides the tensors that are lent.
  Ref version_for(const Owner& owner, const WeakOwner& in_kernel, const Framework& framework);

  /// For such memory that leaves as a result: that tensor, if another may still share it, or null.
  Ref hand_over(const WeakOwner& in_kernel);

  /// They stand around a callable that has all the memory of `version`, which the kernel therefore
  /// leaves alone.
  void lend_whole(PyObject* version);
  void take_whole_back(PyObject* version);

  /// They stand around any callable. `has_stored` is false if no tensor that it got outlives it.
  void enter_callable() { ++running_; }
  void leave_callable(bool has_stored);

  /// For a tensor that a callable can write to outside of its arguments.
  void watch(Ref tensor);

  /// Once the call has its results: whether autograd has recorded a write to a tensor that is
  /// watched, and whether the kernel still has memory under a tensor that is stored.
  [[nodiscard]] bool has_recorded_write() const;
  [[nodiscard]] bool has_memory_left_behind() const;

 private:
  struct Allocated {
    WeakOwner in_kernel;
    WeakOwner owner;
    Ref version;
    bool is_just_lent = true;  // and so likely to be lent again
    bool is_result = false;

    [[nodiscard]] bool is_stored() const { return owner.use_count() > 1; }
  };

  /// Null if there is none. It needs the mutex.
  Allocated* find(const WeakOwner& in_kernel);

  /// Of the memory that can still change under a tensor. It forgets the others.
  std::vector<Ref> allocated_versions();

  std::vector<Ref> written_;
  std::vector<std::pair<const Family*, ObjectUse>> families_;
  std::mutex mutex_;  // for the next four; no Python code runs under it
  std::vector<Allocated> allocated_;
  std::vector<PyObject*> lent_whole_;
  std::vector<Ref> watched_;
  std::size_t watch_limit_ = 1;  // beyond which those that nobody else has are dropped
  std::atomic<bool> has_dropped_history_ = false;
  std::atomic<bool> has_stored_ = false;
  std::atomic<int> running_ = 0;  // callables
};

}  // namespace dlspan::python
