// An enum as a parameter, whose values the signature names: "mode in ('reflect', 'wrap')".
#pragma once

#include <dlspan/macros/begin.h>

#include <dlspan/abi.h>

#include <cstdint>
#include <dlspan/dtype.hpp>
#include <type_traits>

namespace dlspan::detail {

template <class T>
concept choice = std::is_enum_v<T> && !element<T>;

/// The compiler prints any other value as a cast, which ends in a number.
template <class Enum, Enum Value>
constexpr bool is_enumerator() {
  const char* const text = __PRETTY_FUNCTION__;
  int at = sizeof __PRETTY_FUNCTION__ - 3;  // before its ']'
  while (text[at] >= '0' && text[at] <= '9') --at;
  return text[at] != ')' && text[at] != ' ';
}

/// How many of 0, 1, 2 and so on are enumerators, or DLS_ANY_RANK if they are too many to count.
template <class Enum, int Count = 0>
constexpr std::int8_t count_enumerators() {
  // An enum in a class template has no enumerators until a name is looked up in it.
  static_assert(!requires { Enum::dlspan_no_such_name; });
  // A static_cast beyond an unscoped enum's range would be no constant.
  constexpr Enum value = __builtin_bit_cast(Enum, std::underlying_type_t<Enum>(Count));
  if constexpr (Count == INT8_MAX) {
    return DLS_ANY_RANK;
  } else if constexpr (is_enumerator<Enum, value>()) {
    return count_enumerators<Enum, Count + 1>();
  } else {
    return Count;
  }
}

template <class T>
struct ChoiceParameter {};

template <choice T>
struct ChoiceParameter<T> {
  static constexpr DlsType type{DLS_KIND_CHOICE, 0, 0, count_enumerators<T>(), {}, 0, 0};
  static T from(const DlsValue& value) { return static_cast<T>(value.integer); }
};

}  // namespace dlspan::detail

#include <dlspan/macros/end.h>
