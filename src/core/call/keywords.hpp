// Matching arguments to parameters, by position and by name, as Python does.
#pragma once

#include <dlspan/error.hpp>
#include <span>
#include <string_view>

namespace dlspan {

/// Puts each argument in the slot of its parameter, and null in the others. `call` has:
///
///   count(), positional()   how many arguments there are, and how many of them have no keyword
///   argument(i)             a pointer to argument i
///   keyword(i)              its keyword, as text
///   find(i)                 the slot with that name, or -1
///   name(slot)              a slot's name, as text
template <class Call, class Slot>
void arrange(std::string_view function, const Call& call, int max_positional,
             std::span<Slot> slots) {
  const auto positional = call.positional();
  if (positional > max_positional) {
    // Every kernel has `like`, which is not what a surplus argument is meant for.
    const bool has_more = std::ssize(slots) > max_positional && call.name(max_positional) != "like";
    fail(DLS_TYPE_ERROR, function, "() takes at most ", max_positional, " positional argument",
         max_positional == 1 ? "" : "s", ", but got ", positional,
         has_more ? concat("; pass ", call.name(max_positional), " by name") : "");
  }
  for (int i = 0; i < std::ssize(slots); ++i)
    slots[i] = i < positional ? call.argument(i) : nullptr;
  for (auto i = positional; i < call.count(); ++i) {
    const auto slot = call.find(i);
    if (slot < 0 || slots[slot] != nullptr) {
      fail(DLS_TYPE_ERROR, function, "() got ",
           slot < 0 ? "an unexpected keyword" : "multiple values for", " argument '",
           call.keyword(i), "'");
    }
    slots[slot] = call.argument(i);
  }
}

[[noreturn]] inline void fail_missing(std::string_view function, std::string_view parameter) {
  fail(DLS_TYPE_ERROR, function, "() is missing the required argument '", parameter, "'");
}

}  // namespace dlspan
