// A framework is whoever gets a tensor from us: a kernel's result, or a view through `to()`.
#pragma once

#include <dlspan/dlpack.h>

#include "core/tensor/allocation.hpp"
#include "core/tensor/managed.hpp"
#include "python/interop/convert.hpp"

namespace dlspan::python {

/// Frameworks are never destroyed.
class Framework {
 public:
  /// Throws a BufferError unless the framework takes a tensor of this dtype, device and layout as
  /// it is, with no copy and no crash. `data` may still be null.
  virtual void check(const TensorRef& /*tensor*/) const {}

  /// The framework's own object for a tensor that passed `check`. A tensor in CUDA memory is ready
  /// on `ready`, which is `current_stream` if the framework has one.
  [[nodiscard]] virtual Ref wrap(Owned tensor, const StreamRef& ready) const = 0;

  /// Memory for a tensor that is laid out. On a device, it is for use on `current_stream` if the
  /// framework has one, and else on `work`.
  [[nodiscard]] virtual Owned allocate(const TensorRef& tensor, Requirement needed,
                                       const StreamRef& work) const;

  /// Whether `allocate` needs the GIL for host memory. For a device it always does.
  [[nodiscard]] virtual bool allocation_needs_gil() const { return false; }

  /// `check`, `allocate` and `wrap` in one, where the framework has a faster way. It sets the
  /// tensor's data, or returns null.
  virtual Ref create(TensorRef& /*tensor*/, Requirement /*needed*/) const { return {}; }

  /// It has no handle if the framework has no such notion.
  [[nodiscard]] virtual StreamRef current_stream(int /*device*/) const { return {}; }

 protected:
  ~Framework() = default;
};

const Framework& view_framework();
const Framework& numpy_framework();
const Framework& torch_framework();
const Framework& jax_framework();
const Framework& cupy_framework();
const Framework& table_framework(const DlsExchangeTable& table);

/// Takes a name such as "torch", an array type, or an array.
const Framework& to_framework(PyObject* target);

/// Throws a BufferError that says why a framework does not take a tensor, and that a copy would do.
[[noreturn]] void fail_needs_copy(const char* problem);

}  // namespace dlspan::python
