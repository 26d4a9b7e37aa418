// A framework is whoever gets a tensor from us: a kernel's result, or a view through `to()`.
#pragma once

#include <dlspan/dlpack.h>

#include <optional>
#include <span>

#include "core/platform/threads.hpp"
#include "core/tensor/allocation.hpp"
#include "core/tensor/managed.hpp"
#include "cuda/context.hpp"
#include "python/interop/convert.hpp"
#include "python/interop/stream.hpp"
#include "python/interop/tracking.hpp"

namespace dlspan::python {

/// It has no elements, so an array over it can stand for a version counter alone.
extern const TensorRef empty_tensor;

/// Those of the registry are never destroyed.
class Framework {
 public:
  /// Throws a BufferError unless the framework takes a tensor of this dtype, device and layout as
  /// it is, with no copy and no crash. `data` may still be null.
  virtual void check(const TensorRef& /*tensor*/) const {}

  /// Whether it passes `check`.
  [[nodiscard]] bool takes(const TensorRef& tensor) const try {
    check(tensor);
    return true;
  } catch (const Error&) {
    return false;
  }

  /// Whether it takes any tensor of this dtype on this device.
  [[nodiscard]] bool takes(DType dtype, Device device) const {
    return takes({{nullptr, device, 0, dtype, nullptr, nullptr, 0}, false});
  }

  /// `check` for what a function returned, in normal form. Unless it has DLS_FLAG_IS_COPIED or is
  /// from `allocate_host`, somebody else may still change it. This may replace the tensor.
  virtual void receive(Owned& tensor) const {
    tensor->flags &= ~std::uint64_t{DLS_FLAG_IS_COPIED};
    check(describe(*tensor));
  }

  /// The framework's own object for a tensor that passed `check`. A tensor in CUDA memory is ready
  /// on `ready`, which is `current_stream` if the framework has one.
  [[nodiscard]] virtual Ref wrap(Owned tensor, const StreamRef& ready) const = 0;

  /// `wrap` for memory that may be a tracked tensor's. If the framework can, it makes the writes to
  /// its object count as that tensor's.
  [[nodiscard]] virtual Ref wrap_tracked(Owned tensor, const StreamRef& ready,
                                         const Tracking& /*tracking*/) const {
    return wrap(std::move(tensor), ready);
  }

  /// Whether its arrays count the writes to them, for autograd.
  [[nodiscard]] virtual bool has_versions() const { return false; }

  /// A context manager in which those from `wrap` do. Null if this thread needs none.
  [[nodiscard]] virtual Ref outside_inference() const { return {}; }

  /// Whether a graph that this thread builds now would miss those counts.
  [[nodiscard]] virtual bool ignores_versions_now() const { return false; }

  /// An array from `wrap`, or one like it, whose writes and those to `source` count as each
  /// other's.
  [[nodiscard]] virtual Ref share_version(Ref array, PyObject* /*source*/) const { return array; }

  /// What `wrap` was given, if this tensor of the framework's has its memory from there. Or null.
  [[nodiscard]] virtual const DlsManagedTensor* managed_behind(PyObject* /*tensor*/) const {
    return nullptr;
  }

  /// Makes an array from `wrap` show other host memory of the same owner, if nobody else has the
  /// array and it is otherwise as `tensor` says. Returns whether it did.
  [[nodiscard]] virtual bool reuse(PyObject* /*array*/, const TensorRef& /*tensor*/) const {
    return false;
  }

  /// Which of its arrays can be written to.
  enum class Writes { unless_readonly, always, never };
  [[nodiscard]] virtual Writes writes() const { return Writes::unless_readonly; }

  /// For a view's export that the framework's own `from_dlpack` is about to take.
  [[nodiscard]] virtual Owned before_import(Owned tensor, const StreamRef& /*ready*/) const {
    check(describe(*tensor));
    return tensor;
  }

  /// Whether autograd is recording this tensor of the framework's, backward or forward.
  [[nodiscard]] virtual bool is_recorded(PyObject* /*tensor*/) const { return false; }

  /// Whether it is recording how the tensor came by its values, as after a write that it recorded.
  [[nodiscard]] virtual bool has_history(PyObject* /*tensor*/) const { return false; }

  /// The tensor that gets a history when this one does: itself, or what it is a slice of. Null if
  /// it requires grad already.
  [[nodiscard]] virtual Ref gets_history_with(PyObject* /*tensor*/) const { return {}; }

  /// An array like this one from `wrap`, to which the framework refuses a recorded write.
  [[nodiscard]] virtual Ref without_recorded_writes(Ref array) const { return array; }

  /// Whether anything but the caller's one reference holds the tensor, such as a slice of it.
  [[nodiscard]] virtual bool is_held_elsewhere(PyObject* tensor) const {
    return Py_REFCNT(tensor) > 1;
  }

  /// Whether a tensor from `wrap` is no longer over the memory that it was made for.
  [[nodiscard]] virtual bool has_moved(PyObject* /*tensor*/, const TensorRef& /*made_for*/) const {
    return false;
  }

  /// The modes of this thread, such as autocast. Null if they are those of a new thread.
  [[nodiscard]] virtual Ref thread_modes() const { return {}; }

  /// A context manager in which this thread has such modes. Null if it has them already.
  [[nodiscard]] virtual Ref in_modes(PyObject* /*modes*/) const { return {}; }

  /// If its reader `tracks_writes`: a tensor whose writes count as this one's, but that holds
  /// neither its attributes nor its history.
  [[nodiscard]] virtual Ref detach(PyObject* tensor) const { return Ref::borrow(tensor); }

  /// The framework's own view of `part` of a tensor that is `whole`, in the same dtype, for `wrap`
  /// to give back. It has no history. Null if the framework has no quick way to one.
  [[nodiscard]] virtual Owned alias(PyObject* /*tensor*/, const TensorRef& /*whole*/,
                                    const TensorRef& /*part*/) const {
    return {};
  }

  /// Something that makes the framework refuse to free the tensor's memory while it lives, if
  /// reading the tensor does not. It may be null.
  [[nodiscard]] virtual Ref forbid_resize(PyObject* /*tensor*/) const { return {}; }

  /// Memory for a tensor that is laid out. On a device, it is for use on `current_stream` if the
  /// framework has one, and else on `work`.
  [[nodiscard]] virtual Owned allocate(const TensorRef& tensor, AllocationSize needed,
                                       const StreamRef& work) const;

  /// Whether a kernel's host memory comes from `allocate`, which needs the GIL. Unless
  /// `may_return`, it is only scratch.
  [[nodiscard]] virtual bool allocates_on_host(bool /*may_return*/) const { return false; }

  /// `check`, `allocate` and `wrap` in one, where the framework has a faster way. It sets the
  /// tensor's data, or returns null.
  virtual Ref create(TensorRef& /*tensor*/, AllocationSize /*needed*/) const { return {}; }

  /// The pool for a kernel's loops, if it has one to lend. It may be asked without the GIL.
  [[nodiscard]] virtual const Threads* threads() const { return nullptr; }

  /// It has no handle if the framework has no such notion.
  [[nodiscard]] virtual StreamRef current_stream(int /*device*/) const { return {}; }

  /// Whether each of its tensors has a stream of its own instead.
  [[nodiscard]] virtual bool remembers_streams() const { return false; }

  /// Whether memory that it allocates now, on its current stream `own`, goes into a graph without
  /// its pool knowing. The pool would then hand out what each replay overwrites.
  [[nodiscard]] virtual bool is_unaware_of_capture(cuda::Stream /*own*/) const { return false; }

  /// Whether it would refuse a result of 64 bits. Any answer took Python code to find.
  [[nodiscard]] virtual std::optional<bool> lacks_64_bits() const { return {}; }

  /// Whether it has several devices on the host, which DLPack cannot tell apart.
  [[nodiscard]] virtual bool has_host_devices() const { return false; }

  /// If so, the framework that puts host memory on the device of `tensors`. They may be anyone's.
  [[nodiscard]] virtual const Framework& beside(std::span<PyObject* const> /*tensors*/) const {
    return *this;
  }

  /// The array that `tensor` stands for, borrowed. Null unless it is from this framework's
  /// `stand_in_for`, and still has the description that it was given.
  [[nodiscard]] PyObject* array_behind(const DlsManagedTensor& tensor) const;

 protected:
  /// An owning tensor over one of the framework's own arrays, so that `wrap` can give that back.
  [[nodiscard]] Owned stand_in_for(Ref array, const TensorRef& tensor) const;

  ~Framework() = default;
};

/// Throws a BufferError that says why a framework does not take a tensor, and that a copy would do.
[[noreturn]] void fail_needs_copy(const char* problem);

}  // namespace dlspan::python
