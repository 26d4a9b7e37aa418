#include "core/signature/choices.hpp"

#include <algorithm>
#include <atomic>
#include <dlspan/error.hpp>
#include <iterator>
#include <numeric>
#include <optional>

#include "core/signature/enumerators.hpp"

namespace dlspan {
namespace {

std::vector<std::int64_t> places(std::size_t count) {
  std::vector<std::int64_t> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

std::vector<std::int64_t> values_for(const Entry& entry, const DlsEnum& type) {
  std::vector<std::string> texts;
  texts.reserve(entry.choices.size());
  for (const Name& choice : entry.choices) texts.push_back(choice.text);
  std::vector<std::int64_t> values;
  for (const std::optional<std::int64_t> value : bind_choices(type, texts, true)) {
    const Name& choice = entry.choices[values.size()];
    if (!value) {
      fail_at(choice, "no enumerator was found for '", choice.text, "' in the enum of ",
              entry.name.text,
              ", or several were; list the enumerators in DLSPAN_ENUM, and if this one has ",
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
  return places(entry.choices.size());
}

/// What a list of choices stands for in a caller's enum.
struct EnumBinding {
  const DlsEnum* type;
  std::vector<std::string> choices;
  std::vector<std::int64_t> kernels_values;
  ChoiceValues values;
  const EnumBinding* next;
};

/// Matching names takes several times as long as a call, so each answer is kept for good.
const EnumBinding& binding_of(const DlsEnum& type, const Param& parameter) {
  static constinit std::atomic<const EnumBinding*> newest = nullptr;
  const std::vector<std::string>& choices = parameter.choices;
  const std::vector<std::int64_t>& own = parameter.choice_values;
  for (const EnumBinding* each = newest; each != nullptr; each = each->next) {
    if (each->type == &type && each->choices == choices && each->kernels_values == own)
      return *each;
  }
  // The caller's enum may be the kernel's without its DLSPAN_ENUM.
  const ChoiceValues values = bind_choices(type, choices, own == places(own.size()));
  auto* kept = new EnumBinding{&type, choices, own, values, newest};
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
  const auto& values = binding_of(type, parameter).values;
  const auto found = std::ranges::find(values, std::optional(value));
  if (found == values.end()) {
    fail(DLS_VALUE_ERROR, "expected ", spell_choices(parameter), ", got an enum's value ", value,
         ", which stands for none of those; pass the string, or list the enum in DLSPAN_ENUM");
  }
  return value_at(parameter, found - values.begin());
}

}  // namespace dlspan
