#include "core/copy/loops.hpp"

#include <cstring>

namespace dlspan {
namespace {

void walk(const CopyPlan& plan, int rank, std::byte* to, const std::byte* from) {
  if (rank == 0) {
    std::memcpy(to, from, plan.item_bytes);
    return;
  }
  const CopyAxis axis = plan.axes[rank - 1];
  for (std::int64_t i = 0; i < axis.extent; ++i) {
    walk(plan, rank - 1, to + i * axis.to, from + i * axis.from);
  }
}

}  // namespace

void run(const CopyPlan& plan) { walk(plan, plan.rank, plan.to, plan.from); }

}  // namespace dlspan
