// A declared output, between its allocation and the end of the call.
#pragma once

#include "core/signature/kernel.hpp"
#include "python/interop/framework.hpp"
#include "python/interop/reader.hpp"

namespace dlspan::python {

/// Either the framework's own object already, or memory that it will wrap after the kernel ran.
struct NewTensor {
  /// Sets the data of `tensor`, which is laid out. `work` is as for `Framework::allocate`.
  [[gnu::always_inline]] void allocate(const Framework& owner, TensorRef& tensor,
                                       Requirement needed, const StreamRef& work) {
    framework = &owner;
    tensor.data = nullptr;
    object = owner.create(tensor, needed);
    if (object) return;
    owner.check(tensor);
    keep.managed = owner.allocate(tensor, needed, work);
    tensor.data = keep.managed->tensor.data;
  }

  [[gnu::always_inline]] Ref take(const StreamRef& ready) {
    return object ? std::move(object) : framework->wrap(std::move(keep.managed), ready);
  }

  const Framework* framework = nullptr;
  Ref object;
  Keep keep;
};

/// Runs a step in the making of a result, and says so if it fails.
template <class Step>
[[gnu::always_inline]] inline auto at_result(const Kernel& kernel, Step step) {
  try {
    return step();
  } catch (const std::exception&) {
    rethrow_at(concat(kernel.name, "(): the result"));
  }
}

}  // namespace dlspan::python
