#include "core/signature/enumerators.hpp"

#include <algorithm>
#include <iterator>
#include <string_view>

#include "core/signature/scanner.hpp"

namespace dlspan {
namespace {

/// What no name has. The byte E2 starts Unicode's arrows and mathematical signs.
constexpr std::string_view signs = "!\"#$%&'()*+,:;<=>?@[\\]^`{|}~\xE2";
constexpr std::string_view separators = "_-./ ";

bool is_capital(char letter) { return letter >= 'A' && letter <= 'Z'; }

/// In lower case, and with no separators. A leading "-" is a sign.
std::string folded(std::string_view name) {
  std::string letters(name.starts_with('-') ? "-" : "");
  for (const char each : name) {
    if (separators.find(each) == std::string_view::npos)
      letters += is_capital(each) ? char(each | 32) : each;
  }
  return letters;
}

/// What "edge-wrap", "kEdgeWrap" and "EDGE_WRAP" share.
std::string loosely(std::string_view name) {
  const bool has_k =
      name.size() > 1 && name[0] == 'k' && (is_capital(name[1]) || is_digit(name[1]));
  return folded(name.substr(has_k ? 1 : 0));
}

/// Whether no enumerator can be named like the choice.
bool is_symbol(std::string_view choice) {
  const std::string letters = folded(choice);
  return letters.empty() || letters[0] == '-' || letters.find_first_of(signs) != std::string::npos;
}

class Enumerators {
 public:
  explicit Enumerators(const DlsEnum& type) : values_(type.values, type.count) {
    for (const char* next = type.names; names_.size() < type.count;
         next += names_.back().size() + 1)
      names_.emplace_back(next);
  }

  [[nodiscard]] std::optional<std::int64_t> named(std::string_view choice) const {
    return only([&](std::string_view name) { return name == choice; });
  }

  /// The one that differs in case, separators and a prefix. All have that prefix, or else all but
  /// one, such as a count at the end.
  [[nodiscard]] std::optional<std::int64_t> named_like(std::string_view choice) const {
    const std::string wanted = loosely(choice);
    if (wanted.empty() || wanted == "-") return {};
    for (const std::int64_t sharers : {std::ssize(names_), std::ssize(names_) - 1}) {
      const auto fits = [&](std::string_view name) { return is_alike(name, wanted, sharers); };
      if (std::ranges::any_of(names_, fits)) return only(fits);
    }
    return only([&](std::string_view name) { return folded(name) == wanted; });
  }

  /// Whether there is that value, and no word in the choice, as in "linear (slow)", names another.
  [[nodiscard]] bool agrees(std::string_view choice, std::int64_t value) const {
    while (!choice.empty()) {
      const std::size_t end = std::min(choice.find_first_of(signs), choice.size());
      const std::string_view word = choice.substr(0, end);
      if (named_like(word.substr(word.starts_with('-') ? 1 : 0)).value_or(value) != value)
        return false;
      choice.remove_prefix(std::min(end + 1, choice.size()));
    }
    return std::ranges::count(values_, value) != 0;
  }

 private:
  /// Nothing unless the names that fit have one value.
  template <class Fits>
  [[nodiscard]] std::optional<std::int64_t> only(Fits fits) const {
    std::optional<std::int64_t> found;
    for (std::size_t i = 0; i < names_.size(); ++i) {
      if (!fits(names_[i])) continue;
      if (found.value_or(values_[i]) != values_[i]) return {};
      found = values_[i];
    }
    return found;
  }

  /// Whether `name` is `wanted`, loosely, once it has lost any words that start `sharers` of the
  /// names, such as "MODE_" or "Mode".
  [[nodiscard]] bool is_alike(std::string_view name, std::string_view wanted,
                              std::int64_t sharers) const {
    for (std::size_t length = 1; length < name.size(); ++length) {
      const auto starts_alike = [&](std::string_view other) {
        return other.size() > length && other.starts_with(name.substr(0, length)) &&
               (other[length - 1] == '_' ||
                (is_capital(other[length]) && !is_capital(other[length - 1])));
      };
      if (starts_alike(name) && loosely(name.substr(length)) == wanted &&
          std::ranges::count_if(names_, starts_alike) >= std::max<std::int64_t>(sharers, 2)) {
        return true;
      }
    }
    return loosely(name) == wanted;
  }

  std::vector<std::string_view> names_;
  std::span<const std::int64_t> values_;
};

}  // namespace

ChoiceValues bind_choices(const DlsEnum& type, std::span<const std::string> choices,
                          bool allows_places) {
  const Enumerators enumerators(type);
  ChoiceValues values;
  bool has_places = allows_places && type.is_listed == 0;
  for (std::int64_t place = 0; place < std::ssize(choices); ++place) {
    const std::string& choice = choices[place];
    std::optional<std::int64_t> value = enumerators.named(choice);
    // Choices such as "1.0" and "10" must not come to mean the same.
    if (!value && std::ranges::count(choices, loosely(choice), loosely) == 1)
      value = enumerators.named_like(choice);
    has_places &= value ? *value == place : enumerators.agrees(choice, place);
    values.push_back(value);
  }
  for (std::int64_t place = 0; has_places && place < std::ssize(choices); ++place) {
    if (is_symbol(choices[place])) values[place] = place;
  }
  return values;
}

}  // namespace dlspan
