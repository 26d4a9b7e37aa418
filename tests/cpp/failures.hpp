// What a failure must say.
#pragma once

#include <gtest/gtest.h>

#include <dlspan/error.hpp>
#include <string>
#include <string_view>

namespace dlspan {

template <class Action>
::testing::AssertionResult fails(int status, std::string_view words, Action action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.status() == status && std::string(error.what()).find(words) != std::string::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << "status " << error.status() << ": " << error.what();
  }
  return ::testing::AssertionFailure() << "no error, instead of: " << words;
}

#define EXPECT_FAILURE(status, text, ...) \
  EXPECT_TRUE(fails(DLS_##status##_ERROR, text, [&] { __VA_ARGS__; }))

}  // namespace dlspan
