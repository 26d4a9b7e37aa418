// A managed tensor over memory that a C++ object owns, for Context::adopt.
#pragma once

#include <dlspan/macros/begin.h>

#include <dlspan/abi.h>

#include <cstdint>
#include <dlspan/config.hpp>
#include <dlspan/error.hpp>
#include <dlspan/tensor.hpp>
#include <type_traits>
#include <utility>

namespace dlspan::detail {

/// Whether an argument, as a forwarding reference deduces it, hands over what it owns. std::move
/// only copies a const one, and one with no destructor owns nothing outside itself.
template <class Owner>
concept moves_in = !std::is_reference_v<Owner> && !std::is_const_v<Owner> &&
                   !std::is_trivially_destructible_v<Owner>;

/// A container such as std::vector.
template <class Container>
concept adoptable = moves_in<Container> && requires(Container elements) {
  *elements.data();
  elements.size();
};

/// Eigen's, whose type says which index runs fastest.
template <class Container>
concept column_major_matrix =
    requires { requires Container::IsRowMajor == 0 && Container::IsVectorAtCompileTime == 0; };

/// A matrix whose elements show their order by their addresses.
template <class Container>
concept addressable_matrix = requires(Container elements) {
  elements.rows() > 1 && elements.cols() > 1 && &elements(0, 1) == elements.data();
};

/// One that has axes of its own, in an order that may be any.
template <class Container>
concept has_axes =
    requires(Container all) { all.rows(); } || requires(Container all) { all.shape(); } ||
    requires(Container all) { all.strides(); } || requires(Container all) { all.extent(0); } ||
    requires(Container all) { all.dimension(0); } || requires(Container all) { all.size1(); } ||
    requires(Container all) { all.n_rows; };

/// Refuses a container that `Rank` row-major extents might scramble.
template <int Rank, class Container>
void check_row_major([[maybe_unused]] Container& elements) {
  static_assert(!column_major_matrix<Container> &&
                    (Rank < 2 || !has_axes<Container> || addressable_matrix<Container>),
                "adopt(container, extents...) reads by rows, and this container has another order "
                "or does not tell; use adopt(span, owner)");
  if constexpr (Rank >= 2 && addressable_matrix<Container>) {
    if (elements.rows() > 1 && elements.cols() > 1 && &elements(0, 1) != elements.data() + 1) {
      fail(DLS_VALUE_ERROR, "adopt: the matrix is not row-major; use adopt(span, owner)");
    }
  }
}

/// A copy of a smart pointer does, but that of a container has other elements.
template <class Owner>
concept keeps_its_memory = moves_in<Owner> || !requires(Owner owner) { owner.data(); };

/// Whether `data` is in a container such as std::vector, or is what a std::unique_ptr points to.
/// Any other owner may share it with somebody who goes on to change it.
template <class Owner>
bool owns_alone(const Owner& owner, const volatile void* data) {
  const auto offset_from = [data](const volatile void* start) {
    return reinterpret_cast<std::uintptr_t>(data) - reinterpret_cast<std::uintptr_t>(start);
  };
  if constexpr (requires {
                  owner.get_allocator();
                  offset_from(owner.data());
                }) {
    return offset_from(owner.data()) < owner.size() * sizeof *owner.data();
  } else if constexpr (requires {
                         typename Owner::deleter_type;
                         sizeof *owner.get();
                         offset_from(owner.get());
                       }) {
    return std::is_trivially_destructible_v<typename Owner::deleter_type> &&
           offset_from(owner.get()) < sizeof *owner.get();
  } else {
    return false;
  }
}

/// A pointer such as std::shared_ptr.
template <class Owner>
concept counts_holders = requires(Owner owner, DlsSharedTensor tensor) {
  tensor.identity = owner.get();
  owner.use_count();
};

/// The owner moves in first, so that the description may point into it.
template <class Owner, int Rank>
struct DLSPAN_HIDDEN Adopted : DlsSharedTensor {
  static constexpr int room = Rank == any_rank ? DLS_MAX_RANK : Rank;

  explicit Adopted(Owner&& given) : DlsSharedTensor{}, owner(std::move(given)) {}

  /// From here on the tensor owns this. Null `strides` stand for row-major.
  template <class T>
  DlsManagedTensor* describe(T* data, Device device, DType dtype, int rank,
                             const std::int64_t* extents, const std::int64_t* strides) noexcept {
    std::uint64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; --axis) {
      axes[axis] = extents[axis];
      axes[rank + axis] = strides != nullptr ? strides[axis] : static_cast<std::int64_t>(stride);
      stride *= static_cast<std::uint64_t>(extents[axis] > 0 ? extents[axis] : 1);
    }
    if (owns_alone(owner, data)) managed.flags |= DLS_FLAG_IS_COPIED;
    if constexpr (counts_holders<Owner>) {
      managed.flags |= DLS_FLAG_SHARED_OWNER;
      identity = owner.get();
      count_holders = [](const DlsSharedTensor* self) -> std::int64_t {
        return static_cast<const Adopted*>(self)->owner.use_count();
      };
    }
    if (std::is_const_v<T>) managed.flags |= DLS_FLAG_READ_ONLY;
    if ((dtype.code & DLS_PADDED) != 0) managed.flags |= DLS_FLAG_PADDED;
    dtype.code &= ~DLS_PADDED;
    managed.tensor = {
        const_cast<std::remove_const_t<T>*>(data), device, rank, dtype, axes, axes + rank, 0};
    managed.version = {DLS_DLPACK_MAJOR, DLS_DLPACK_MINOR};
    managed.manager = this;
    managed.deleter = [](DlsManagedTensor* self) { delete static_cast<Adopted*>(self->manager); };
    return &managed;
  }

  Owner owner;
  std::int64_t axes[2 * room + 1];
};

/// The number of elements. Throws a ValueError if no tensor has these extents.
template <class... Extent>
std::int64_t count_adopted(Extent... extents) {
  std::int64_t count = 1;
  if (((static_cast<std::int64_t>(extents) < 0 || __builtin_mul_overflow(count, extents, &count)) ||
       ...)) {
    fail(DLS_VALUE_ERROR, "adopt: an extent is negative, or their product overflows");
  }
  return count;
}

}  // namespace dlspan::detail

#include <dlspan/macros/end.h>
