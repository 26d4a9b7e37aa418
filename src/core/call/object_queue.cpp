// The calls that wait for objects, in their order of arrival.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <dlspan/error.hpp>
#include <span>

#include "core/call/gather.hpp"
#include "core/call/objects.hpp"
#include "core/platform/fork_safe_mutex.hpp"
#include "core/platform/thread.hpp"

namespace dlspan {

/// One call's place in the queue. While an object is awaited, it is taken only from there.
class ObjectQueue {
 public:
  using Lock = ObjectLocks::Held;

  ObjectQueue(const Kernel& kernel, std::span<const Lock> wanted, const ObjectLocks* held)
      : kernel_(kernel), wanted_(wanted), held_(held) {}
  ObjectQueue(const ObjectQueue&) = delete;
  ObjectQueue& operator=(const ObjectQueue&) = delete;

  ~ObjectQueue() {
    const std::scoped_lock lock(mutex_);
    if (ObjectQueue** link = link_to(this); *link == this) leave(link);
  }

  /// Joins the queue if need be. True if the call now has its objects.
  bool try_to_take(bool others_run) {
    const std::scoped_lock lock(mutex_);
    ObjectQueue** link = link_to(this);
    if (*link != this) join(link);
    overtakes_ |= !others_run;
    const Lock* refused = obstacle();
    if (refused == nullptr) {
      for (const Lock& each : wanted_) each.instance->users_ += each.share;
      leave(link);
      return true;
    }
    is_woken_ = false;
    const char* problem = others_run ? why_hopeless(refused)
                                     : "a thread that has stopped for good was in a call on this ";
    if (problem == nullptr) return false;
    leave(link);  // At once, so that only one call of a circle gives up.
    refuse(*refused, problem, others_run ? "; make this call after that one has returned" : "");
  }

  static void sleep(void* self) {
    auto& waiter = *static_cast<ObjectQueue*>(self);
    std::unique_lock lock(mutex_);
    waiter.woken_.wait_for(lock, std::chrono::milliseconds(50), [&] { return waiter.is_woken_; });
  }

  static void wake() noexcept {
    const std::scoped_lock lock(mutex_);
    wake_ready();
  }

 private:
  /// The child of a fork has none of the threads that waited.
  static ObjectQueue*& first() {
    if (std::exchange(generation_, fork_generation) != fork_generation) first_ = nullptr;
    return first_;
  }

  /// The link at the end, if it is not in the queue.
  static ObjectQueue** link_to(const ObjectQueue* waiter) {
    ObjectQueue** link = &first();
    while (*link != nullptr && *link != waiter) link = &(*link)->next_;
    return link;
  }

  static void wake_ready() {
    for (ObjectQueue* each = first(); each != nullptr; each = each->next_) {
      if (each->is_woken_ || each->obstacle() != nullptr) continue;
      each->is_woken_ = true;
      each->woken_.notify_one();
    }
  }

  static bool is_in_the_way(const auto& locks, const Lock& wanted) {
    return std::ranges::any_of(locks, [&](const Lock& each) {
      return each.instance == wanted.instance && users::conflict(wanted.share, each.share);
    });
  }

  void join(ObjectQueue** end) {
    // The calls before it may wait for what its thread has. A signal handler's call may even come
    // after its own thread's.
    for (const ObjectLocks* locks = held_; locks != nullptr; locks = locks->outer()) {
      overtakes_ |= locks->begin() != locks->end();
    }
    for (const ObjectQueue* each = first(); each != nullptr; each = each->next_) {
      overtakes_ |= each->thread_ == thread_;
    }
    next_ = nullptr;
    *end = this;
    for (const Lock& each : wanted_) mark_awaited(each);
  }

  void mark_awaited(const Lock& wanted) const {
    std::atomic<std::uint64_t>& word = wanted.instance->users_;
    for (std::uint64_t known = word;;) {
      if ((known & users::retired) != 0) {
        refuse(wanted, "__init__ has replaced the contents of this ", "; call it again");
      }
      const bool is_inherited = known < users::nobody();
      if (is_inherited && (known & users::writers) != 0) {
        refuse(wanted, "a call was changing this ",
               " when the process forked, so this copy of it is half changed; make it anew, or "
               "fork between such calls");
      }
      const std::uint64_t marked = (is_inherited ? users::nobody() : known) | users::awaited;
      if (word.compare_exchange_weak(known, marked)) return;
    }
  }

  void leave(ObjectQueue** link) {
    *link = next_;
    for (const Lock& each : wanted_) {
      const ObjectQueue* other = first();
      while (other != nullptr && !other->wants(each.instance)) other = other->next_;
      if (other == nullptr) each.instance->users_ &= ~users::awaited;
    }
    wake_ready();
  }

  [[nodiscard]] bool wants(const Instance* instance) const {
    return std::ranges::count(wanted_, instance, &Lock::instance) != 0;
  }

  /// A lock that it cannot have yet, or null.
  [[nodiscard]] const Lock* obstacle() const {
    for (const Lock& each : wanted_) {
      if (users::conflict(each.share, each.instance->users_)) return &each;
      for (const ObjectQueue* other = first_; other != this && !overtakes_; other = other->next_) {
        if (is_in_the_way(other->wanted_, each)) return &each;
      }
    }
    return nullptr;
  }

  /// Whether a call that cannot end before this one has the lock's object.
  [[nodiscard]] bool blocks(const Lock& wanted) const {
    for (const ObjectLocks* locks = held_; locks != nullptr; locks = locks->outer()) {
      if (is_in_the_way(*locks, wanted)) return true;
    }
    return false;
  }

  /// Whether the lock cannot be had before `goal` has had its own.
  static bool depends_on(const Lock& wanted, const ObjectQueue& goal) {
    for (ObjectQueue* each = first_; each != nullptr; each = each->next_) {
      if (each->is_visited_ || !each->blocks(wanted)) continue;
      each->is_visited_ = true;
      const auto follow = [&](const Lock& next) { return depends_on(next, goal); };
      if (each == &goal || std::ranges::any_of(each->wanted_, follow)) return true;
    }
    return false;
  }

  /// Null if the wait can end. Otherwise `refused` becomes the lock that it would never get.
  const char* why_hopeless(const Lock*& refused) const {
    for (ObjectQueue* each = first_; each != nullptr; each = each->next_) each->is_visited_ = false;
    for (const Lock& each : wanted_) {
      refused = &each;
      if (blocks(each)) return "this call comes from within another call on the same ";
      if (depends_on(each, *this)) {
        return "it would deadlock: a call that waits for one of this thread's objects has this ";
      }
    }
    return nullptr;
  }

  [[noreturn]] void refuse(const Lock& wanted, const char* before, const char* after) const {
    fail(DLS_RUNTIME_ERROR, place_of(kernel_, wanted.parameter, -1), ": ", before,
         name_of(wanted.instance->type), after);
  }

  static constinit inline ForkSafeMutex<ObjectQueue> mutex_;
  static constinit inline ObjectQueue* first_ = nullptr;
  static constinit inline std::uint32_t generation_ = 0;

  const Kernel& kernel_;
  const std::span<const Lock> wanted_;
  const ObjectLocks* const held_;
  const void* const thread_ = this_thread();
  ObjectQueue* next_ = nullptr;
  bool overtakes_ = false;
  bool is_woken_ = false;
  bool is_visited_ = false;
  std::condition_variable_any woken_;
};

void ObjectLocks::wait_in_queue(const Kernel& kernel, Held* wanted, Waiting& waiting) {
  ObjectQueue place(kernel, {begin_, wanted}, outer());
  while (!place.try_to_take(waiting.others_run())) waiting.pause(ObjectQueue::sleep, &place);
  generation_ = fork_generation;
  end_ = wanted;
}

void Instance::wake_waiters() noexcept { ObjectQueue::wake(); }

}  // namespace dlspan
