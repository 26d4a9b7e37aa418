// Owning DLPack tensors: holding others', and making our own.
#pragma once

#include <dlspan/dlpack.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

#include "core/tensor/tensor_ref.hpp"

namespace dlspan {

/// The newest whose dtypes and devices are all known.
inline constexpr DlsVersion dlpack_version{DLS_DLPACK_MAJOR, 4};

struct CallDeleter {
  template <class Managed>
  void operator()(Managed* managed) const noexcept {
    if (managed->deleter != nullptr) managed->deleter(managed);
  }
};

using Owned = std::unique_ptr<DlsManagedTensor, CallDeleter>;
using OwnedLegacy = std::unique_ptr<DlsLegacyTensor, CallDeleter>;

/// `tensor` as DLPack spells it, with no owner yet. It points at the same extents and strides.
inline DlsManagedTensor to_managed(const TensorRef& tensor) {
  DlsManagedTensor managed{dlpack_version, nullptr, nullptr, 0, tensor};
  managed.tensor.dtype = without_padding(tensor.dtype);
  if (tensor.readonly) managed.flags |= DLS_FLAG_READ_ONLY;
  if (is_padded(tensor.dtype)) managed.flags |= DLS_FLAG_PADDED;
  return managed;
}

/// The inverse, for a tensor in normal form such as `manage` makes.
inline TensorRef describe(const DlsManagedTensor& managed) {
  TensorRef tensor{managed.tensor, (managed.flags & DLS_FLAG_READ_ONLY) != 0};
  if ((managed.flags & DLS_FLAG_PADDED) != 0) tensor.dtype.code |= DLS_PADDED;
  return tensor;
}

/// Builds a managed tensor at the start of `memory`, with a copy of its axes at `axes`.
inline DlsManagedTensor* emplace_managed(void* memory, const TensorRef& tensor,
                                         std::int64_t* axes) {
  auto* managed = new (memory) DlsManagedTensor(to_managed(tensor));
  managed->tensor.shape = axes;
  managed->tensor.strides = axes + tensor.rank;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    axes[axis] = tensor.shape[axis];
    axes[tensor.rank + axis] = tensor.strides[axis];
  }
  return managed;
}

template <class Keeper>
void delete_with_keeper(DlsManagedTensor* self) {
  static_cast<Keeper*>(self->manager)->~Keeper();
  ::operator delete(self);
}

/// The keeper of a tensor from `manage`, or null if it has none of this type.
template <class Keeper>
const Keeper* keeper_of(const DlsManagedTensor& tensor) {
  const bool matches = tensor.deleter == delete_with_keeper<Keeper>;
  return matches ? static_cast<const Keeper*>(tensor.manager) : nullptr;
}

/// An owning tensor with its own copy of the axes, whose deleter destroys `keeper`.
template <class Keeper>
Owned manage(const TensorRef& tensor, Keeper keeper) {
  static_assert(alignof(Keeper) == alignof(std::int64_t));
  constexpr std::size_t axes_at = sizeof(DlsManagedTensor) + sizeof(Keeper);
  auto* memory = static_cast<std::byte*>(::operator new(axes_at + 16 * std::size_t(tensor.rank)));
  auto* managed =
      emplace_managed(memory, tensor, reinterpret_cast<std::int64_t*>(memory + axes_at));
  managed->manager = new (memory + sizeof(DlsManagedTensor)) Keeper(std::move(keeper));
  managed->deleter = delete_with_keeper<Keeper>;
  return Owned(managed);
}

/// The same memory in the struct from before DLPack 1.0. The flags are lost.
OwnedLegacy to_legacy(Owned owned);

/// The other way round. The result is not in normal form.
Owned from_legacy(OwnedLegacy legacy);

}  // namespace dlspan
