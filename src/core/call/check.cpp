#include "core/call/check.hpp"

#include <algorithm>
#include <dlspan/error.hpp>
#include <iterator>

#include "core/tensor/limits.hpp"
#include "core/tensor/overlap_sweep.hpp"
#include "core/tensor/validate.hpp"

namespace dlspan {
namespace {

/// Finds the footprint in one pass, if the tensor has elements and exactly row-major strides.
bool measure_row_major(Operand& tensor) {
  std::int64_t size = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    if (tensor.strides[axis] != size || __builtin_mul_overflow(size, tensor.shape[axis], &size)) {
      return false;
    }
  }
  if (size == 0 || size >> 40 != 0) return false;
  tensor.footprint = {tensor.address(), tensor.address() + size * itemsize(tensor.dtype), true};
  return true;
}

}  // namespace

DlsValue& Binding::value_of(int parameter) const {
  DlsValue& value = arguments_[parameter];
  if (!kernel_.parameters[parameter].is_list() || index_ < 0 || value.size <= index_) return value;
  return const_cast<DlsValue&>(value.items[index_]);
}

bool Binding::is_given(int parameter) const { return value_of(parameter).size >= 0; }

Binding::Binding(const Kernel& kernel, const Overload& overload, DlsValue* arguments, Arena& arena)
    : kernel_(kernel),
      overload_(overload),
      arguments_(arguments),
      arena_(arena),
      slots_(arena.take<std::int64_t>(kernel.initial_slots.size())) {
  std::ranges::copy(kernel.initial_slots, slots_);
  if (kernel.has_relations) bind_scalars();
  for (const int i : kernel.tensors) {
    if (arguments[i].size == 0) bind_tensor(overload.rules[i], operand_of(arguments[i]));
  }
  if (kernel.has_relations) bind_relations();
  if (kernel.tensor_lists.empty()) check_overlaps();
  if (overload.has_results) plan_outputs(kernel.written_tensors);
}

inline void Binding::bind_extent(int slot, std::int64_t extent, int parameter) {
  if (slots_[slot] == unbound) slots_[slot] = extent;
  if (slots_[slot] != extent) fail_extent(parameter, slot);
}

void Binding::bind_tensor(const TensorRule& rule, Operand& tensor) {
  if ((rule.dtype != DType{} && tensor.dtype != rule.dtype) || !rule.takes(tensor.device) ||
      tensor.rank < rule.min_rank || tensor.rank > rule.max_rank ||
      (rule.written && tensor.readonly)) [[unlikely]] {
    fail_tensor(rule, tensor);
  }
  if (!rule.takes_row_major || (tensor.address() & rule.misalignment) != 0 ||
      !measure_row_major(tensor)) {
    tensor.footprint = footprint_of(tensor);
    check_layout(rule.parameter, tensor);
  }
  if (rule.takes(cpu)) {
    reads_managed_memory_ |= tensor.device.type == DLS_CUDA_MANAGED;
  } else {
    bind_device(tensor.device, rule.parameter);
  }
  const ShapeRule& shape = *rule.shape;
  const int named = static_cast<int>(shape.slots.size());
  const int grouped = tensor.rank - named;
  for (int i = 0; i < named; ++i) {
    bind_extent(shape.slots[i], tensor.shape[i < shape.leading ? i : i + grouped], rule.parameter);
  }
  if (shape.group >= 0) {
    bind_group(shape.group, tensor.extents().subspan(shape.leading, grouped), rule.parameter);
  }
  if (rule.written && !tensor.footprint.nested) check_self_overlap(rule.parameter);
}

// A stride that addresses nothing may be anything, so this gives it the value that the layout
// promises. A kernel can then hand stride(0) to BLAS, say.
[[gnu::noinline]] void Binding::check_layout(int parameter, Operand& tensor) const {
  const DlsType& type = overload_.type(parameter);
  const bool empty = tensor.footprint.empty();
  int unit_axis = tensor.rank - 1;
  if (type.layout == DLS_LAYOUT_CONTIGUOUS) {
    if (!is_row_major(tensor)) fail_layout(parameter, "contiguous (row-major)");
    fill_row_major_strides(tensor.extents(), tensor.strides);
  } else if (type.layout == DLS_LAYOUT_COLUMN_MAJOR) {
    if (!is_column_major(tensor)) fail_layout(parameter, "column-major");
    lay_out(tensor, plain_layout(DLS_LAYOUT_COLUMN_MAJOR));
    unit_axis = 0;
  } else if (type.layout == DLS_LAYOUT_UNIT_STRIDE && tensor.rank > 0) {
    if (!empty && tensor.shape[unit_axis] > 1 && tensor.strides[unit_axis] != 1) {
      fail_layout(parameter, "contiguous along its last axis");
    }
    tensor.strides[unit_axis] = 1;
  }
  if (empty) return;
  const std::uint64_t alignment =
      std::max<std::uint64_t>(element_alignment(type, tensor.dtype), type.row_alignment);
  if ((tensor.address() & (alignment - 1)) != 0) fail_alignment(parameter, alignment, "its data");
  for (int axis = 0; type.row_alignment != 0 && axis < tensor.rank; ++axis) {
    const std::int64_t bytes = byte_stride(tensor, axis);
    if (axis != unit_axis && tensor.shape[axis] > 1 && bytes % type.row_alignment != 0) {
      fail_alignment(parameter, type.row_alignment, "every row");
    }
  }
}

inline void Binding::bind_group(int group, Extents extents, int parameter) {
  Group& known = groups_[group];
  if (known.rank < 0) {
    known = {extents.data(), static_cast<int>(extents.size())};
    return;
  }
  bool equal = known.rank == std::ssize(extents);
  for (int axis = 0; equal && axis < known.rank; ++axis) {
    equal = known.extents[axis] == extents[axis];
  }
  if (!equal) fail_group(parameter, group);
}

void Binding::bind_device(Device device, int parameter) {
  if (device_ == cpu) device_ = {DLS_CUDA, device.id};
  if (device_.id != device.id) fail_device(parameter);
}

void Binding::bind_scalars() {
  groups_ = arena_.take<Group>(kernel_.group_names.size());
  std::fill_n(groups_, kernel_.group_names.size(), Group{nullptr, -1});
  for (const int i : kernel_.sizing_scalars) {
    const Param& parameter = kernel_.parameters[i];
    const DlsValue& value = arguments_[i];
    if (value.size == DLS_ABSENT) continue;
    const bool is_list = parameter.kind == DLS_KIND_INTEGER_LIST;
    if (!is_list && (value.integer == unbound || !fits(overload_.type(i).dtype, value.integer))) {
      refuse(DLS_VALUE_ERROR, concat(parameter.name, " overflows an extent"));
    }
    if (parameter.slot >= 0) bind_extent(parameter.slot, is_list ? value.size : value.integer, i);
    if (parameter.group >= 0) bind_group(parameter.group, Extents(value.integers, value.size), i);
  }
}

void Binding::bind_relations() {
  for (const int i : kernel_.tensor_lists) {
    if (is_given(i)) bind_extent(kernel_.parameters[i].slot, arguments_[i].size, i);
  }
  if (!kernel_.equations.empty()) solve_equations(kernel_.equations);
  for (const int i : kernel_.dtype_followers) {
    if (!kernel_.parameters[i].is_list()) check_dtype_source(i);
  }
  if (kernel_.families.empty()) return;
  for (const Family& family : kernel_.families) bind_family(family);
  check_all_overlaps();
}

void Binding::bind_family(const Family& family) {
  const std::int64_t length = slots_[family.length_slot];
  for (const int i : family.parameters) {
    if (arguments_[i].size != to_allocate) continue;
    if (length < 0 || length > max_list_length) {
      refuse(DLS_VALUE_ERROR, concat("the output ", label(i), " cannot hold ", length, " tensors"));
    }
    DlsValue* items = arena_.take<DlsValue>(length);
    std::fill_n(items, length, DlsValue{.tensor = nullptr, .size = to_allocate});
    arguments_[i] = {.items = items, .size = length};
  }
  // The length may be a scalar's, with every list absent.
  if (std::ranges::none_of(family.parameters, [&](int i) { return is_given(i); })) return;
  for (index_ = 0; index_ < length; ++index_) {
    for (std::size_t slot = kernel_.first_local_slot; slot < kernel_.initial_slots.size(); ++slot) {
      slots_[slot] = kernel_.initial_slots[slot];
    }
    std::fill(groups_ + kernel_.first_local_group, groups_ + kernel_.group_names.size(),
              Group{nullptr, -1});
    for (const int i : family.parameters) {
      if (is_given(i)) bind_tensor(overload_.rules[i], operand_of(value_of(i)));
      if (kernel_.parameters[i].dtype_source >= 0) check_dtype_source(i);
    }
    solve_equations(family.equations);
    plan_outputs(family.parameters);
  }
  index_ = -1;
}

void Binding::solve_equations(std::span<const Equation> equations) {
  // One that waits for a name gets another turn whenever some other has been solved.
  for (std::size_t waiting = equations.size() + 1; waiting > 0;) {
    std::size_t still_waiting = 0;
    for (const Equation& equation : equations) still_waiting += solve_equation(equation) ? 0 : 1;
    waiting = still_waiting < waiting ? still_waiting : 0;
  }
}

bool Binding::solve_equation(const Equation& equation) {
  if (value_of(equation.parameter).size == DLS_ABSENT) return true;
  Solution solution = Solution::undetermined;
  try {
    solution = settle(equation.expression, slots_[equation.slot], slots_);
  } catch (const Error& error) {
    fail_arithmetic(equation, error);
  }
  if (solution == Solution::impossible) fail_equation(equation);
  return solution == Solution::found;
}

DType Binding::dtype_from(int source) const {
  if (!is_given(source)) return {};
  const DlsValue& value = value_of(source);
  return kernel_.parameters[source].kind == DLS_KIND_DTYPE ? value.dtype : value.tensor->dtype;
}

void Binding::check_dtype_source(int parameter) const {
  const int source = kernel_.parameters[parameter].dtype_source;
  const DlsValue& value = value_of(parameter);
  if (value.size == DLS_ABSENT) return;
  const DType expected = dtype_from(source);
  const DType actual = value.size == 0 ? value.tensor->dtype : overload_.rules[parameter].dtype;
  if (expected == DType{} || actual == DType{} || actual == expected) return;
  refuse(DLS_TYPE_ERROR, concat(label(parameter), " has dtype ", to_string(actual), ", but ",
                                label(source), " asks for ", to_string(expected)));
}

void Binding::plan_outputs(std::span<const int> parameters) {
  for (const int i : parameters) {
    if (DlsValue& value = value_of(i); value.size == to_allocate) plan_output(i, value);
  }
}

void Binding::plan_output(int parameter, DlsValue& value) {
  const Param& declared = kernel_.parameters[parameter];
  const ShapeRule& shape = declared.shape;
  const TensorRule& rule = overload_.rules[parameter];
  const Group group = shape.group >= 0 ? groups_[shape.group] : Group{nullptr, 0};
  const int named = static_cast<int>(shape.slots.size());
  const auto refuse_output = [&](int status, const std::string& problem) {
    refuse(status, concat("the output ", label(parameter), declared.pattern, ": ", problem));
  };
  if (named + group.rank < rule.min_rank || named + group.rank > rule.max_rank) {
    refuse_output(DLS_VALUE_ERROR, concat("its span cannot have rank ", named + group.rank));
  }

  NewOutput& output = *arena_.take<NewOutput>();
  output.type = &overload_.type(parameter);
  output.dtype = rule.dtype != DType{} ? rule.dtype : dtype_from(declared.dtype_source);
  if (output.dtype == DType{}) {
    refuse_output(DLS_TYPE_ERROR, concat("it takes its dtype from ", label(declared.dtype_source),
                                         ", which is None"));
  }
  output.byte_offset = 0;
  output.readonly = false;
  output.footprint = {0, 0, true};
  make_axes(output, named + group.rank, arena_);
  for (int i = 0; i < group.rank; ++i) output.shape[shape.leading + i] = group.extents[i];
  for (int i = 0; i < named; ++i) {
    const std::int64_t extent = slots_[shape.slots[i]];
    if (extent == unbound) [[unlikely]] {
      refuse_output(DLS_VALUE_ERROR, concat("these empty inputs do not determine ",
                                            kernel_.slot_names[shape.slots[i]]));
    }
    output.shape[i < shape.leading ? i : i + group.rank] = extent;
  }
  try {
    output.needed = lay_out(output, *output.type);
  } catch (const Error& error) {
    refuse_output(error.status(), error.what());
  }
  output.next = std::exchange(new_outputs_, &output);
  value = {.tensor = &output, .size = 0};
}

bool Binding::may_alias(int a, int b) const {
  return std::ranges::count(kernel_.parameters[a].aliases, b) > 0 ||
         std::ranges::count(kernel_.parameters[b].aliases, a) > 0;
}

void Binding::check_self_overlap(int parameter) const {
  const Operand& tensor = operand_of(value_of(parameter));
  if (is_dense(tensor) || !overlaps_itself(tensor)) return;
  refuse(DLS_VALUE_ERROR,
         concat(label(parameter), " is written, but overlaps itself: with shape ",
                to_string(tensor.extents()), " and strides ", to_string(tensor.steps()),
                ", several indices name one element; pass a copy"));
}

void Binding::check_overlap(int written, int other) const {
  const Operand& a = operand_of(arguments_[written]);
  const Operand& b = operand_of(arguments_[other]);
  const bool may_be_same = may_alias(written, other);
  if ((may_be_same && is_same_memory(a, b)) || !overlaps(a, b)) return;
  fail_overlap(label(written), label(other), may_be_same);
}

inline void Binding::check_overlaps() const {
  for (const int written : kernel_.written_tensors) {
    if (arguments_[written].size != 0) continue;
    const Footprint& footprint = operand_of(arguments_[written]).footprint;
    for (const int other : kernel_.tensors) {
      if (other != written && arguments_[other].size == 0 &&
          footprint.meets(operand_of(arguments_[other]).footprint)) [[unlikely]] {
        check_overlap(written, other);
      }
    }
  }
}

void Binding::check_all_overlaps() const {
  if (std::ranges::none_of(kernel_.parameters, &Param::written)) return;
  struct Place {
    int parameter;
    std::int64_t index;
  };
  std::size_t capacity = kernel_.tensors.size();
  for (const int i : kernel_.tensor_lists) {
    capacity += std::max<std::int64_t>(arguments_[i].size, 0);
  }
  Access* accesses = arena_.take<Access>(capacity);
  Place* places = arena_.take<Place>(capacity);
  std::size_t count = 0;
  const auto add = [&](int parameter, std::int64_t index, const DlsValue& value) {
    if (value.size != 0) return;
    const Operand& tensor = operand_of(value);
    accesses[count] = {&tensor, tensor.footprint, kernel_.parameters[parameter].written};
    places[count++] = {parameter, index};
  };
  for (const int i : kernel_.tensors) add(i, -1, arguments_[i]);
  for (const int i : kernel_.tensor_lists) {
    for (std::int64_t j = 0; j < arguments_[i].size; ++j) add(i, j, arguments_[i].items[j]);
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
