// A library's `like=`: who gets the results that would otherwise be views.
#pragma once

#include <optional>

#include "core/call/operand.hpp"
#include "python/interop/target.hpp"

namespace dlspan::python {

class Fallback {
 public:
  /// Takes "input", or what a call's `like=` takes. Of an array it keeps only what it needs.
  explicit Fallback(PyObject* like);

  /// What makes an equal one. It can be pickled.
  [[nodiscard]] PyObject* like() const { return like_; }

  /// For a call's results in one kind of memory. It runs no Python code.
  [[nodiscard]] const Framework* framework_for(const Call& call, bool on_device) const;

 private:
  Ref like_;
  std::optional<Target> target_;  // empty for "input"
};

}  // namespace dlspan::python
