// A parameter that takes one of a few strings: `mode in ('reflect', 'wrap')`.
#pragma once

#include <dlspan/abi.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/signature/kernel.hpp"

namespace dlspan {

/// Throws a SignatureError unless the entry has choices as `type` needs and allows.
void check_choices(const Entry& entry, const DlsType& type);

/// What a parameter gets for each choice: the value of the enumerator of its name, or a symbol's
/// place. Throws a SignatureError if neither rule fits, or if the overloads differ.
std::vector<std::int64_t> plan_choices(const Entry& entry, const Kernel& kernel, int parameter);

/// "'a', 'b' or 'c'"
std::string spell_choices(const Param& parameter);

/// The function's argument for a choice, by its text or by a caller's enum. Throws a ValueError if
/// there is no such choice.
DlsValue value_of_choice(const Param& parameter, std::string_view text);
DlsValue value_of_choice(const Param& parameter, std::int64_t value, const DlsEnum& type);

}  // namespace dlspan
