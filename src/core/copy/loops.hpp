// Carries out a planned copy on the host.
#pragma once

#include "core/copy/blocks.hpp"
#include "core/copy/plan.hpp"

namespace dlspan {

/// The two sides of `plan` share no byte, and this processor runs `set`.
void run(const CopyPlan& plan, InstructionSet set = best_instruction_set());

}  // namespace dlspan
