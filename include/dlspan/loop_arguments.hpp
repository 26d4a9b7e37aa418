// How a loop's body takes its elements. It gets a narrow float as a float if it declares one.
#pragma once

#include <dlspan/macros/begin.h>

#include <dlspan/config.hpp>
#include <dlspan/cuda_types.hpp>
#include <type_traits>

namespace dlspan::detail {

template <class T>
concept narrow_float = requires { typename T::Format; } || cuda_float<T>;

template <int K, class First = void, class... Rest>
constexpr auto type_at() {
  if constexpr (K == 0 || sizeof...(Rest) == 0) {
    return std::type_identity<std::conditional_t<K == 0, First, void>>{};
  } else {
    return type_at<K - 1, Rest...>();
  }
}

template <int K, class Result, class Visit, class... Types>
decltype(type_at<K, Types...>()) parameter_at(Result (Visit::*)(Types...) const);
template <int K, class Result, class Visit, class... Types>
decltype(type_at<K, Types...>()) parameter_at(Result (Visit::*)(Types...));
template <int K, class Result, class... Types>
decltype(type_at<K, Types...>()) parameter_at(Result (*)(Types...));

template <class Visit, int K>
constexpr auto declared_parameter() {
  if constexpr (requires { parameter_at<K>(&Visit::operator()); }) {
    return decltype(parameter_at<K>(&Visit::operator())){};
  } else if constexpr (requires(Visit& visit) { parameter_at<K>(visit); }) {
    return decltype(parameter_at<K>(std::decay_t<Visit>{})){};
  } else {
    return std::type_identity<void>{};
  }
}

/// The type of parameter `K` of a body, or void if it is a template or is overloaded.
template <class Visit, int K>
using BodyParameter = typename decltype(declared_parameter<Visit, K>())::type;

template <class Visit, int K, class T>
concept widens =
    narrow_float<T> && std::is_same_v<std::remove_cvref_t<BodyParameter<Visit, K>>, float>;

/// An element as the body sees it, for as long as this lives. `Seen` is T, float or const float.
template <class T, class Seen>
struct HeldElement {
  DLSPAN_HOST_DEVICE explicit HeldElement(T& element) : narrow(element), value(element) {}
  HeldElement(const HeldElement&) = delete;
  DLSPAN_HOST_DEVICE ~HeldElement() {
    if constexpr (!std::is_const_v<Seen>) narrow = T(value);
  }
  DLSPAN_HOST_DEVICE Seen& get() { return value; }

  T& narrow;
  float value;
};

template <class T>
struct HeldElement<T, T> {
  DLSPAN_HOST_DEVICE explicit HeldElement(T& element) : value(element) {}
  DLSPAN_HOST_DEVICE T& get() const { return value; }

  T& value;
};

template <class Visit, int K, class T>
using SeenBy = std::conditional_t<
    widens<Visit, K, T>,
    std::conditional_t<std::is_same_v<BodyParameter<Visit, K>, float&> && !std::is_const_v<T>,
                       float, const float>,
    T>;

/// GCC vectorises a test of a byte, but not of a bool that it loads.
struct LoadedBool {
  DLSPAN_HOST_DEVICE explicit LoadedBool(const bool& element)
      : value(reinterpret_cast<const unsigned char&>(element) != 0) {}
  [[nodiscard]] DLSPAN_HOST_DEVICE bool get() const { return value; }

  bool value;
};

/// `Presented<Visit, K, T>(element).get()` is what to pass as argument `K`.
template <class Visit, int K, class T>
using Presented = std::conditional_t<std::is_same_v<const T, const bool> &&
                                         std::is_same_v<BodyParameter<Visit, K>, bool>,
                                     LoadedBool, HeldElement<T, SeenBy<Visit, K, T>>>;

}  // namespace dlspan::detail

#include <dlspan/macros/end.h>
