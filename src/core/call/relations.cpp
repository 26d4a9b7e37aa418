// What ties a call's arguments together: equations, lists of one length, dtypes, and the outputs.
#include <algorithm>

#include "core/call/check.hpp"
#include "core/call/refusals.hpp"
#include "core/tensor/limits.hpp"
#include "core/tensor/order.hpp"

namespace dlspan {

void Checker::bind_relations() {
  explains_ = true;
  for (const int i : kernel.tensor_lists) {
    if (is_given(i)) bind_extent(kernel.parameters[i].slot, values[i].size, i);
  }
  if (!kernel.derived_defaults.empty()) derive_defaults();
  if (!kernel.broadcasters.empty()) {
    broadcast(kernel.broadcasters, kernel.equations);
  } else if (!kernel.equations.empty()) {
    solve(kernel.equations);
  }
  for (const int i : kernel.dtype_followers) {
    if (!kernel.parameters[i].is_list()) check_dtype_source(i);
  }
  if (!kernel.has_conditions_or_lists) return;
  if (kernel.list_groups.empty()) return check_conditions();
  if (!kernel.conditions.empty() || !kernel.list_conditions.empty()) take_names_from_lists();
  check_conditions();
  for (const ListGroup& list_group : kernel.list_groups) bind_list_group(list_group);
  check_all_overlaps();
}

void Checker::bind_list_group(const ListGroup& list_group) {
  const std::int64_t length = slots_[list_group.length_slot];
  for (const int i : list_group.parameters) {
    if (values[i].size != to_allocate) continue;
    if (length < 0 || length > max_list_length) {
      refuse(DLS_VALUE_ERROR, concat("the output ", label(i), " cannot hold ", length, " tensors"));
    }
    DlsValue* items = arena.take<DlsValue>(length);
    std::fill_n(items, length, DlsValue{.tensor = nullptr, .size = to_allocate});
    values[i] = {.items = items, .size = length};
  }
  // The length may be a scalar's, with every list absent.
  if (std::ranges::none_of(list_group.parameters, [&](int i) { return is_given(i); })) return;
  for (index_ = 0; index_ < length; ++index_) {
    forget(kernel.first_local_slot, kernel.first_local_group);
    for (const int i : list_group.parameters) {
      if (is_given(i)) bind(plan.rules[i], operand_of(value_of(i)));
      if (kernel.parameters[i].dtype_source >= 0) check_dtype_source(i);
    }
    if (list_group.broadcasters.empty()) {
      solve(list_group.equations);
    } else {
      broadcast(list_group.broadcasters, list_group.equations);
    }
    if (!list_group.conditions.empty()) check_conditions(list_group);
    for (const int i : list_group.parameters) {
      if (DlsValue& value = value_of(i); value.size == to_allocate) {
        lay_out_output(plan.rules[i], value);
      }
    }
  }
  index_ = -1;
}

// One pass does it all, unless 0 / 0 leaves a name for a later equation to find. Returns
// whether it solved for anything.
bool Checker::solve(std::span<const Equation> equations) {
  bool stalled = false;
  bool advanced = false;
  for (const Equation& equation : equations) {
    if (value_of(equation.parameter).size == DLS_ABSENT) continue;
    for (const Step& step : equation.steps) {
      const std::int64_t a = slots_[step.left];
      const std::int64_t b = slots_[step.right];
      std::int64_t& known = slots_[step.result];
      const bool solves = step.role != Step::Role::evaluates;
      if (a == unbound || b == unbound || (solves && known != unbound)) continue;
      if (solves && step.op == Expression::Op::divide && a == 0 && b == 0) {
        stalled = true;
        continue;
      }
      const std::int64_t value = apply(step.op, a, b);
      if (value == unbound || (known != unbound && known != value) ||
          (value < 0 && step.role == Step::Role::solves_name)) [[unlikely]] {
        check_conditions_on_extents(equation.parameter);
        fail_step(equation, step);
      }
      known = value;
      advanced |= solves;
    }
  }
  if (stalled && advanced) solve(equations);
  return advanced;
}

DType Checker::dtype_from(int source) const {
  if (!is_given(source)) return {};
  const DlsValue& value = value_of(source);
  return kernel.parameters[source].kind == DLS_KIND_DTYPE ? value.dtype : value.tensor->dtype;
}

void Checker::check_dtype_source(int parameter) const {
  const int source = kernel.parameters[parameter].dtype_source;
  const DlsValue& value = value_of(parameter);
  if (value.size == DLS_ABSENT) return;
  const DType expected = dtype_from(source);
  const DType actual = value.size == 0 ? value.tensor->dtype : plan.type(parameter).dtype;
  if (expected == DType{} || actual == DType{} || actual == expected) return;
  refuse(DLS_TYPE_ERROR, label(parameter) + untied_dtype(actual, label(source), expected));
}

void Checker::lay_out_output(const TensorRule& rule, DlsValue& value) {
  const int parameter = rule.parameter;
  const Extents group = rule.group >= 0 ? extents_of(rule.group) : Extents();
  const int grouped = static_cast<int>(group.size());
  const int rank = rule.named + grouped;
  if (!rule.takes_rank(rank)) [[unlikely]] {
    fail_output(parameter, DLS_VALUE_ERROR, concat("its span cannot have rank ", rank));
  }
  void* room = arena.take<std::int64_t>(sizeof(NewOutput) / 8 + 2 * std::size_t(rank));
  NewOutput& output = *static_cast<NewOutput*>(room);
  output.rank = rank;
  output.shape = reinterpret_cast<std::int64_t*>(&output + 1);
  output.strides = output.shape + rank;
  output.rule = &rule;
  output.dtype = rule.type->dtype;
  if (!rule.is_typed()) {
    const int source = kernel.parameters[parameter].dtype_source;
    output.dtype = dtype_from(source);
    if (output.dtype == DType{}) {
      fail_output(parameter, DLS_TYPE_ERROR,
                  concat("it takes its dtype from ", label(source), ", which is None"));
    }
  }
  output.is_new = true;
  output.data = nullptr;
  output.device = rule.on_device ? Device{DLS_CUDA, device_.id} : cpu;
  output.byte_offset = 0;
  output.readonly = false;
  output.byte_range = {0, 0, true};
  for (int i = 0; i < grouped; ++i) output.shape[rule.leading + i] = group[i];
  for (int i = 0; i < rule.named; ++i) {
    const std::int64_t extent = slots_[rule.slots[i]];
    if (extent == unbound) [[unlikely]] {
      fail_output(parameter, DLS_VALUE_ERROR,
                  "these empty inputs do not determine " + kernel.slot_names[rule.slots[i]]);
    }
    output.shape[i < rule.leading ? i : i + grouped] = extent;
  }
  try {
    output.needed = rule.takes_row_major && rule.is_whole_bytes
                        ? lay_out_rows(output, *rule.type, {rule.item_bytes, rule.misalignment + 1})
                        : lay_out(output, *rule.type);
  } catch (const Error& error) {
    fail_output(parameter, error.status(), error.what());
  }
  if (rule.has_like) [[unlikely]] {
    const int source = kernel.parameters[parameter].like;
    if (is_given(source)) order_like(operand_of(value_of(source)), output, *rule.type);
  }
  output.next = std::exchange(new_outputs_, &output);
  value = {.tensor = &output, .size = 0};
}

}  // namespace dlspan
