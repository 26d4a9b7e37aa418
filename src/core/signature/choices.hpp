// A parameter that takes one of a few strings: `mode in ('reflect', 'wrap')`.
#pragma once

#include <dlspan/abi.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "core/signature/kernel.hpp"

namespace dlspan {

/// Throws a SignatureError unless the entry has choices as `type` needs and allows.
void check_choices(const Entry& entry, const DlsType& type);

/// "'a', 'b' or 'c'"
std::string spell_choices(const Param& parameter);

/// The function's argument for a choice, by its text or by its place. Throws a ValueError if there
/// is no such choice.
DlsValue value_of_choice(const Param& parameter, std::string_view text);
DlsValue value_of_choice(const Param& parameter, std::int64_t index);

}  // namespace dlspan
