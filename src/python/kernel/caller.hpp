// What Python lends to a call: the frameworks of its arguments, their memory and their streams.
#pragma once

#include <optional>

#include "core/call/invocation.hpp"
#include "python/interop/framework.hpp"
#include "python/interop/reading.hpp"
#include "python/kernel/call_environment.hpp"
#include "python/streams/device_work.hpp"
#include "python/view/interop.hpp"

namespace dlspan::python {

class UntypedResult;

/// For a call with no device tensor: the device of `like=` if that is a CUDA tensor.
int default_device(PyObject* like);

/// Issues a RuntimeWarning, with or without the GIL. It throws if warnings are errors.
void warn_user(const std::string& message);

/// It serves kernels, and other modules' functions through the C API. Its arena must outlive it,
/// since the last fences come before any memory is let go.
class PythonCaller final : public Invocation {
 public:
  /// Of a kernel's call, where an output that was given decides the framework before any input
  /// does.
  [[gnu::always_inline]] PythonCaller(const Call& call, const Framework* like)
      : Invocation(&call), arena_(call.arena), like_(like) {}

  /// Of another module's function, which has no tensors until it `add`s some.
  explicit PythonCaller(Arena& arena) : Invocation(nullptr), arena_(arena) { lend_threads(arena); }

  [[gnu::always_inline]] ~PythonCaller() = default;

  /// Spares it a look at each tensor, for a call whose tensors were all borrowed by one reader.
  [[gnu::always_inline]] void assume_only(const Reader& reader, const Checker& call) {
    if (call.device().type != DLS_CPU) {
      has_one_framework_ = true;
      frameworks_[1] = reader.framework;
    } else if (!call.reads_managed_memory()) {
      frameworks_[0] = reader.framework;
    }
  }

  /// Adds tensors that have passed their checks.
  void add(const Call& call);

  /// The device of the first tensor that a device span takes, if there is one.
  [[nodiscard]] std::optional<int> first_device() const;

  /// Chooses the stream, unless that is done. Throws if it was done for another device.
  DeviceWork& start_work(int device_id);

  /// Whether, after `start_work`, no tensor on the device needs to be ordered.
  [[nodiscard]] bool is_on_one_stream() const { return is_on_one_stream_; }

  /// Orders the call after the work on a tensor in CUDA memory.
  void order(Reading& reading);

  /// Whose the results in one kind of memory are.
  [[nodiscard, gnu::always_inline]] const Framework& framework_for(bool on_device) const;

  static const Framework& find_numpy();

  /// It may be called without the GIL.
  Owned allocate(const TensorRef& tensor, AllocationSize needed, bool may_return) override;

  /// Hands over a new tensor that has passed the framework's `check`, once the work is finished. If
  /// that fails, `tensor` may still own it. `tracking` is for one that lies in a kept tensor.
  [[nodiscard]] Ref wrap(Owned& tensor, const Framework& framework,
                         const Tracking* tracking = nullptr) const;

  /// Views that hold the arguments' host memory, for when Python code may resize an argument.
  [[nodiscard]] Ref view_movable_tensors() const;

  bool may_keep_recorded = false;  ///< For a function that keeps an argument without asking.
  std::optional<DeviceWork> work;
  CallEnvironment* environment = nullptr;
  UntypedResult* undeclared = nullptr;  ///< What a function returned though its signature has none.

 private:
  struct Added {
    Call call;
    Added* next;
  };

  [[nodiscard]] const Threads& threads() const override;
  Owned hold(const Operand& argument, const TensorRef& part) override;
  void open_device() override;
  void poll() override;
  void issue_warning(const std::string& message) override { warn_user(message); }
  Owned note_allocation(Owned tensor) override;

  [[nodiscard]] bool has_objects() const { return call_ != nullptr && call_->plan.has_objects; }

  /// For device memory that an object may come to own, and that is freed on `own`.
  [[nodiscard]] Owned reside_on(const StreamRef& own, Owned tensor) const;

  [[gnu::always_inline]] const Reading* find(auto accept) const {
    if (call_ != nullptr) return find_reading(*call_, accept);
    const Reading* found = nullptr;
    for (const Added* each = added_; each != nullptr && found == nullptr; each = each->next) {
      found = find_reading(each->call, accept);
    }
    return found;
  }

  [[nodiscard]] const Framework& find_framework(bool on_device) const;
  [[nodiscard]] const Framework& beside_tensors(const Framework& framework) const;

  Arena& arena_;
  const Framework* like_ = nullptr;  // if the user named a framework
  Added* added_ = nullptr;
  bool has_one_framework_ = false;  // on the device, as `assume_only` found
  bool is_on_one_stream_;           // once work has started
  // Finding one may take a look at each item of a list, and each result asks.
  mutable const Framework* frameworks_[2] = {};
  mutable const Framework* beside_tensors_ = nullptr;
  Ref views_;  // from the first `poll` on
};

inline const Framework& PythonCaller::framework_for(bool on_device) const {
  if (like_ != nullptr) return *like_;
  const Framework*& known = frameworks_[int{on_device}];
  if (known == nullptr) known = &find_framework(on_device);
  return *known;
}

}  // namespace dlspan::python
