#include "core/signature/scanner.hpp"

#include <algorithm>

namespace dlspan {
namespace {

constexpr std::string_view white_space = " \t\r\n";

}  // namespace

int Scanner::column() {
  at_ = std::min(text_.find_first_not_of(white_space, at_), text_.size());
  return static_cast<int>(at_);
}

char Scanner::peek() { return at_end() ? '\0' : text_[at_]; }

bool Scanner::accept(std::string_view token) {
  if (!looking_at(token)) return false;
  at_ += token.size();
  return true;
}

bool Scanner::accept_word(std::string_view token) {
  const int start = column();
  if (word() == token) return true;
  go_back_to(start);
  return false;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) fail_here(concat("expected '", token, "'"));
}

Name Scanner::name() {
  const int start = column();
  if (!is_word(peek()) || is_digit(peek())) fail_here("expected a name");
  return {word(), start};
}

void Scanner::fail_here(const std::string& message) { throw SignatureError(column(), message); }

std::string Scanner::word() {
  const std::size_t start = at_;
  while (at_ < text_.size() && is_word(text_[at_])) ++at_;
  return std::string(text_.substr(start, at_ - start));
}

std::string Scanner::text_since(int start) const {
  const std::string_view text = text_.substr(start, at_ - start);
  return std::string(text.substr(0, text.find_last_not_of(white_space) + 1));
}

}  // namespace dlspan
