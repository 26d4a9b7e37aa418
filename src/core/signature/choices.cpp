#include "core/signature/choices.hpp"

#include <algorithm>
#include <dlspan/error.hpp>
#include <iterator>

namespace dlspan {

void check_choices(const Entry& entry, const DlsType& type) {
  const std::vector<Name>& choices = entry.choices;
  const std::string& name = entry.name.text;
  const bool is_enum = type.kind == DLS_KIND_CHOICE;
  if (is_enum && choices.empty()) {
    fail_at(entry.name, name, " is an enum, so name its values in order: ", name, " in ('a', 'b')");
  }
  if (choices.empty()) return;
  if (!is_enum && type.kind != DLS_KIND_STRING) {
    fail_at(choices[0], "only an enum or a string has choices, but the function takes ", name,
            " as ", to_string(type));
  }
  if (is_enum && type.rank != DLS_ANY_RANK && std::ssize(choices) > type.rank) {
    fail_at(choices[type.rank], "this choice stands for the value ", int{type.rank},
            ", which the enum of ", name, " lacks; number its values from 0, or take a string");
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
  return value_of_choice(parameter, found - parameter.choices.begin());
}

DlsValue value_of_choice(const Param& parameter, std::int64_t index) {
  if (index < 0 || index >= std::ssize(parameter.choices)) [[unlikely]] {
    fail(DLS_VALUE_ERROR, "expected ", spell_choices(parameter), ", got an enum's value ", index);
  }
  if (parameter.kind == DLS_KIND_CHOICE) return {.integer = index, .size = 0};
  return {.text = parameter.choices[index].c_str(), .size = std::ssize(parameter.choices[index])};
}

}  // namespace dlspan
