// The checks of one call, the same whoever the caller is.
#pragma once

#include <dlspan/abi.h>

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "core/call/broadcast.hpp"
#include "core/call/operand.hpp"
#include "core/tensor/arena.hpp"
#include "core/tensor/raw_tensor.hpp"

namespace dlspan {

/// Checks arguments against a plan and works out the outputs' shapes. It runs no foreign code.
///
/// `check` does it all, for arguments that are gathered. A caller may instead `bind` each tensor as
/// it reads it, then the scalars, and `finish`. Binding only says yes or no, since a message may
/// need arguments that are not read yet: after a no, gather the rest and `check_afresh`.
class Checker : public Call {
 public:
  [[gnu::always_inline]] explicit Checker(const Call& call) : Call(call) {
    if (kernel.has_many_slots) {
      make_room();
    } else {
      std::memcpy(few_slots_, kernel.initial_slots.data(), sizeof few_slots_);
    }
  }
  Checker(const Checker&) = delete;
  Checker& operator=(const Checker&) = delete;

  /// Throws a TypeError or a ValueError that names the kernel and the argument. Afterwards no value
  /// is `to_allocate`.
  void check();

  /// The same, whatever has been bound so far.
  void check_afresh();

  /// Copies `seen` to `tensor`, with its axes at `shape` and `strides`, and checks it in one pass.
  bool bind(const TensorRule& rule, const RawTensor& seen, Operand& tensor, std::int64_t* shape,
            std::int64_t* strides);

  /// The same in fewer steps, but it also says no unless the tensor is row-major.
  bool bind_row_major(const TensorRule& rule, const RawTensor& seen, Operand& tensor,
                      std::int64_t* shape, std::int64_t* strides);

  /// For a tensor that is read already.
  bool bind(const TensorRule& rule, Operand& tensor);
  bool bind_scalars();

  /// The checks between arguments, and the outputs. It throws as `check` does.
  void finish();

  /// What a name that no list has to itself stands for, or `unbound`.
  [[nodiscard]] std::int64_t extent(int slot) const { return slots_[slot]; }

  /// `unbound` if it has no value in 64 bits. `supplied` is for a wrapped function's formula.
  [[nodiscard]] std::int64_t evaluate(const Expression& expression,
                                      const std::int64_t* supplied = nullptr) const;

  /// In no particular order.
  [[nodiscard]] NewOutput* new_outputs() const { return new_outputs_; }

  /// The device that the DeviceSpan arguments share, or the CPU if there is none.
  [[nodiscard]] Device device() const { return device_; }

  /// Whether a host span has managed memory, which queued work may still be using.
  [[nodiscard]] bool reads_managed_memory() const { return reads_managed_memory_; }

 private:
  [[gnu::always_inline]] static bool unify(std::int64_t& known, std::int64_t extent) {
    if (known == extent) return true;
    if (known != unbound) return false;
    known = extent;
    return true;
  }

  void make_room();
  void forget(int first_slot, int first_group);
  bool bind_extent(int slot, std::int64_t extent, int parameter);
  bool bind_head(const TensorRule& rule, const RawTensor& seen, Operand& tensor,
                 std::int64_t* shape, std::int64_t* strides);
  bool bind_grouped(const TensorRule& rule, const Operand& tensor);
  [[nodiscard]] Extents extents_of(int group) const {
    const std::int64_t* known = slots_ + kernel.slot_of_group(group);
    return {reinterpret_cast<const std::int64_t*>(known[1]), static_cast<std::size_t>(known[0])};
  }
  bool bind_group(int group, Extents extents, int parameter);
  bool check_layout(const TensorRule& rule, Operand& tensor);
  bool conform(const TensorRule& rule, Operand& tensor) const;

  // In relations.cpp.
  void bind_relations();
  void bind_list_group(const ListGroup& list_group);
  bool solve(std::span<const Equation> equations);
  void check_dtype_source(int parameter) const;
  void lay_out_output(const TensorRule& rule, DlsValue& value);
  [[nodiscard]] DType dtype_from(int source) const;

  // In derived_defaults.cpp.
  void derive_defaults();

  // In conditions.cpp. `member` is one of the lists whose items are being bound, if any are.
  void take_names_from_lists();
  void check_conditions();
  void check_conditions(const ListGroup& list_group);
  void check_conditions_on_extents(int member);
  void check_quickly(const Condition& condition, int member);
  void check_exactly(const Condition& condition, int member);
  [[nodiscard]] bool holds(const Condition& comparison, const Condition& whole, int member);
  [[nodiscard]] bool holds_for_reals(const Condition& comparison, const Condition& whole,
                                     int member);
  [[nodiscard]] std::string text_of_value(const Expression& leaf, const Condition& condition,
                                          int member);
  template <int Depth>
  [[nodiscard]] std::int64_t quick_value(const Expression& expression,
                                         const std::int64_t* supplied = nullptr) const;
  [[nodiscard]] bool has_value(const Expression& leaf);
  [[nodiscard]] Wide exact_value(const Expression& expression, const Condition& condition,
                                 int member);
  [[noreturn]] void fail_condition(const Condition& condition, int member,
                                   const std::string& outcome);

  // In broadcast.cpp.
  void broadcast(std::span<const int> parameters, std::span<const Equation> equations);
  void bind_fixed_axes(const Axes& axes, int parameter);
  void join_group(int group, Extents first, std::span<const int> later);
  bool check_broadcast(const Axes& axes, int parameter);
  void expand(const Axes& axes, int parameter);

  /// A tensor parameter's value; for a list, the item at the index that is being bound.
  [[nodiscard]] DlsValue& value_of(int parameter) const {
    DlsValue& value = values[parameter];
    if (index_ < 0 || !kernel.parameters[parameter].is_list() || value.size <= index_) return value;
    return const_cast<DlsValue&>(value.items[index_]);
  }
  [[nodiscard]] bool is_given(int parameter) const { return value_of(parameter).size >= 0; }

  /// The same, with its axes matched to its shape in the signature.
  [[nodiscard]] Axes axes_of(int parameter) const {
    return {kernel.parameters[parameter].shape, operand_of(value_of(parameter))};
  }

  // In check_overlap.cpp. `a` is written, and its byte range meets that of `b`.
  void check_pair(const Operand& a, const Operand& b) const;
  [[gnu::noinline]] void search_pair(const Operand& a, const Operand& b) const;
  void check_all_overlaps() const;
  [[nodiscard]] bool may_alias(int a, int b) const;

  // In explain.cpp. Those that return say no, unless the checker explains.
  [[nodiscard]] std::string label(int parameter) const;
  [[nodiscard]] std::string label(int parameter, std::int64_t index) const;
  [[nodiscard]] std::string size_of(int parameter, int slot) const;
  [[nodiscard]] std::string origin_of(int slot, int parameter) const;
  [[nodiscard]] bool has_extent(int parameter, int slot) const;
  [[nodiscard]] std::string origin_of_group(int group, int parameter) const;
  [[nodiscard]] std::string bound_names(const Equation& equation) const;
  [[nodiscard]] std::vector<int> in_binding_order() const;
  [[gnu::cold]] bool fail_tensor(const TensorRule& rule) const;
  [[gnu::cold]] bool fail_layout(int parameter, const char* expected) const;
  [[gnu::cold]] bool fail_alignment(int parameter, std::uint64_t alignment, const char* what) const;
  [[gnu::cold]] bool fail_self_overlap(int parameter) const;
  [[gnu::cold]] bool fail_scalar(int parameter) const;
  [[gnu::cold]] bool fail_extent(int parameter, int slot) const;
  [[gnu::cold]] bool fail_group(int parameter, int group) const;
  [[noreturn]] void fail_broadcast_extent(int parameter, int slot) const;
  [[noreturn]] void fail_broadcast_group(int parameter) const;
  [[noreturn]] void fail_expanded(int parameter, Extents shape, const std::string& problem) const;
  [[noreturn]] void fail_step(const Equation& equation, const Step& step) const;
  [[noreturn]] void fail_output(int parameter, int status, const std::string& problem) const;
  [[noreturn]] void fail_overlap(const std::string& written, const std::string& other,
                                 bool may_be_same) const;
  [[noreturn]] void refuse(int status, const std::string& message) const;

  std::int64_t few_slots_[Kernel::few_slots];
  std::int64_t* slots_ = few_slots_;
  NewOutput* new_outputs_ = nullptr;
  std::int64_t index_ = -1;  // of the list items that are being bound
  Device device_ = cpu;
  bool reads_managed_memory_ = false;
  bool explains_ = false;
};

inline bool Checker::bind_group(int group, Extents extents, int parameter) {
  std::int64_t* known = slots_ + kernel.slot_of_group(group);
  if (known[0] == unbound) {
    known[0] = std::ssize(extents);
    known[1] = reinterpret_cast<std::int64_t>(extents.data());
    return true;
  }
  const Extents bound = extents_of(group);
  bool equal = bound.size() == extents.size();
  for (std::size_t axis = 0; equal && axis < bound.size(); ++axis)
    equal = bound[axis] == extents[axis];
  return equal || fail_group(parameter, group);
}

[[gnu::always_inline]] inline bool Checker::bind_extent(int slot, std::int64_t extent,
                                                        int parameter) {
  return unify(slots_[slot], extent) || fail_extent(parameter, slot);
}

/// All that does not depend on the axes.
[[gnu::always_inline]] inline bool Checker::bind_head(const TensorRule& rule, const RawTensor& seen,
                                                      Operand& tensor, std::int64_t* shape,
                                                      std::int64_t* strides) {
  if (head_of(seen.rank, seen.dtype) != rule.usual_head &&
      !(rule.takes_bits(seen.dtype) && rule.takes_rank(seen.rank))) [[unlikely]] {
    return false;
  }
  if (!rule.takes(seen.device) || (seen.readonly && rule.written)) [[unlikely]] {
    return false;
  }
  if (seen.device.type != DLS_CPU) {
    reads_managed_memory_ |= !rule.on_device && seen.device.type == DLS_CUDA_MANAGED;
    if (rule.on_device && device_.type == DLS_CPU) device_ = {DLS_CUDA, seen.device.id};
    if (rule.on_device && device_.id != seen.device.id) return false;
  }
  copy_head(seen, tensor);
  tensor.shape = shape;
  tensor.strides = strides;
  tensor.is_new = false;
  tensor.rule = &rule;
  return true;
}

[[gnu::always_inline]] inline bool Checker::bind_row_major(const TensorRule& rule,
                                                           const RawTensor& seen, Operand& tensor,
                                                           std::int64_t* shape,
                                                           std::int64_t* strides) {
  const auto address = reinterpret_cast<std::uintptr_t>(seen.data);
  if (seen.order == RawTensor::Order::other || (address & rule.misalignment) != 0 ||
      !rule.takes_row_major || !bind_head(rule, seen, tensor, shape, strides)) [[unlikely]] {
    return false;
  }
  const std::int64_t size = copy_row_major(seen, shape, strides, [&](auto axis, auto extent) {
    return axis >= rule.leading || unify(slots_[rule.slots[axis]], extent);
  });
  if (size == 0) [[unlikely]] {
    return false;
  }
  tensor.byte_range = {address, address + size * rule.item_bytes, true};
  return rule.group < 0 || bind_grouped(rule, tensor);
}

[[gnu::always_inline]] inline bool Checker::bind(const TensorRule& rule, const RawTensor& seen,
                                                 Operand& tensor, std::int64_t* shape,
                                                 std::int64_t* strides) {
  if (!bind_head(rule, seen, tensor, shape, strides)) [[unlikely]] {
    fail_tensor(rule);
    return false;
  }
  const Outline outline = copy_axes(seen, shape, strides);
  if (outline.is_ragged) return false;
  const std::uintptr_t address = tensor.address();
  const bool is_nested = outline.slack >= 0;
  const bool suits = rule.takes_any_strides ||
                     (outline.slack == 0 ? rule.takes_row_major
                                         : rule.takes_unit_stride && strides[tensor.rank - 1] == 1);
  if (suits && (is_nested || !rule.written) && !outline.is_unusual &&
      (address & rule.misalignment) == 0) [[likely]] {
    tensor.byte_range = {address, address + outline.span * rule.item_bytes, is_nested};
  } else if (!check_layout(rule, tensor)) {
    return false;
  }
  std::int64_t* const known = slots_;
  const int* const slots = rule.slots;
  for (std::int64_t axis = 0, leading = rule.leading; axis < leading; ++axis) {
    if (unify(known[slots[axis]], shape[axis])) continue;
    fail_extent(rule.parameter, slots[axis]);
    return false;
  }
  return rule.group < 0 || bind_grouped(rule, tensor);
}

[[gnu::always_inline]] inline void Checker::finish() {
  if (kernel.has_relations) bind_relations();
  const DlsValue* const all = values;
  for (const Pair& pair : kernel.pairs) {
    const DlsValue& a = all[pair.written];
    const DlsValue& b = all[pair.other];
    if ((a.size | b.size) == 0 && operand_of(a).byte_range.meets(operand_of(b).byte_range)) {
      check_pair(operand_of(a), operand_of(b));
    }
  }
  if (!plan.has_results) return;
  for (int i = kernel.input_count; i < kernel.parameter_count; ++i) {
    if (values[i].size == to_allocate) lay_out_output(plan.rules[i], values[i]);
  }
}

}  // namespace dlspan
