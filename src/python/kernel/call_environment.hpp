// What a call has to go by besides its tensors.
#pragma once

#include <array>
#include <optional>

#include "core/call/objects.hpp"
#include "python/interop/framework.hpp"
#include "python/streams/deferred_free.hpp"
#include "python/streams/object_streams.hpp"

namespace dlspan::python {

/// For the results that no argument decides, on the host and on a device. Null stands for views.
using Frameworks = std::array<const Framework*, 2>;

class LentArrays;

/// Only a call that has objects or callbacks, or whose library has a `like=`, has one.
struct CallEnvironment {
  // As an aggregate, GCC clears it all by `rep stos`, which takes a tenth of a method's time.
  explicit CallEnvironment(PyObject* named) noexcept : like(named) {}

  /// Makes one family of the call's objects, for those that it returns to join.
  Family& family_of(const Call& call) {
    if (family != nullptr) return *family;
    family = &call.arena.make<Family>();
    for (const ObjectLocks::Held& held : *locks) family->join(held.instance->family);
    return *family;
  }

  PyObject* like;  ///< The call's own, or null.
  Frameworks frameworks{};
  ObjectStreams
      object_streams;  ///< Of the device memory that its objects have, or may come to have.
  std::optional<DeferredFree> deferred_free;  ///< While its work is on another stream than theirs.
  const ObjectLocks* locks = nullptr;
  KeptList* kept = nullptr;           ///< What a call that returns objects has kept, in its arena.
  Family* family = nullptr;           ///< Null until `family_of`.
  LentArrays* lent_arrays = nullptr;  ///< Null unless a callback is Python code.
  bool stays_on_thread = false;       ///< Its loops' threads would wait for the GIL that it keeps.
};

}  // namespace dlspan::python
