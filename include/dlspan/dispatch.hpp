// Turns run-time values into template arguments.
#pragma once

#include <dlspan/macros/begin.h>

#include <cstdint>
#include <dlspan/checks.hpp>
#include <dlspan/choice.hpp>
#include <dlspan/error.hpp>
#include <type_traits>
#include <utility>

namespace dlspan {
namespace detail {

/// A value that should be one of `Allowed`.
template <auto... Allowed>
struct OneOf {
  std::int64_t value;
};

template <auto... Allowed>
constexpr OneOf<Allowed...> as_one_of(OneOf<Allowed...> given) {
  return given;
}

template <class Bool>
  requires std::is_same_v<Bool, bool>
constexpr OneOf<false, true> as_one_of(Bool value) {
  return {static_cast<std::int64_t>(value)};
}

/// The compiler prints any other value as a cast, which ends in a number.
template <class Enum, Enum Value>
constexpr bool is_enumerator() {
  const char* const text = __PRETTY_FUNCTION__;
  int at = sizeof __PRETTY_FUNCTION__ - 3;  // before its ']'
  while (text[at] >= '0' && text[at] <= '9') --at;
  return text[at] != ')' && text[at] != ' ';
}

/// How many of 0, 1, 2 and so on are enumerators, or 0 if they are too many to count.
template <class Enum, int Count = 0>
constexpr int count_enumerators() {
  static_assert(instantiate_enumerators<Enum>);
  // A static_cast beyond an unscoped enum's range would be no constant.
  constexpr Enum value = __builtin_bit_cast(Enum, std::underlying_type_t<Enum>(Count));
  if constexpr (Count == INT8_MAX) {
    return 0;
  } else if constexpr (is_enumerator<Enum, value>()) {
    return count_enumerators<Enum, Count + 1>();
  } else {
    return Count;
  }
}

template <class Enum, int... Place>
OneOf<static_cast<Enum>(Place)...> enumerators(std::integer_sequence<int, Place...> places);

template <choice Enum>
constexpr auto as_one_of(Enum value) {
  constexpr int count = count_enumerators<Enum>();
  static_assert(count > 0,
                "these enumerators are not 0, 1, 2 and so on; list them in dlspan::one_of");
  using Listed = decltype(enumerators<Enum>(std::make_integer_sequence<int, count>{}));
  return Listed{static_cast<std::int64_t>(value)};
}

template <auto... Allowed>
void check_listed(OneOf<Allowed...> given) {
  if (((given.value != static_cast<std::int64_t>(Allowed)) && ...)) [[unlikely]] {
    const std::int64_t allowed[] = {static_cast<std::int64_t>(Allowed)...};
    fail(DLS_VALUE_ERROR, "expected one of ", ShownTuple{allowed, sizeof...(Allowed)}, ", got ",
         given.value);
  }
}

/// `Chosen` are the constants so far.
template <auto... Chosen>
struct Dispatch {
  template <class Body>
  static decltype(auto) run(Body& body) {
    return body.template operator()<Chosen...>();
  }

  template <class Body, auto Next, auto... Others, class... Rest>
  static decltype(auto) run(Body& body, OneOf<Next, Others...> given, Rest... rest) {
    if constexpr (sizeof...(Others) > 0) {
      if (given.value != static_cast<std::int64_t>(Next)) {
        return Dispatch::run(body, OneOf<Others...>{given.value}, rest...);
      }
    }
    return Dispatch<Chosen..., Next>::run(body, rest...);
  }
};

}  // namespace detail

/// An integer or an enum for `dispatch`, with the values that the body is compiled for.
template <auto First, auto... Others, class Value>
  requires std::is_integral_v<Value> || std::is_enum_v<Value>
constexpr detail::OneOf<First, Others...> one_of(Value value) {
  return {static_cast<std::int64_t>(value)};
}

/// Calls `body` with the values as its template arguments, and returns what it returns. Each is a
/// bool, an enum or a `one_of`. A value that is not listed is a ValueError.
///
///     dispatch([&]<bool Causal, int D>() { attend<Causal, D>(q); }, causal, one_of<64, 128>(d));
template <class Body, class... Values>
decltype(auto) dispatch(Body&& body, Values... values) {
  static_assert((requires { detail::as_one_of(values); } && ...),
                "dispatch takes bools and enums; wrap an integer as in dlspan::one_of<64, 128>(d)");
  (detail::check_listed(detail::as_one_of(values)), ...);
  return detail::Dispatch<>::run(body, detail::as_one_of(values)...);
}

}  // namespace dlspan

#include <dlspan/macros/end.h>
