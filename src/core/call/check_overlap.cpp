// A written tensor shares no byte with another argument, or with itself.
#include <algorithm>

#include "core/call/check.hpp"
#include "core/tensor/overlap_sweep.hpp"

namespace dlspan {

bool Checker::may_alias(int a, int b) const {
  return std::ranges::count(kernel.parameters[a].aliases, b) > 0 ||
         std::ranges::count(kernel.parameters[b].aliases, a) > 0;
}

void Checker::check_pair(const Operand& a, const Operand& b) const {
  if (a.rule->is_whole_bytes && b.rule->is_whole_bytes &&
      split_rows(a, a.byte_range, a.rule->item_bytes, b, b.byte_range, b.rule->item_bytes)) {
    return;
  }
  search_pair(a, b);
}

void Checker::search_pair(const Operand& a, const Operand& b) const {
  const int written = a.rule->parameter;
  const int other = b.rule->parameter;
  if (a.data == b.data && may_alias(written, other) && is_same_memory(a, b)) return;
  if (!overlaps(a, a.byte_range, b, b.byte_range)) return;
  fail_overlap(label(written), label(other), may_alias(written, other));
}

void Checker::check_all_overlaps() const {
  if (std::ranges::none_of(kernel.parameters, &Param::written)) return;
  struct Place {
    int parameter;
    std::int64_t index;
  };
  std::size_t capacity = plan.singles().size();
  for (const int i : kernel.tensor_lists) {
    capacity += std::max<std::int64_t>(values[i].size, 0);
  }
  Access* accesses = arena.take<Access>(capacity);
  Place* places = arena.take<Place>(capacity);
  std::size_t count = 0;
  const auto add = [&](int parameter, std::int64_t index, const DlsValue& value) {
    if (value.size != 0) return;
    const Operand& tensor = operand_of(value);
    accesses[count] = {&tensor, tensor.byte_range, kernel.parameters[parameter].written};
    places[count++] = {parameter, index};
  };
  for (const TensorRule& rule : plan.singles()) add(rule.parameter, -1, values[rule.parameter]);
  for (const int i : kernel.tensor_lists) {
    for (std::int64_t j = 0; j < values[i].size; ++j) add(i, j, values[i].items[j]);
  }
  const auto may_be_same = [&](std::size_t a, std::size_t b) {
    return places[a].index == places[b].index &&
           may_alias(places[a].parameter, places[b].parameter);
  };
  const auto found = find_overlap({accesses, count}, [&](std::size_t a, std::size_t b) {
    return may_be_same(a, b) && is_same_memory(*accesses[a].tensor, *accesses[b].tensor);
  });
  if (!found) return;
  auto [a, b] = *found;
  if (!accesses[a].written) std::swap(a, b);
  fail_overlap(label(places[a].parameter, places[a].index),
               label(places[b].parameter, places[b].index), may_be_same(a, b));
}

}  // namespace dlspan
