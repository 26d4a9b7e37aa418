// What the fuzz targets share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <dlspan/error.hpp>
#include <initializer_list>
#include <string_view>

/// Unlike `assert`, this holds in every build.
#define REQUIRE(condition) \
  ((condition)             \
       ? void()            \
       : (std::fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), std::abort()))

namespace dlspan::fuzz {

/// Each target defines this.
void run(std::string_view input);

/// Whether `action` returns. If not, it must throw an Error with one of these statuses.
template <class Action>
bool succeeds(std::initializer_list<int> statuses, Action action) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    bool expected = false;
    for (const int status : statuses) expected |= error.status() == status;
    if (!expected) throw;
    return false;
  }
}

/// Decisions: the input's bytes while they last, then a sequence that they seed.
class Choices {
 public:
  explicit Choices(std::string_view bytes, std::uint64_t seed = 0) : bytes_(bytes), state_(seed) {}

  /// From 0 to `count` - 1, where `count` is at most 256.
  int below(int count) {
    state_ = state_ * 6364136223846793005 + 1442695040888963407;
    if (bytes_.empty()) return static_cast<int>(state_ >> 40) % count;
    const auto byte = static_cast<std::uint8_t>(bytes_.front());
    bytes_.remove_prefix(1);
    state_ += byte;
    return byte % count;
  }

  bool one_in(int count) { return below(count) == count - 1; }

  template <class T>
  T among(std::initializer_list<T> options) {
    return options.begin()[below(static_cast<int>(options.size()))];
  }

  /// Next to a power of two of any size, and of either sign.
  std::int64_t extreme() {
    const std::uint64_t power = std::uint64_t{1} << below(64);
    const std::uint64_t near = power + below(3) - 1;
    return static_cast<std::int64_t>(one_in(4) ? -near : near);
  }

 private:
  std::string_view bytes_;
  std::uint64_t state_;
};

}  // namespace dlspan::fuzz

// NOLINTNEXTLINE(misc-definitions-in-headers,readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  dlspan::fuzz::run({reinterpret_cast<const char*>(data), size});
  return 0;
}
