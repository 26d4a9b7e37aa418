// DLSPAN_RECORD, which makes a struct an element.
#pragma once

#include <dlspan/macros/begin.h>

#include <dlspan/abi.h>
#include <dlspan/macros/each.h>

#include <cstddef>
#include <cstdint>
#include <dlspan/config.hpp>
#include <dlspan/dtype.hpp>
#include <type_traits>

namespace dlspan {

/// Through its base, a lookup by argument also finds a DLSPAN_RECORD in the global namespace.
template <class T>
struct DlspanRecord : DlsRecord {};

/// What DLSPAN_RECORD says of a struct.
template <std::size_t Count>
struct DlspanFields {
  template <class... Field>
  constexpr explicit DlspanFields(const char* spelling, Field... each) : fields{each...} {
    for (; *spelling != 0; ++spelling) hash = hash * 31 + static_cast<unsigned char>(*spelling);
  }

  DlsField fields[Count];
  std::uint32_t hash = 0;
};

template <class... Field>
DlspanFields(const char*, Field...) -> DlspanFields<sizeof...(Field)>;

namespace detail {

template <class T>
concept record = std::is_class_v<T> && requires(DlspanRecord<T>* tag) { dlspan_record(tag); };

template <class T>
struct DLSPAN_HIDDEN RecordTable {
  static_assert(std::is_standard_layout_v<T> && std::is_trivially_copyable_v<T>,
                "a record is a plain struct: trivially copyable, and of standard layout");
  static_assert(sizeof(T) <= UINT16_MAX, "a record has at most 65535 bytes");
  static constexpr auto listed = dlspan_record(static_cast<DlspanRecord<T>*>(nullptr));
  static constexpr DlsRecord type{sizeof(DlsRecord), sizeof(T),
                                  sizeof listed.fields / sizeof(DlsField), listed.fields};
};

/// The record that is T, or the element of a span or of a list or an optional of spans; else null.
template <class T>
constexpr const DlsRecord* record_in() {
  if constexpr (record<std::remove_cv_t<T>>) {
    return &RecordTable<std::remove_cv_t<T>>::type;
  } else if constexpr (requires { typename T::value_type; }) {
    return record_in<typename T::value_type>();
  } else {
    return nullptr;
  }
}

/// Whether that is not null. Under GCC's sanitizers, comparing an address gives no constant.
template <class T>
concept holds_record = !requires { requires std::bool_constant<!record_in<T>()>::value; };

}  // namespace detail

template <detail::record T>
struct Element<T> {
  static constexpr DType dtype{
      std::uint8_t(DLS_RECORD | DLS_OWN_RECORD | (detail::RecordTable<T>::listed.hash >> 8 & 31)),
      std::uint8_t(detail::RecordTable<T>::listed.hash), sizeof(T)};
};

/// A member that is an array of `Member` with these extents.
template <class Member, std::int64_t... Extent>
struct DLSPAN_HIDDEN DlspanField {
  static_assert(
      element<Member> || std::is_enum_v<Member>,
      "a record's field is a number, a bool, an enum, another record, or an array of these");
  static constexpr std::int64_t shape[] = {Extent..., 0};

  static constexpr DlsField dlspan_at(const char* name, std::uint32_t offset) {
    DlsField field{name, offset, {}, detail::record_in<Member>(), sizeof...(Extent), shape};
    if constexpr (element<Member>) {
      if (!std::is_same_v<Member, char> || field.rank == 0) field.dtype = Element<Member>::dtype;
    } else if constexpr (std::is_enum_v<Member>) {
      field.dtype = Element<std::underlying_type_t<Member>>::dtype;
    }
    return field;
  }
};

template <class Member, std::size_t Count, std::int64_t... Extent>
struct DLSPAN_HIDDEN DlspanField<Member[Count], Extent...> : DlspanField<Member, Extent..., Count> {
};

/// std::array and its CUDA twin, recognised by their members so that <array> stays out.
template <template <class, std::size_t> class Array, class Member, std::size_t Count,
          std::int64_t... Extent>
  requires(sizeof(Array<Member, Count>) == sizeof(Member[Count])) &&
          requires(Array<Member, Count> all) { all.fill(all[0]); }
struct DLSPAN_HIDDEN
    DlspanField<Array<Member, Count>, Extent...> : DlspanField<Member, Extent..., Count> {};

template <class Member>
using DlspanFieldOf = DlspanField<std::remove_cv_t<Member>>;

}  // namespace dlspan

#define DLSPAN_DETAIL_FIELD(name)                                           \
  , ::dlspan::DlspanFieldOf<decltype(DlspanStruct::name)>::dlspan_at(#name, \
                                                                     offsetof(DlspanStruct, name))

/// Makes a struct an element, with up to 256 of its members as fields. Put it before the first span
/// of the struct, in the struct's own namespace or in the global one; it may stand in a header.
#define DLSPAN_RECORD(type, ...)                                                               \
  [[maybe_unused]] constexpr auto dlspan_record(::dlspan::DlspanRecord<type>* /*tag*/) {       \
    using DlspanStruct = type;                                                                 \
    return ::dlspan::DlspanFields(#type DLSPAN_DETAIL_EACH(DLSPAN_DETAIL_FIELD, __VA_ARGS__)); \
  }                                                                                            \
  static_assert(true)

#include <dlspan/macros/end.h>
