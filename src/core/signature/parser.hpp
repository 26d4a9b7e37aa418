// The syntax of a signature. docs/kernels.md describes the language.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/signature/expression.hpp"

namespace dlspan {

/// A fault at one place in a signature's text.
struct SignatureError : std::runtime_error {
  SignatureError(int at, const std::string& message) : runtime_error(message), column(at) {}
  int column;
};

struct Name {
  std::string text;
  int column = 0;
};

/// One pair of brackets.
struct ShapePattern {
  std::vector<Expression> extents;
  std::optional<Name> ellipsis;  ///< "...", or "...name".
  int ellipsis_at = 0;           ///< How many of the extents stand before it.
  bool ellipsis_broadcasts = false;
  std::optional<int> first_hash;  ///< The column of the first '#'.
};

struct None {};

using Literal =
    std::variant<None, bool, std::int64_t, double, std::string, std::vector<std::int64_t>>;

struct Entry {
  Name name;
  std::vector<ShapePattern> brackets;
  std::optional<Name> dtype_source;
  std::optional<Literal> default_value;
  std::vector<Name> aliases;
  std::optional<Name> like;
  bool keyword_only = false;
  bool after_arrow = false;
  bool optional_output = false;
};

/// Throws SignatureError. Whether the entries fit a function is `Kernel`'s to check.
std::vector<Entry> parse_signature(std::string_view text);

/// Whether Python allows `text` as the name of a parameter or an attribute.
bool is_python_name(std::string_view text);

}  // namespace dlspan
