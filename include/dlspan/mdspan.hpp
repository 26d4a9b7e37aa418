// Any standard-conforming mdspan as a kernel's parameter, and a span as an mdspan.
#pragma once

#include <dlspan/macros/begin.h>

#include <cstddef>
#include <cstdint>
#include <dlspan/error.hpp>
#include <dlspan/parameter.hpp>
#include <dlspan/span.hpp>
#include <limits>
#include <type_traits>
#include <utility>

// Newer versions of CCCL have accessors that say where the memory is.
#if __has_include(<cuda/__mdspan/host_device_accessor.h>)
#define DLSPAN_DETAIL_CCCL_ACCESSORS
#include <cuda/mdspan>
#endif

namespace dlspan {

/// std::mdspan, cuda::std::mdspan or any other, recognised by its members.
template <class M>
concept any_mdspan = element<typename M::element_type> && requires {
  typename M::extents_type;
  typename M::mapping_type;
  typename M::accessor_type;
};

/// As a parameter, an mdspan takes host memory, and `OnDevice<Mdspan>` CUDA memory. It converts to
/// its base, so it passes to a `__global__` function that takes the mdspan. CCCL's
/// `cuda::device_mdspan` needs no wrapper.
template <any_mdspan M>
struct OnDevice : M {
  using M::M;
};

namespace detail {

template <class M>
constexpr Memory memory_of_mdspan(const M* /*tag*/) {
#ifdef DLSPAN_DETAIL_CCCL_ACCESSORS
  using Accessor = typename M::accessor_type;
  static_assert(
      !(::cuda::is_device_accessible_v<Accessor> && ::cuda::is_host_accessible_v<Accessor>),
      "a parameter cannot demand managed memory; take a host or a device mdspan");
  if (::cuda::is_device_accessible_v<Accessor>) return Memory::device;
#endif
  return Memory::host;
}

template <class M>
constexpr Memory memory_of_mdspan(const OnDevice<M>* /*tag*/) {
  return Memory::device;
}

template <class Mapping>
using StridesOf = std::remove_cvref_t<decltype(std::declval<Mapping>().strides())>;

/// layout_stride
template <class Mapping>
concept takes_strides =
    std::is_constructible_v<Mapping, typename Mapping::extents_type, StridesOf<Mapping>>;

/// cuda::layout_stride_relaxed
template <class Mapping>
concept takes_offset = takes_strides<Mapping> && requires { typename Mapping::offset_type; };

/// Tells layout_right from layout_left, with neither's name, by the strides of a 2 by 3 matrix.
template <class Policy, template <class, std::size_t...> class Extents, class Index,
          std::size_t... Static>
constexpr auto layout_of_policy(const Extents<Index, Static...>* /*tag*/) {
  using Sample = typename Policy::template mapping<Extents<Index, 2, 3>>;
  if constexpr (takes_strides<Sample> || !Sample::is_always_exhaustive()) {
    return Strided{};
  } else {
    return std::conditional_t<Sample().stride(0) == 3, Contiguous, ColumnMajor>{};
  }
}

/// The extents and strides that an mdspan is asked to hold.
struct Geometry {
  int rank;
  const std::int64_t* shape;
  const std::int64_t* strides;
  bool empty;

  /// Whether the axis's stride addresses nothing, and so may be replaced.
  [[nodiscard]] bool is_idle(int axis) const { return empty || shape[axis] == 1; }

  [[nodiscard]] std::int64_t stride(int axis) const { return is_idle(axis) ? 1 : strides[axis]; }

  /// The elements from the lowest address to element (0, ..., 0), or with `sign` 1 from there up.
  [[nodiscard]] std::int64_t reach(int sign) const {
    std::int64_t total = 0;
    for (int axis = 0; axis < rank && !empty; ++axis) {
      if (stride(axis) * sign > 0) total += stride(axis) * sign * (shape[axis] - 1);
    }
    return total;
  }

  /// Whether each stride is positive and steps past all the smaller ones.
  [[nodiscard]] bool is_nested() const {
    for (int axis = 0; axis < rank; ++axis) {
      std::int64_t below = 0;
      for (int other = 0; other < rank; ++other) {
        if (other != axis && stride(other) <= stride(axis)) {
          below += stride(other) * (shape[other] - 1);
        }
      }
      if (!is_idle(axis) && (stride(axis) <= 0 || stride(axis) <= below)) return false;
    }
    return true;
  }
};

template <class Extents>
void check_extents(const Geometry& given, std::int64_t size) {
  if (given.rank != static_cast<int>(Extents::rank())) {
    fail(DLS_VALUE_ERROR, "the mdspan has rank ", Extents::rank(), ", but got ", given.rank);
  }
  using Index = typename Extents::index_type;
  bool fits =
      std::in_range<Index>(size) && std::in_range<Index>(given.reach(-1) + given.reach(1) + 1);
  for (int axis = 0; axis < given.rank; ++axis) {
    const std::size_t fixed = Extents::static_extent(axis);
    if (fixed != std::size_t(-1) && std::cmp_not_equal(fixed, given.shape[axis])) {
      fail(DLS_VALUE_ERROR, "the mdspan's extent ", axis, " is fixed at ", fixed, ", but got ",
           given.shape[axis]);
    }
    fits &= std::in_range<Index>(given.shape[axis]);
  }
  if (!fits) {
    fail(DLS_VALUE_ERROR, "the tensor is too large for the mdspan's index type, which ends at ",
         std::numeric_limits<Index>::max());
  }
}

template <class Mapping, std::size_t... Axis>
Mapping make_mapping(const Geometry& given, std::index_sequence<Axis...> /*axes*/) {
  using Index = typename Mapping::index_type;
  const typename Mapping::extents_type extents{static_cast<Index>(given.shape[Axis])...};
  if constexpr (takes_offset<Mapping>) {
    using Stride = typename StridesOf<Mapping>::offset_type;
    if (!(std::in_range<Stride>(given.stride(Axis)) && ...)) {
      fail(DLS_VALUE_ERROR, "a stride of the tensor is too large for the mdspan");
    }
    return Mapping(extents, StridesOf<Mapping>{static_cast<Stride>(given.stride(Axis))...},
                   static_cast<typename Mapping::offset_type>(given.reach(-1)));
  } else if constexpr (takes_strides<Mapping>) {
    if (!given.is_nested()) {
      fail(DLS_VALUE_ERROR,
           "layout_stride needs positive strides that do not interleave; pass a copy, or take a "
           "span or cuda::layout_stride_relaxed");
    }
    return Mapping(extents, StridesOf<Mapping>{static_cast<Index>(given.stride(Axis))...});
  } else {
    const Mapping mapping(extents);
    if (!((given.is_idle(Axis) || std::cmp_equal(mapping.stride(Axis), given.strides[Axis])) &&
          ...)) {
      fail(DLS_VALUE_ERROR, "the tensor's strides are not those of the mdspan's layout");
    }
    return mapping;
  }
}

}  // namespace detail

/// A span or a Tensor as the mdspan `M`, on the host. Raises ValueError if the rank, the static
/// extents, the index type, the layout or the accessor's alignment of `M` cannot hold it.
template <any_mdspan M, class T, int Rank, class Layout, Memory Where>
  requires std::is_convertible_v<T (*)[], typename M::element_type (*)[]> &&
           (Rank == any_rank || Rank == static_cast<int>(M::rank()))
M to_mdspan(const BasicSpan<T, Rank, Layout, Where>& span) {
  const detail::Geometry given{span.rank(), span.shape(), span.strides(), span.empty()};
  detail::check_extents<typename M::extents_type>(given, span.size());
  const auto mapping =
      detail::make_mapping<typename M::mapping_type>(given, std::make_index_sequence<M::rank()>());
  // A mapping may not go negative, so it counts from the lowest element.
  T* const lowest = span.data_handle() - given.reach(-1);
  if constexpr (requires { M::accessor_type::byte_alignment; }) {
    constexpr std::size_t alignment = M::accessor_type::byte_alignment;
    if (reinterpret_cast<std::uintptr_t>(lowest) % alignment != 0) {
      fail(DLS_VALUE_ERROR, "the mdspan's accessor needs memory aligned to ", alignment, " bytes");
    }
  }
  return M(lowest, mapping);
}

template <any_mdspan M>
struct Parameter<M> {
  using Through = Parameter<BasicSpan<typename M::element_type, static_cast<int>(M::rank()),
                                      decltype(detail::layout_of_policy<typename M::layout_type>(
                                          static_cast<const typename M::extents_type*>(nullptr))),
                                      detail::memory_of_mdspan(static_cast<const M*>(nullptr))>>;
  static constexpr DlsType type = Through::type;
  static M from(const DlsValue& value) { return to_mdspan<M>(Through::from(value)); }
};

}  // namespace dlspan

#include <dlspan/macros/end.h>
