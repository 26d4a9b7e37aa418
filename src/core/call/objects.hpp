// Owning a library's objects, and lending them to calls.
#pragma once

#include <dlspan/abi.h>

#include <atomic>
#include <cstdint>
#include <string_view>
#include <utility>

#include "core/call/family.hpp"
#include "core/call/kept.hpp"
#include "core/call/operand.hpp"
#include "core/platform/forks.hpp"
#include "core/signature/classes.hpp"

namespace dlspan {

/// The parts of the word that says who has an object.
namespace users {

constexpr std::uint64_t reader = 1;                            // one of a count
constexpr std::uint64_t safe_writer = std::uint64_t{1} << 18;  // likewise, for `thread_safe`
constexpr std::uint64_t sole_writer = std::uint64_t{1} << 36;
constexpr std::uint64_t awaited = std::uint64_t{1} << 37;
constexpr std::uint64_t retired = std::uint64_t{1} << 38;
constexpr std::uint64_t calls = awaited - 1;
constexpr std::uint64_t writers = calls & ~(safe_writer - 1);
/// Above the rest is the process in which the calls began, since the child of a fork has none of
/// the threads that would end them.
constexpr int process_shift = 39;

/// The word of an object that no call of this process has.
inline std::uint64_t nobody() { return std::uint64_t{fork_generation} << process_shift; }

/// Whether a call cannot add its share to a word.
constexpr bool conflict(std::uint64_t share, std::uint64_t word) {
  return (word & (share == sole_writer ? calls : sole_writer)) != 0;
}

/// What a call adds to the word of the object in a parameter.
inline std::uint64_t share_of(const Kernel& kernel, const Plan& plan, int parameter) {
  if (!has(plan.type(parameter), DLS_TYPE_WRITABLE)) return reader;
  return parameter == kernel.safe_object ? safe_writer : sole_writer;
}

}  // namespace users

/// The owner of an object that a function returned. It must outlive every call that takes it.
class Instance {
 public:
  /// Takes the object out of a result that `take_results` left.
  Instance(const DlsClass& its_class, DlsValue& result) noexcept
      : type(its_class), object_(std::exchange(result.object, nullptr)) {}
  ~Instance() { destroy(); }

  /// Does the destructor's work early.
  void destroy() noexcept {
    if (object_ != nullptr) type.destroy(std::exchange(object_, nullptr));
  }

  /// Makes every later call refuse the object. False if a call has it.
  bool retire() noexcept {
    std::uint64_t unused = users::nobody();
    return users_.compare_exchange_strong(unused, unused | users::retired);
  }

  /// Adds a share to its users, unless a call is in the way or waits. `Waiting` explains
  /// `is_serial`.
  [[nodiscard, gnu::always_inline]] bool take(std::uint64_t share, bool is_serial) {
    std::uint64_t known = users_.load(std::memory_order_relaxed);
    while ((known & ~users::calls) == users::nobody() && !users::conflict(share, known)) {
      if (is_serial) {
        users_.store(known + share, std::memory_order_relaxed);
        return true;
      }
      if (users_.compare_exchange_weak(known, known + share, std::memory_order_acquire,
                                       std::memory_order_relaxed)) {
        return true;
      }
    }
    return false;
  }

  /// `generation` is the `fork_generation` in which it was taken, as the call itself may fork.
  [[gnu::always_inline]] void release(std::uint64_t share, bool is_serial,
                                      std::uint32_t generation) noexcept {
    // The child of a fork has forgotten its parent's readers.
    if (generation != fork_generation && share == users::reader) return;
    std::uint64_t known = 0;
    if (is_serial) {
      known = users_.load(std::memory_order_relaxed);
      users_.store(known - share, std::memory_order_relaxed);
    } else {
      known = users_.fetch_sub(share, std::memory_order_release);
    }
    if ((known & users::awaited) != 0) [[unlikely]] {
      wake_waiters();
    }
  }

  /// For a call that has taken it.
  [[nodiscard]] void* get() const { return object_; }

  const DlsClass& type;
  KeptSet kept;
  Family family;

 private:
  friend class ObjectQueue;

  static void wake_waiters() noexcept;

  void* object_;
  std::atomic<std::uint64_t> users_ = users::nobody();
};

/// Throws the TypeError for an argument that is no object of the class `wanted`. `given` is null if
/// it is no object at all, and then `type_name` says what it is.
[[noreturn]] void fail_class(const DlsClass& wanted, const Instance* given,
                             std::string_view type_name);

/// What a caller does while another thread has its object. This one only sleeps.
class Waiting {
 public:
  /// Whether the caller's threads take and release objects under one lock of their own, such as the
  /// GIL, so that they need no atomic instruction. Only `pause` lets go of it.
  static constexpr bool is_serial = false;

  explicit Waiting(const Call& call) : call_(call) {}

  /// Runs `sleep(data)`, which lasts a moment at most. It throws to give up.
  virtual void pause(void (*sleep)(void*), void* data) { sleep(data); }

  /// False once the other threads have stopped for good.
  [[nodiscard]] virtual bool others_run() const { return true; }

  virtual ~Waiting() = default;

 protected:
  const Call& call_;
};

/// The objects of one call. Readers and `thread_safe` writers share an object, and any other writer
/// has it alone. A call takes all of its objects at once, or waits with none.
class ObjectLocks {
 public:
  struct Held {
    Instance* instance;
    std::uint64_t share;  ///< What it adds to the object's users.
    int parameter;

    [[nodiscard]] bool changes() const { return share != users::reader; }

    [[nodiscard]] ObjectUse use(const Kernel& kernel) const {
      if (changes()) return ObjectUse::changes;
      return kernel.accessor == DLS_EXPORT_GETTER ? ObjectUse::shows : ObjectUse::reads;
    }
  };

  /// Replaces each Instance that gathering left among the values with its object. `Caller` is a
  /// Waiting. Throws a RuntimeError if the wait could never end, and as `check_kept` does.
  template <class Caller>
  [[gnu::always_inline]] ObjectLocks(const Call& call, std::in_place_type_t<Caller> caller)
      : ObjectLocks(call, caller, call.kernel.objects.size()) {}

  /// The same in fewer steps, where the number of the kernel's `objects` is a constant.
  template <class Caller>
  [[gnu::always_inline]] ObjectLocks(const Call& call, std::in_place_type_t<Caller> /*caller*/,
                                     std::size_t count)
      : ObjectLocks(count == 1 ? &only_ : call.arena.take<Held>(count), Caller::is_serial) {
    Held* wanted = count == 1 ? &only_ : begin_;
    bool has_all = true;
    for (std::size_t n = 0; n < count; ++n) {
      const int i = call.kernel.objects[n];
      DlsValue& value = call.values[i];
      if (value.size == DLS_ABSENT) continue;
      Instance& instance = *static_cast<Instance*>(value.object);
      const std::uint64_t share = users::share_of(call.kernel, call.plan, i);
      *wanted++ = {&instance, share, i};
      has_all = has_all && instance.take(share, Caller::is_serial);
      if (!has_all) continue;
      end_ = wanted;
      lend(instance, value, call.kernel);
    }
    if (count > 1) check_distinct(call.kernel, wanted);
    if (!has_all) [[unlikely]] {
      wait<Caller>(call, wanted);
    }
    if (keeps_) [[unlikely]] {
      check_kept(call, *this);
    }
  }
  ObjectLocks(const ObjectLocks&) = delete;
  ObjectLocks& operator=(const ObjectLocks&) = delete;

  [[gnu::always_inline]] ~ObjectLocks() { release(); }

  /// False if what the objects and their families keep is of no concern to the call.
  [[nodiscard]] bool keeps() const { return keeps_; }

  [[nodiscard]] const Held* begin() const { return begin_; }
  [[nodiscard]] const Held* end() const { return end_; }

  /// Those of the innermost call that cannot end before this thread goes on, or null.
  static const ObjectLocks* current() { return current_; }

  /// Says for its scope that a call on another thread, whose `current()` this was, waits for this
  /// one. So a callback on a worker does not wait for that call's objects.
  class Behalf {
   public:
    explicit Behalf(const ObjectLocks* locks) : before_(std::exchange(*own_current_, locks)) {}
    Behalf(const Behalf&) = delete;
    Behalf& operator=(const Behalf&) = delete;
    ~Behalf() { *own_current_ = before_; }

   private:
    const ObjectLocks** own_current_ = &current_;  // A thread-local takes a call to reach.
    const ObjectLocks* before_;
    friend class ObjectLocks;
  };

 private:
  friend class ObjectQueue;

  // After this, the destructor runs even if the other constructor throws.
  ObjectLocks(Held* room, bool is_serial) : begin_(room), end_(room), is_serial_(is_serial) {}

  [[nodiscard]] const ObjectLocks* outer() const { return innermost_.before_; }

  [[gnu::always_inline]] void lend(const Instance& taken, DlsValue& value, const Kernel& kernel) {
    value.object = taken.get();
    if (taken.kept.matters(kernel) || taken.family.has_records()) [[unlikely]] {
      keeps_ = true;
    }
  }

  [[gnu::always_inline]] void release() noexcept {
    for (const Held& each : *this) each.instance->release(each.share, is_serial_, generation_);
  }

  template <class Caller>
  [[gnu::noinline, gnu::cold]] void wait(const Call& call, Held* wanted) {
    release();
    end_ = begin_;
    Caller waiting{call};
    wait_in_queue(call.kernel, wanted, waiting);
    for (const Held& each : *this) lend(*each.instance, call.values[each.parameter], call.kernel);
  }

  void check_distinct(const Kernel& kernel, const Held* wanted) const;
  // In object_queue.cpp.
  void wait_in_queue(const Kernel& kernel, Held* wanted, Waiting& waiting);

  static constinit inline thread_local const ObjectLocks* current_ = nullptr;

  Held only_;  // the room for a call that has one object
  Held* begin_;
  Held* end_;
  const bool is_serial_;
  bool keeps_ = false;
  std::uint32_t generation_ = fork_generation;
  Behalf innermost_{this};
};

/// Destroys the objects among a function's results that no Instance has taken, while a `Scope`
/// lives.
template <class Scope>
class ReturnedObjects {
 public:
  ReturnedObjects(const DlsFunction& function, DlsValue* results) noexcept
      : function_(function), results_(results) {}
  ReturnedObjects(const ReturnedObjects&) = delete;
  ReturnedObjects& operator=(const ReturnedObjects&) = delete;

  ~ReturnedObjects() {
    for (int i = 0; i < function_.result_count; ++i) {
      const DlsClass* type = class_of_result(function_, i);
      if (type == nullptr || results_[i].size == DLS_ABSENT || results_[i].object == nullptr)
        continue;
      [[maybe_unused]] const Scope scope;
      type->destroy(results_[i].object);
    }
  }

 private:
  const DlsFunction& function_;
  DlsValue* results_;
};

}  // namespace dlspan
