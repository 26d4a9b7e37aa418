// The syntax of a signature. docs/signatures.md describes the language.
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

/// `float32`, or `list[int]`. A rank among the arguments is a name made of digits.
struct TypeName {
  Name name;
  std::vector<TypeName> arguments;
};

/// What the text says of an entry's type.
struct Annotation {
  std::vector<TypeName> types;  ///< The alternatives, without `None`.
  bool takes_none = false;
  bool is_writable = false;
  std::optional<bool> on_device;
  std::optional<std::uint8_t> layout;
  std::uint32_t alignment = 0;

  [[nodiscard]] bool qualifies_tensor() const {
    return is_writable || on_device || layout || alignment != 0;
  }
};

struct Entry {
  Name name;
  std::vector<ShapePattern> brackets;
  Annotation annotation;
  std::optional<Name> dtype_source;  ///< In place of a type, the name of another entry.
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
