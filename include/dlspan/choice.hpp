// An enum as a parameter, whose values the signature names: "mode in ('reflect', 'wrap')".
#pragma once

#include <dlspan/macros/begin.h>

#include <dlspan/abi.h>
#include <dlspan/macros/each.h>

#include <cstdint>
#include <dlspan/config.hpp>
#include <dlspan/dtype.hpp>
#include <type_traits>
#include <utility>

namespace dlspan {

/// Through its base, a lookup by argument also finds a DLSPAN_ENUM in the global namespace.
template <class Enum>
struct DlspanEnum : DlsEnum {};

/// One item of a DLSPAN_ENUM, which the macro spells `DlspanEnumerator{"a"} * Enum::a = "choice"`.
struct DlspanEnumerator {
  template <class Enum>
  constexpr DlspanEnumerator operator*(Enum enumerator) const {
    return {name, std::int64_t(enumerator)};
  }

  constexpr DlspanEnumerator& operator=(const char* choice) {
    name = choice;
    return *this;
  }

  const char* name;
  std::int64_t value = 0;
};

/// Names and their values, as a DlsEnum points to them.
template <int Count, int Letters>
struct DlspanEnumerators {
  int count = 0;
  int letters = 0;
  std::int64_t values[Count + 1]{};
  char names[Letters + 1]{};
};

template <class Enum>
concept dlspan_is_listed = requires(DlspanEnum<Enum>* tag) { dlspan_enum(tag); };

}  // namespace dlspan

namespace dlspan::detail {

template <class T>
concept choice = std::is_enum_v<T> && !element<T>;

/// Always true. An enum in a class template has no enumerators until a name is looked up in it.
template <class Enum>
concept instantiate_enumerators = !requires { Enum::dlspan_no_such_name; };

/// C++ cannot list an enum, so these values are tried: -128 to 1023, thousands up to 64,000, powers
/// of two, and the largest integers of 16 and 32 bits, with which C libraries end their enums.
DLSPAN_HIDDEN inline constexpr int tried_count = 1152 + 63 + 53 + 4;
constexpr std::int64_t tried_value(int index) {
  if (index < 1152) return index - 128;
  if (index < 1215) return (index - 1150) * std::int64_t{1000};
  if (index < 1268) return std::int64_t{1} << (index - 1205);
  const std::int64_t largest[] = {INT16_MAX, UINT16_MAX, INT32_MAX, UINT32_MAX};
  return largest[index - 1268];
}

template <class Enum, Enum... Values>
void take_values();

/// The bits of the enum's values, without a sign. Unless its type is fixed, it has only as many as
/// its enumerators need, and newer Clangs refuse any other value in a pack.
template <class Enum, int Bits = 0>
constexpr int value_bits() {
  using Integer = std::underlying_type_t<Enum>;
  constexpr int most = sizeof(Integer) < 8 ? 8 * sizeof(Integer) - std::is_signed_v<Integer> : 63;
  if constexpr (Bits == most || requires { Enum{Integer{}}; }) {
    return most;
  } else if constexpr (requires {
                         take_values<Enum, __builtin_bit_cast(Enum, Integer(Integer{1} << Bits))>();
                       }) {
    return value_bits<Enum, Bits + 1>();
  } else {
    return Bits;
  }
}

/// The value that is tried, or 0 if the enum cannot have it.
template <class Enum, int Bits = value_bits<Enum>()>
constexpr std::underlying_type_t<Enum> tried_in(int index) {
  using Integer = std::underlying_type_t<Enum>;
  const std::int64_t value = tried_value(index);
  const std::int64_t beyond = value >> Bits;
  return Integer(beyond == 0 || (beyond == -1 && std::is_signed_v<Integer>) ? value : 0);
}

/// Reads the compiler's list of `Values` from its end, since one list is far cheaper than a
/// function for each. GCC has "{(E)-1, E::a}]", Clang "<(E)-1, E::a>]", and nvcc "V = (E)(-1); V =
/// E::a]". With no room, it only counts.
template <int Count, int Letters, class Enum, Enum... Values>
constexpr auto read_enumerators() {
  const char* const text = __PRETTY_FUNCTION__;
  DlspanEnumerators<Count, Letters> found;
  int at = sizeof __PRETTY_FUNCTION__ - 3;
  if (text[at] == '}' || text[at] == '>') --at;
  int cast_length = 0;  // with the separator before it
  for (int index = tried_count - 1; index >= 0; --index) {
    if (text[at] == ')') --at;
    const int end = at;
    while (static_cast<unsigned char>(text[at]) >= '0' && text[at] != ':' && text[at] != '<' &&
           text[at] != '{')
      --at;
    const bool is_named = text[at] != ')' && static_cast<unsigned char>(text[at + 1]) > '9';
    if (text[at] == '-') at -= text[at - 1] == '(' ? 2 : 1;
    if (!is_named && cast_length != 0) {
      at -= cast_length;
      continue;
    }
    const std::int64_t value = tried_value(index);
    if (is_named && std::int64_t(tried_in<Enum>(index)) == value) {
      if constexpr (Count != 0) {
        found.values[found.count] = value;
        for (int i = at; i < end; ++i) found.names[found.letters + i - at] = text[i + 1];
      }
      found.count += 1;
      found.letters += end - at + 1;
    }
    const int start = at;
    for (int depth = 0; index > 0 && (depth != 0 || (text[at] != ',' && text[at] != ';')); --at) {
      depth += int{text[at] == '>' || text[at] == ')'} - int{text[at] == '<' || text[at] == '('};
    }
    --at;
    if (!is_named) cast_length = start - at;
  }
  return found;
}

template <class Enum, int... Index>
constexpr auto search_enumerators(std::integer_sequence<int, Index...> /*indices*/) {
  static_assert(instantiate_enumerators<Enum>);
  constexpr auto size =
      read_enumerators<0, 0, Enum, __builtin_bit_cast(Enum, tried_in<Enum>(Index))...>();
  return read_enumerators<size.count, size.letters, Enum,
                          __builtin_bit_cast(Enum, tried_in<Enum>(Index))...>();
}

/// For DLSPAN_ENUM, whose text has `Letters` letters, and so room for the names.
template <int Letters, int Count>
constexpr auto list_enumerators(const DlspanEnumerator (&items)[Count]) {
  DlspanEnumerators<Count, Letters> listed;
  for (const DlspanEnumerator& item : items) {
    for (const char* next = item.name; *next != 0; ++next) listed.names[listed.letters++] = *next;
    listed.letters += 1;
    listed.values[listed.count++] = item.value;
  }
  return listed;
}

template <class Enum>
constexpr auto find_enumerators() {
  if constexpr (dlspan_is_listed<Enum>) {
    return dlspan_enum(static_cast<DlspanEnum<Enum>*>(nullptr));
  } else {
    return search_enumerators<Enum>(std::make_integer_sequence<int, tried_count>{});
  }
}

template <class Enum>
struct DLSPAN_HIDDEN EnumTable {
  static constexpr auto found = find_enumerators<Enum>();
  static constexpr DlsEnum type{sizeof(DlsEnum), std::uint32_t(found.count), found.names,
                                found.values, dlspan_is_listed<Enum>};
};

/// For DlsFunction::enums: the enum that T is, or is an optional of; else null.
template <class T>
constexpr const DlsEnum* enum_in() {
  if constexpr (choice<T>) {
    return &EnumTable<T>::type;
  } else if constexpr (requires(T maybe) {
                         maybe.has_value();
                         typename T::value_type;
                       }) {
    return enum_in<typename T::value_type>();
  } else {
    return nullptr;
  }
}

template <class T>
struct ChoiceParameter {};

template <choice T>
struct ChoiceParameter<T> {
  static constexpr DlsType type{DLS_KIND_CHOICE, 0, 0, DLS_ANY_RANK, {}, 0, 0};
  static T from(const DlsValue& value) { return static_cast<T>(value.integer); }
};

}  // namespace dlspan::detail

#define DLSPAN_DETAIL_NAME(item) #item " "
#define DLSPAN_DETAIL_ENUMERATOR(item) ::dlspan::DlspanEnumerator{#item} * DlspanListed::item,

/// Lists up to 256 enumerators that choices may name, whatever their values. `euclidean = "l2"`
/// gives one to a choice of another name. Put it before the export, in the enum's own namespace or
/// in the global one; it may stand in a header.
#define DLSPAN_ENUM(type, ...)                                                       \
  [[maybe_unused]] constexpr auto dlspan_enum(::dlspan::DlspanEnum<type>* /*tag*/) { \
    using DlspanListed = type;                                                       \
    return ::dlspan::detail::list_enumerators<sizeof(                                \
        DLSPAN_DETAIL_EACH(DLSPAN_DETAIL_NAME, __VA_ARGS__))>(                       \
        {DLSPAN_DETAIL_EACH(DLSPAN_DETAIL_ENUMERATOR, __VA_ARGS__)});                \
  }                                                                                  \
  static_assert(                                                                     \
      ::dlspan::dlspan_is_listed<type>,                                              \
      "put DLSPAN_ENUM before the exports, in the enum's own namespace or in the global one")

#include <dlspan/macros/end.h>
