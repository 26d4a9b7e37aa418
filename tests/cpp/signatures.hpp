// Loading a signature against some functions, and what the load says.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <dlspan/function.hpp>
#include <optional>
#include <string>
#include <vector>

#include "core/signature/kernel.hpp"

namespace dlspan {

using In = Span<const float>;
using Out = Span<float>;
using std::optional;

template <class... Parameters>
void takes(const Parameters&... /*unused*/) {}

inline Kernel load(const std::vector<std::string>& signatures,
                   const std::vector<DlsFunction>& functions) {
  std::vector<const DlsFunction*> pointers(functions.size());
  std::ranges::transform(functions, pointers.begin(), [](const auto& each) { return &each; });
  std::vector<DlsExport> entries;
  std::vector<const DlsExport*> exports;
  entries.reserve(signatures.size());
  for (const std::string& signature : signatures) {
    entries.push_back({sizeof(DlsExport), 0, nullptr, "f", signature.c_str(), nullptr, "f.cpp", 7,
                       static_cast<std::uint32_t>(pointers.size()), pointers.data(), 0, nullptr,
                       nullptr});
    exports.push_back(&entries.back());  // NOLINT(performance-inefficient-vector-operation)
  }
  return {"f", exports};
}

/// What a load says: the message, then '@' and the text from the caret on. Empty if it loads.
inline std::string fault_of(const std::vector<std::string>& signatures,
                            const std::vector<DlsFunction>& functions) {
  try {
    load(signatures, functions);
    return "";
  } catch (const Error& error) {
    const std::string text = error.what();
    EXPECT_EQ(error.status(), DLS_LOAD_ERROR);
    EXPECT_TRUE(text.starts_with("f.cpp:7: f: ")) << text;
    const std::size_t line = text.find('\n');
    const std::size_t caret = text.rfind('\n');
    const std::size_t place = line + (text.size() - 1 - caret);
    return text.substr(0, line) + " @" + text.substr(place, caret - place);
  }
}

template <class... Functions>
std::string fault(const std::string& signature, Functions... functions) {
  return fault_of({signature}, {detail::describe(+functions)...});
}

inline testing::AssertionResult says(const std::string& fault, const std::string& message,
                                     const std::optional<std::string>& place = {}) {
  const bool matches =
      fault.find(message) != std::string::npos && (!place || fault.ends_with("@" + *place));
  return testing::AssertionResult(matches) << fault;
}

}  // namespace dlspan
