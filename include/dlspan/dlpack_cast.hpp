// Converts between dlspan's DLPack structs and those of any dlpack.h, without including one.
#pragma once

#include <dlspan/macros/begin.h>

#include <dlspan/dlpack.h>

#include <cstddef>
#include <type_traits>

namespace dlspan {
namespace detail {

/// Whether `Theirs` has the members that dlpack.h gives the twin of `Ours`, in the same places.
template <class Ours, class Theirs>
constexpr bool mirrors = false;

// A specialisation drops out for a struct that lacks one of the members.
#define DLSPAN_MEMBER(Ours, ours, theirs)         \
  (offsetof(Ours, ours) == offsetof(T, theirs) && \
   sizeof(decltype(Ours::ours)) == sizeof(decltype(T::theirs)))
#define DLSPAN_NESTED(Ours, ours, theirs) \
  (DLSPAN_MEMBER(Ours, ours, theirs) && mirrors<decltype(Ours::ours), decltype(T::theirs)>)

template <class T>
  requires(DLSPAN_MEMBER(DlsVersion, major, major) && DLSPAN_MEMBER(DlsVersion, minor, minor))
constexpr bool mirrors<DlsVersion, T> = sizeof(T) == sizeof(DlsVersion);

template <class T>
  requires(DLSPAN_MEMBER(DlsDevice, type, device_type) && DLSPAN_MEMBER(DlsDevice, id, device_id))
constexpr bool mirrors<DlsDevice, T> = sizeof(T) == sizeof(DlsDevice);

template <class T>
  requires(DLSPAN_MEMBER(DlsDType, code, code) && DLSPAN_MEMBER(DlsDType, bits, bits) &&
           DLSPAN_MEMBER(DlsDType, lanes, lanes))
constexpr bool mirrors<DlsDType, T> = sizeof(T) == sizeof(DlsDType);

template <class T>
  requires(DLSPAN_MEMBER(DlsTensor, data, data) && DLSPAN_NESTED(DlsTensor, device, device) &&
           DLSPAN_MEMBER(DlsTensor, rank, ndim) && DLSPAN_NESTED(DlsTensor, dtype, dtype) &&
           DLSPAN_MEMBER(DlsTensor, shape, shape) && DLSPAN_MEMBER(DlsTensor, strides, strides) &&
           DLSPAN_MEMBER(DlsTensor, byte_offset, byte_offset))
constexpr bool mirrors<DlsTensor, T> = sizeof(T) == sizeof(DlsTensor);

template <class T>
  requires(DLSPAN_NESTED(DlsLegacyTensor, tensor, dl_tensor) &&
           DLSPAN_MEMBER(DlsLegacyTensor, manager, manager_ctx) &&
           DLSPAN_MEMBER(DlsLegacyTensor, deleter, deleter))
constexpr bool mirrors<DlsLegacyTensor, T> = sizeof(T) == sizeof(DlsLegacyTensor);

template <class T>
  requires(DLSPAN_NESTED(DlsManagedTensor, version, version) &&
           DLSPAN_MEMBER(DlsManagedTensor, manager, manager_ctx) &&
           DLSPAN_MEMBER(DlsManagedTensor, deleter, deleter) &&
           DLSPAN_MEMBER(DlsManagedTensor, flags, flags) &&
           DLSPAN_NESTED(DlsManagedTensor, tensor, dl_tensor))
constexpr bool mirrors<DlsManagedTensor, T> = sizeof(T) == sizeof(DlsManagedTensor);

template <class T>
  requires(DLSPAN_NESTED(DlsExchangeHeader, version, version) &&
           DLSPAN_MEMBER(DlsExchangeHeader, previous, prev_api))
constexpr bool mirrors<DlsExchangeHeader, T> = sizeof(T) == sizeof(DlsExchangeHeader);

template <class T>
  requires(DLSPAN_NESTED(DlsExchangeTable, header, header) &&
           DLSPAN_MEMBER(DlsExchangeTable, allocate, managed_tensor_allocator) &&
           DLSPAN_MEMBER(DlsExchangeTable, export_tensor, managed_tensor_from_py_object_no_sync) &&
           DLSPAN_MEMBER(DlsExchangeTable, import_tensor, managed_tensor_to_py_object_no_sync) &&
           DLSPAN_MEMBER(DlsExchangeTable, borrow_tensor, dltensor_from_py_object_no_sync) &&
           DLSPAN_MEMBER(DlsExchangeTable, current_stream, current_work_stream))
constexpr bool mirrors<DlsExchangeTable, T> = sizeof(T) == sizeof(DlsExchangeTable);

#undef DLSPAN_NESTED
#undef DLSPAN_MEMBER

}  // namespace detail

/// One of these is a struct of dlspan/dlpack.h, and the other is its twin from a dlpack.h.
template <class A, class B>
concept dlpack_twins = detail::mirrors<std::remove_cv_t<A>, std::remove_cv_t<B>> ||
                       detail::mirrors<std::remove_cv_t<B>, std::remove_cv_t<A>>;

/// Copies a struct into its twin: `dlpack_cast<DLTensor>(tensor)`. Any other pair of types fails
/// to compile. The bits stay as they are, so take DLS_PADDED out of a dtype that you hand on.
template <class To, dlpack_twins<To> From>
constexpr To dlpack_cast(const From& value) noexcept {
  return __builtin_bit_cast(To, value);
}

/// The same object as its twin: `dlpack_cast<DlsManagedTensor*>(managed)`. Null stays null, and
/// const cannot be dropped. Compilers assume that the two types never alias, so after a write
/// through one pointer, cast again before using the other.
template <class To, class From>
  requires std::is_pointer_v<To> && dlpack_twins<From, std::remove_pointer_t<To>> &&
           (std::is_const_v<std::remove_pointer_t<To>> || !std::is_const_v<From>)
To dlpack_cast(From* pointer) noexcept {
  // Keeps accesses as the old type before the cast, and those as the new type after it.
  asm volatile("" : "+r"(pointer) : : "memory");
  return reinterpret_cast<To>(pointer);
}

}  // namespace dlspan

#include <dlspan/macros/end.h>
