// Whom `like=` or `to()` names.
#pragma once

#include "python/interop/framework.hpp"

namespace dlspan::python {

/// Whether its type has `__array_namespace__`. It runs none of the object's hooks.
bool follows_array_api(PyObject* object);

/// The library of an array that follows the array API standard. It borrows the array, since each
/// may have a namespace and a device of its own.
class StandardFramework final : public Framework {
 public:
  explicit StandardFramework(PyObject* array) : array_(array) {}

  [[nodiscard]] Ref wrap(Owned tensor, const StreamRef& ready) const override;

 private:
  PyObject* array_;
};

/// One of the registry's frameworks, or the library of any array of the array API standard.
class Target {
 public:
  /// It borrows `like`: a name, an array type or an array.
  explicit Target(PyObject* like);

  [[nodiscard]] const Framework& framework() const {
    return registered_ != nullptr ? *registered_ : standard_;
  }
  [[nodiscard]] bool is_registered() const { return registered_ != nullptr; }

 private:
  const Framework* registered_;
  StandardFramework standard_;
};

}  // namespace dlspan::python
