// A position in a signature's text, and its tokens.
#pragma once

#include <cstddef>
#include <dlspan/error.hpp>
#include <stdexcept>
#include <string>
#include <string_view>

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

template <class... Parts>
[[noreturn]] void fail_at(const Name& name, const Parts&... parts) {
  throw SignatureError(name.column, concat(parts...));
}

constexpr bool is_digit(char c) { return '0' <= c && c <= '9'; }

constexpr bool is_word(char c) {
  return is_digit(c) || c == '_' || ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z');
}

/// A copy looks ahead without moving the original.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  /// Where the next token starts. This and all that follow skip the white space before it.
  int column();

  /// Its first character, or NUL at the end.
  char peek();

  bool at_end() { return column() == std::ssize(text_); }
  bool looking_at(std::string_view token) { return text_.substr(column()).starts_with(token); }
  bool accept(std::string_view token);
  bool accept_word(std::string_view token);
  void expect(std::string_view token);
  Name name();
  [[noreturn]] void fail_here(const std::string& message);

  // These three take white space as it comes.
  std::string word();
  [[nodiscard]] std::string_view rest() const { return text_.substr(at_); }
  void skip(std::size_t count) { at_ += count; }

  void go_back_to(int start) { at_ = start; }
  [[nodiscard]] std::string text_since(int start) const;

 private:
  std::string_view text_;
  std::size_t at_ = 0;
};

}  // namespace dlspan
