// A reader turns one kind of Python object into a tensor description.
#pragma once

#include <string_view>

#include "core/tensor/arena.hpp"
#include "core/tensor/managed.hpp"
#include "core/tensor/tensor_ref.hpp"
#include "python/cpython/errors.hpp"
#include "python/cpython/ref.hpp"
#include "python/interop/convert.hpp"

namespace dlspan::python {

class Framework;
struct KernelState;

/// What keeps a tensor's memory alive, besides the object that it came from.
struct Keep {
  Keep() = default;
  Keep(Keep&&) = default;
  Keep& operator=(Keep&&) = default;
  ~Keep() {
    if (!managed) return;
    const ExceptionScope pending;
    managed.reset();
  }

  Ref object;
  Owned managed;
};

/// The stream on which a tensor in CUDA memory is ready.
struct Home {
  StreamRef stream;
  /// The producer does not free the memory in that stream's order, so whoever queues work on the
  /// tensor must hold it until the work is done.
  bool needs_hold = false;
};

/// What `Reader::read` gives besides the description.
struct Claim {
  Keep keep;
  Home home;
};

struct Request {
  Arena& arena;  ///< For the description's own extents and strides.
  bool writes;   ///< A kernel will write to the tensor.
  /// The consumer's stream, for a producer that has none to tell. Null leaves it to `use_stream`.
  const StreamRef* stream;
};

/// A call's arguments in the order of the parameters.
struct Objects {
  PyObject* const* items;
  Py_ssize_t count;

  /// Null where nothing was passed.
  PyObject* operator[](Py_ssize_t parameter) const {
    return parameter < count ? items[parameter] : nullptr;
  }
};

/// A tensor as its producer holds it. The producer vouches that, if it is row-major, it is valid.
struct Glimpse {
  void* data;
  const std::int64_t* shape;
  const std::int64_t* strides;  ///< Null if it is known to be row-major.
  std::int64_t rank;
  std::uint64_t kind;  ///< The `kind_of` its dtype and device.
  bool readonly;
};

/// Readers are never destroyed. What they describe is validated, and refused with a BufferError.
class Reader {
 public:
  /// Makes a whole call whose first tensor is this reader's. A native reader overrides it with
  /// `take_shortcut`.
  virtual PyObject* call_kernel(const KernelState& state, Objects objects) const;

  /// The quick way, for a call: the description is good until Python code next runs. It runs none
  /// of the object's hooks, and declines if it would have to, or if anything is unusual.
  virtual bool borrow(PyObject* /*object*/, TensorRef& /*tensor*/, Arena& /*arena*/,
                      bool /*writes*/) const {
    return false;
  }

  /// The description is good for as long as `object` and `claim` live.
  virtual void read(PyObject* object, TensorRef& tensor, Claim& claim,
                    const Request& request) const = 0;

  /// Whether `read` can run Python code, which may change what was borrowed before it.
  [[nodiscard]] virtual bool may_run_hooks() const { return true; }

  /// For a tensor in CUDA memory that was borrowed; `read` leaves the same in its claim.
  [[nodiscard]] virtual Home home(PyObject* object, int device) const;

  /// Tells the owner, if it `tracks_writes`, that the memory is about to change.
  virtual void mark_written(PyObject* /*object*/) const {}

  const std::string_view name;
  /// Whose tensors these are, for a call's results. Null if nobody's.
  const Framework* const framework;
  const bool tracks_writes;

 protected:
  constexpr explicit Reader(std::string_view reader_name, const Framework* owner = nullptr,
                            bool tracks = false) noexcept
      : name(reader_name), framework(owner), tracks_writes(tracks) {}
  ~Reader() = default;
};

}  // namespace dlspan::python
