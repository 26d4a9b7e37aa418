#include "core/signature/parser.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <dlspan/error.hpp>
#include <limits>
#include <utility>

#include "core/tensor/limits.hpp"

namespace dlspan {
namespace {

using Op = Expression::Op;

constexpr std::array<std::string_view, 35> python_keywords{
    "False", "None",     "True",  "and",    "as",   "assert", "async",  "await",    "break",
    "class", "continue", "def",   "del",    "elif", "else",   "except", "finally",  "for",
    "from",  "global",   "if",    "import", "in",   "is",     "lambda", "nonlocal", "not",
    "or",    "pass",     "raise", "return", "try",  "while",  "with",   "yield"};

// In the order of the ABI's values.
constexpr std::array<std::string_view, 4> layout_names{"strided", "contiguous", "column_major",
                                                       "unit_stride"};

constexpr bool is_digit(char c) { return '0' <= c && c <= '9'; }

constexpr bool is_word(char c) {
  return is_digit(c) || c == '_' || ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z');
}

int height_of(const Expression& expression) {
  int height = 0;
  for (const Expression& operand : expression.operands) {
    height = std::max(height, height_of(operand));
  }
  return height + 1;
}

/// After the ':' of an entry with brackets, a parameter's name wins over a type's.
void find_dtype_sources(std::vector<Entry>& entries) {
  const auto is_entry = [&](const TypeName& type) {
    return type.arguments.empty() && std::ranges::any_of(entries, [&](const Entry& entry) {
             return entry.name.text == type.name.text;
           });
  };
  for (Entry& entry : entries) {
    std::vector<TypeName>& types = entry.annotation.types;
    const auto source = std::ranges::find_if(types, is_entry);
    if (entry.brackets.empty() || source == types.end()) continue;
    if (types.size() > 1) {
      throw SignatureError(source->name.column,
                           "a parameter's name cannot be one of several types");
    }
    entry.dtype_source = source->name;
    types.clear();
  }
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  std::vector<Entry> signature() {
    if (text_.size() > max_signature_length) {
      fail_here(concat("a signature has at most ", max_signature_length, " characters"));
    }
    std::vector<Entry> entries;
    inputs(entries);
    if (accept("->")) {
      do entries.push_back(entry(true));
      while (accept(","));
    }
    if (peek() != '\0' || at_ < text_.size()) fail_here("expected ',' or the end");
    find_dtype_sources(entries);
    return entries;
  }

 private:
  void inputs(std::vector<Entry>& entries) {
    bool keyword_only = false;
    while (peek() != '\0' && !looking_at("->")) {
      if (!keyword_only && accept("*")) {
        keyword_only = true;
        expect(",");
      }
      entries.push_back(entry(false));
      entries.back().keyword_only = keyword_only;
      if (!accept(",")) break;
    }
  }

  Entry entry(bool after_arrow) {
    Entry entry;
    entry.after_arrow = entry.keyword_only = after_arrow;
    entry.name = name();
    if (!is_python_name(entry.name.text)) {
      throw SignatureError(entry.name.column,
                           concat("'", entry.name.text, "' is a Python keyword"));
    }
    while (entry.brackets.size() < 2 && accept("[")) entry.brackets.push_back(shape());
    entry.optional_output = after_arrow && accept("?");
    while (qualifier(entry)) {
    }
    if (!after_arrow && accept("=")) entry.default_value = literal();
    if (peek() == '?') {
      fail_here("'?' follows an output's shape; an optional input ends in '= None'");
    }
    return entry;
  }

  /// They stand in any order, each at most once.
  bool qualifier(Entry& entry) {
    if (entry.annotation.types.empty() && accept(":")) {
      types(entry.annotation);
    } else if (!entry.like && accept_word("like")) {
      entry.like = name();
    } else if (entry.aliases.empty() && accept_word("aliases")) {
      do entry.aliases.push_back(name());
      while (accept("|"));
    } else {
      return tensor_qualifier(entry.annotation);
    }
    return true;
  }

  void types(Annotation& text) {
    do {
      if (accept_word("None")) {
        text.takes_none = true;
      } else {
        text.types.push_back(type_name(0));
      }
    } while (accept("|"));
    if (text.types.empty()) fail_here("expected '|' and a type");
  }

  TypeName type_name(int depth) {
    const int start = column();
    if (depth >= max_expression_depth) fail_nesting(start);
    TypeName type{depth > 0 && is_digit(peek()) ? Name{word(), start} : name(), {}};
    if (!accept("[")) return type;
    do type.arguments.push_back(type_name(depth + 1));
    while (accept(","));
    expect("]");
    return type;
  }

  bool tensor_qualifier(Annotation& text) {
    const int start = column();
    const std::string said = word();
    const auto* layout = std::ranges::find(layout_names, said);
    if (said == "writable" && !text.is_writable) {
      text.is_writable = true;
    } else if ((said == "cpu" || said == "cuda") && !text.on_device) {
      text.on_device = said == "cuda";
    } else if (layout != layout_names.end() && !text.layout) {
      text.layout = layout - layout_names.begin();
    } else if (said == "aligned" && text.alignment == 0) {
      text.alignment = alignment();
    } else {
      at_ = start;
      return false;
    }
    return true;
  }

  std::uint32_t alignment() {
    const int start = column();
    const std::int64_t bytes = is_digit(peek()) ? integer() : 0;
    if (bytes >> 31 != 0 || !std::has_single_bit(std::uint64_t(bytes))) {
      throw SignatureError(start, "an alignment is a power of two, in bytes");
    }
    return static_cast<std::uint32_t>(bytes);
  }

  ShapePattern shape() {
    ShapePattern shape;
    while (!accept("]")) {
      const int hash = column();
      const bool broadcasts = accept("#");
      if (broadcasts && !shape.first_hash) shape.first_hash = hash;
      if (const int start = column(); accept("...")) {
        if (shape.ellipsis) throw SignatureError(start, "a shape has at most one '...'");
        shape.ellipsis = {concat("...", word()), start};
        shape.ellipsis_at = static_cast<int>(shape.extents.size());
        shape.ellipsis_broadcasts = broadcasts;
      } else {
        shape.extents.emplace_back(sum(0)).broadcasts = broadcasts;
      }
      if (!accept(",") && peek() != ']') fail_here("expected ',' or ']'");
    }
    return shape;
  }

  Expression sum(int depth) {
    const int start = column();
    Expression left = product(depth);
    while ((peek() == '+' || peek() == '-') && !looking_at("->")) {
      const Op op = text_[at_++] == '+' ? Op::add : Op::subtract;
      left = combine(op, start, std::move(left), product(depth));
    }
    return left;
  }

  Expression product(int depth) {
    const int start = column();
    Expression left = atom(depth);
    while (peek() == '*' || peek() == '/') {
      if (looking_at("//")) fail_here("there is no '//': '/' is exact and cdiv(a, b) rounds up");
      const Op op = text_[at_++] == '*' ? Op::multiply : Op::divide;
      left = combine(op, start, std::move(left), atom(depth));
    }
    return left;
  }

  Expression atom(int depth) {
    const int start = column();
    if (depth >= max_expression_depth) fail_nesting(start);
    if (accept("(")) {
      Expression inner = sum(depth + 1);
      expect(")");
      return inner;
    }
    if (is_digit(peek())) {
      const std::int64_t value = integer();
      return {Op::constant, value, text_since(start), start, {}};
    }
    if (!is_word(peek())) fail_here("expected an extent");
    std::string called = word();
    if (!accept("(")) return {Op::name, 0, std::move(called), start, {}};
    if (called != "cdiv" && called != "min" && called != "max") {
      throw SignatureError(start, "the functions are cdiv, min and max");
    }
    const Op op = called == "cdiv" ? Op::cdiv : called == "min" ? Op::min : Op::max;
    Expression left = sum(depth + 1);
    expect(",");
    Expression right = sum(depth + 1);
    expect(")");
    return combine(op, start, std::move(left), std::move(right));
  }

  Expression combine(Op op, int start, Expression&& left, Expression&& right) {
    Expression result{op, 0, text_since(start), start, {}};
    result.operands.push_back(std::move(left));
    result.operands.push_back(std::move(right));
    if (height_of(result) > max_expression_depth) fail_nesting(start);
    return result;
  }

  Literal literal() {
    if (accept_word("None")) return None{};
    if (accept_word("True")) return true;
    if (accept_word("False")) return false;
    if (peek() == '\'' || peek() == '"') return string();
    if (accept("(")) return integers(")");
    if (accept("[")) return integers("]");
    return number();
  }

  std::string string() {
    const int start = column();
    const char quote = text_[at_++];
    std::string value;
    for (; at_ < text_.size() && text_[at_] != quote; ++at_) {
      if (text_[at_] != '\\') {
        value += text_[at_];
        continue;
      }
      constexpr std::string_view written = "\\'\"nrt";
      constexpr std::string_view meant = "\\'\"\n\r\t";
      const std::size_t escape = ++at_ < text_.size() ? written.find(text_[at_]) : written.npos;
      if (escape == written.npos) fail_here(R"(the escapes are \\ \' \" \n \r and \t)");
      value += meant[escape];
    }
    if (at_ == text_.size()) throw SignatureError(start, "this string never ends");
    ++at_;
    return value;
  }

  std::vector<std::int64_t> integers(std::string_view closing) {
    std::vector<std::int64_t> values;
    while (!accept(closing)) {
      values.push_back(integer());
      if (!accept(",") && !looking_at(closing)) fail_here(concat("expected '", closing, "'"));
    }
    return values;
  }

  std::int64_t integer() {
    const int start = column();
    const Literal value = number();
    if (!std::holds_alternative<std::int64_t>(value)) {
      throw SignatureError(start, "expected an integer");
    }
    return std::get<std::int64_t>(value);
  }

  Literal number() {
    const int start = column();
    std::string digits = accept("-") ? "-" : "";
    for (peek(); at_ < text_.size(); ++at_) {
      const char c = text_[at_];
      const bool exponent_sign = (c == '-' || c == '+') && digits.ends_with('e');
      if (!is_word(c) && c != '.' && !exponent_sign) break;
      if (c != '_') digits += c == 'E' ? 'e' : c;
    }
    const char* end = digits.data() + digits.size();
    std::int64_t whole = 0;
    if (const auto parsed = std::from_chars(digits.data(), end, whole); parsed.ptr == end) {
      if (parsed.ec == std::errc{}) return whole;
      if (!digits.empty()) throw SignatureError(start, "this integer overflows 64 bits");
    }
    double real = 0;
    const auto parsed = std::from_chars(digits.data(), end, real);
    if (parsed.ec == std::errc{} && parsed.ptr == end) return real;
    throw SignatureError(start, "expected a number, a quoted string, True, False, None or a tuple");
  }

  Name name() {
    const int start = column();
    if (!is_word(peek()) || is_digit(peek())) fail_here("expected a name");
    return {word(), start};
  }

  std::string word() {
    const std::size_t start = at_;
    while (at_ < text_.size() && is_word(text_[at_])) ++at_;
    return std::string(text_.substr(start, at_ - start));
  }

  /// The next character that is not white space, or NUL at the end.
  char peek() {
    at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size());
    return at_ < text_.size() ? text_[at_] : '\0';
  }

  int column() {
    peek();
    return static_cast<int>(at_);
  }

  bool looking_at(std::string_view token) { return text_.substr(column()).starts_with(token); }

  bool accept(std::string_view token) {
    if (!looking_at(token)) return false;
    at_ += token.size();
    return true;
  }

  bool accept_word(std::string_view token) {
    const int start = column();
    if (word() == token) return true;
    at_ = start;
    return false;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail_here(concat("expected '", token, "'"));
  }

  [[nodiscard]] std::string text_since(int start) const {
    const std::string_view text = text_.substr(start, at_ - start);
    return std::string(text.substr(0, text.find_last_not_of(" \t\r\n") + 1));
  }

  [[noreturn]] void fail_here(const std::string& message) {
    throw SignatureError(column(), message);
  }

  [[noreturn]] static void fail_nesting(int start) {
    throw SignatureError(start,
                         concat("an expression nests at most ", max_expression_depth, " deep"));
  }

  std::string_view text_;
  std::size_t at_ = 0;
};

}  // namespace

std::vector<Entry> parse_signature(std::string_view text) { return Parser(text).signature(); }

bool is_python_name(std::string_view text) {
  return !text.empty() && !is_digit(text[0]) && std::ranges::all_of(text, is_word) &&
         std::ranges::find(python_keywords, text) == python_keywords.end();
}

}  // namespace dlspan
