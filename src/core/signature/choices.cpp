#include "core/signature/choices.hpp"

#include <algorithm>
#include <atomic>
#include <dlspan/error.hpp>
#include <iterator>
#include <numeric>
#include <optional>

namespace dlspan {
namespace {

bool is_capital(char letter) { return letter >= 'A' && letter <= 'Z'; }

/// What "edge-wrap", "kEdgeWrap" and "EDGE_WRAP" share.
std::string loosely(std::string_view name) {
  if (name.size() > 2 && name[0] == 'k' && is_capital(name[1])) name.remove_prefix(1);
  std::string letters;
  for (const char each : name) {
    if (std::string_view("_-./ ").find(each) == std::string_view::npos)
      letters += is_capital(each) ? char(each | 32) : each;
  }
  return letters;
}

std::vector<std::string_view> names_in(const DlsEnum& type) {
  std::vector<std::string_view> names;
  for (const char* next = type.names; names.size() < type.count; next += names.back().size() + 1) {
    names.emplace_back(next);
  }
  return names;
}

/// Whether `name` is `wanted`, loosely, once it has lost any words that start `sharers` of the
/// names, such as "MODE_" or "Mode".
bool is_alike(std::string_view name, std::string_view wanted,
              std::span<const std::string_view> names, std::int64_t sharers) {
  for (std::size_t length = 1; length < name.size(); ++length) {
    const auto starts_alike = [&](std::string_view other) {
      return other.size() > length && other.starts_with(name.substr(0, length)) &&
             (other[length - 1] == '_' ||
              (is_capital(other[length]) && !is_capital(other[length - 1])));
    };
    if (starts_alike(name) && loosely(name.substr(length)) == wanted &&
        std::ranges::count_if(names, starts_alike) >= std::max<std::int64_t>(sharers, 2)) {
      return true;
    }
  }
  return loosely(name) == wanted;
}

/// The enumerator of exactly that name, or else the only one that differs in case, separators and
/// a prefix. All have that prefix, or else all but one, such as a count at the end.
std::optional<std::int64_t> value_named(const DlsEnum& type, std::string_view choice) {
  const std::vector<std::string_view> names = names_in(type);
  if (const auto same = std::ranges::find(names, choice); same != names.end())
    return type.values[same - names.begin()];
  const std::string wanted = loosely(choice);
  std::vector<std::int64_t> alike;
  for (int others = 0; others < 2 && alike.empty(); ++others) {
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (is_alike(names[i], wanted, names, std::ssize(names) - others))
        alike.push_back(type.values[i]);
    }
  }
  return alike.size() == 1 ? std::optional(alike.front()) : std::nullopt;
}

/// Whether no enumerator can be named like the choice, as for "+". The byte E2 starts Unicode's
/// arrows and mathematical signs.
bool is_symbol(std::string_view choice) {
  const std::string letters = loosely(choice);
  return letters.empty() ||
         letters.find_first_of("!\"#$%&'()*+,:;<=>?@[\\]^`{|}~\xE2") != std::string::npos;
}

/// What each choice stands for, if anything. Only a symbol goes by its place, and only if the names
/// are at theirs. A name that is not found may be an alias, which no search finds.
std::vector<std::optional<std::int64_t>> bind(const DlsEnum& type,
                                              std::span<const std::string> choices) {
  std::vector<std::optional<std::int64_t>> values;
  bool has_places = true;
  for (std::int64_t place = 0; place < std::ssize(choices); ++place) {
    values.push_back(value_named(type, choices[place]));
    has_places &= values.back().value_or(place) == place;
  }
  for (std::int64_t place = 0; has_places && place < std::ssize(choices); ++place) {
    if (is_symbol(choices[place]) && std::count(type.values, type.values + type.count, place) != 0)
      values[place] = place;
  }
  return values;
}

std::vector<std::int64_t> values_for(const Entry& entry, const DlsEnum& type) {
  std::vector<std::string> texts;
  texts.reserve(entry.choices.size());
  for (const Name& choice : entry.choices) texts.push_back(choice.text);
  std::vector<std::int64_t> values;
  for (const std::optional<std::int64_t> value : bind(type, texts)) {
    const Name& choice = entry.choices[values.size()];
    if (!value) {
      fail_at(choice, "no enumerator was found for '", choice.text, "' in the enum of ",
              entry.name.text, "; list the enumerators in DLSPAN_ENUM, and if this one has ",
              "another name, write it there as name = \"", choice.text, "\"");
    }
    values.push_back(*value);
  }
  return values;
}

/// For a function that has no DlsEnum.
std::vector<std::int64_t> places_for(const Entry& entry, const DlsType& type) {
  if (type.rank != DLS_ANY_RANK && std::ssize(entry.choices) > type.rank) {
    fail_at(entry.choices[type.rank], "this choice stands for the value ", int{type.rank},
            ", which the enum of ", entry.name.text, " lacks");
  }
  std::vector<std::int64_t> places(entry.choices.size());
  std::iota(places.begin(), places.end(), 0);
  return places;
}

/// What a list of choices stands for in a caller's enum.
struct EnumBinding {
  const DlsEnum* type;
  std::vector<std::string> choices;
  std::vector<std::optional<std::int64_t>> values;  ///< By place.
  const EnumBinding* next;
};

/// Matching names takes several times as long as a call, so each answer is kept for good.
const EnumBinding& binding_of(const DlsEnum& type, const std::vector<std::string>& choices) {
  static constinit std::atomic<const EnumBinding*> newest = nullptr;
  for (const EnumBinding* each = newest; each != nullptr; each = each->next) {
    if (each->type == &type && each->choices == choices) return *each;
  }
  auto* kept = new EnumBinding{&type, choices, bind(type, choices), newest};
  while (!newest.compare_exchange_weak(kept->next, kept)) {
  }
  return *kept;
}

DlsValue value_at(const Param& parameter, std::int64_t place) {
  if (parameter.kind == DLS_KIND_CHOICE)
    return {.integer = parameter.choice_values[place], .size = 0};
  return {.text = parameter.choices[place].c_str(), .size = std::ssize(parameter.choices[place])};
}

}  // namespace

std::vector<std::int64_t> plan_choices(const Entry& entry, const Kernel& kernel, int parameter) {
  const auto values_in = [&](const Plan& plan) {
    const DlsEnum* const type = enum_at(*plan.function, parameter);
    return type != nullptr ? values_for(entry, *type) : places_for(entry, plan.type(parameter));
  };
  std::vector<std::int64_t> values = values_in(kernel.plans.front());
  for (const Plan& plan : kernel.plans) {
    if (values_in(plan) != values)
      fail_at(entry.name, "the overloads' enums disagree on the values of ", entry.name.text);
  }
  return values;
}

void check_choices(const Entry& entry, const DlsType& type) {
  const std::vector<Name>& choices = entry.choices;
  const std::string& name = entry.name.text;
  const bool is_enum = type.kind == DLS_KIND_CHOICE;
  if (is_enum && choices.empty()) {
    fail_at(entry.name, name, " is an enum, so name its enumerators: ", name, " in ('a', 'b')");
  }
  if (choices.empty()) return;
  if (!is_enum && type.kind != DLS_KIND_STRING) {
    fail_at(choices[0], "only an enum or a string has choices, but the function takes ", name,
            " as ", to_string(type));
  }
  for (auto each = choices.begin(); each != choices.end(); ++each) {
    if (std::ranges::find(choices.begin(), each, each->text, &Name::text) != each) {
      fail_at(*each, "'", each->text, "' is a choice twice");
    }
  }
}

std::string spell_choices(const Param& parameter) {
  std::string text;
  for (const std::string& each : parameter.choices) {
    const bool is_last = &each == &parameter.choices.back();
    text += concat(text.empty() ? "" : is_last ? " or " : ", ", "'", each, "'");
  }
  return text;
}

DlsValue value_of_choice(const Param& parameter, std::string_view text) {
  const auto found = std::ranges::find(parameter.choices, text);
  if (found == parameter.choices.end()) [[unlikely]] {
    fail(DLS_VALUE_ERROR, "expected ", spell_choices(parameter), ", got '", text, "'");
  }
  return value_at(parameter, found - parameter.choices.begin());
}

DlsValue value_of_choice(const Param& parameter, std::int64_t value, const DlsEnum& type) {
  const auto& values = binding_of(type, parameter.choices).values;
  const auto found = std::ranges::find(values, std::optional(value));
  if (found == values.end()) {
    fail(DLS_VALUE_ERROR, "expected ", spell_choices(parameter), ", got an enum's value ", value,
         ", whose name is none of those; pass the string, or see DLSPAN_ENUM");
  }
  return value_at(parameter, found - values.begin());
}

}  // namespace dlspan
