// Which enumerator each choice of a signature stands for.
#pragma once

#include <dlspan/abi.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace dlspan {

/// By the choices' order. One is empty where no rule is sure.
using ChoiceValues = std::vector<std::optional<std::int64_t>>;

/// A choice gets the enumerator of its name. A name that is not found gets none, since it may be an
/// alias, which no search finds. If `allows_places`, a symbol such as "+" may get its place.
ChoiceValues bind_choices(const DlsEnum& type, std::span<const std::string> choices,
                          bool allows_places);

}  // namespace dlspan
