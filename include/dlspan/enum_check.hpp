// Stops the build if an enum has more enumerators than were found. Only -Wswitch knows.
#pragma once

#include <dlspan/macros/begin.h>

// The line marker brings warnings back under -isystem, and the pragma lets it pass -Wpedantic.
// clang-format off
#pragma GCC system_header
# 10 __FILE__
// clang-format on
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wpedantic"
#pragma GCC diagnostic error "-Wswitch"

namespace dlspan::detail {

template <class Enum, int Last>
constexpr bool check_ends_at(Enum value) {
  switch (value) {  // dlspan cannot find this enumerator: list the enum's names in DLSPAN_ENUM
    case Enum(0)... Enum(Last): break;
  }
  return true;
}

}  // namespace dlspan::detail

#pragma GCC diagnostic pop

#include <dlspan/macros/end.h>
