// Carries out a planned copy on the host.
#pragma once

#include "core/copy/plan.hpp"

namespace dlspan {

/// The two sides of `plan` share no byte.
void run(const CopyPlan& plan);

}  // namespace dlspan
