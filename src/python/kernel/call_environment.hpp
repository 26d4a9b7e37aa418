// What a call has to go by besides its tensors.
#pragma once

#include <array>
#include <optional>

#include "core/call/kept.hpp"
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

  /// Gives it to the objects that the call returns.
  void keep_for_results(const Call& call, std::shared_ptr<Kept> item) {
    if (!call.plan.returns_objects) return;
    if (kept == nullptr) kept = &call.arena.make<KeptList>();
    kept->push_back(std::move(item));
  }

  PyObject* like;  ///< The call's own, or null.
  Frameworks frameworks{};
  ObjectStreams
      object_streams;  ///< Of the device memory that its objects have, or may come to have.
  std::optional<DeferredFree> deferred_free;  ///< While its work is on another stream than theirs.
  const ObjectLocks* locks = nullptr;
  KeptList* kept = nullptr;           ///< What a call that returns objects has kept, in its arena.
  LentArrays* lent_arrays = nullptr;  ///< Null unless a callback is Python code.
  bool stays_on_thread = false;       ///< Its loops' threads would wait for the GIL that it keeps.
};

}  // namespace dlspan::python
