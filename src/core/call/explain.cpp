// The messages of a refused call. The checks keep no records for them: these look things up again.
#include <algorithm>
#include <dlspan/error.hpp>
#include <iterator>
#include <set>

#include "core/call/check.hpp"
#include "core/call/overloads.hpp"

namespace dlspan {

void Binding::refuse(int status, const std::string& message) const {
  fail(status, kernel_.name, "(): ", message);
}

std::string Binding::label(int parameter) const { return label(parameter, index_); }

std::string Binding::label(int parameter, std::int64_t index) const {
  return kernel_.parameters[parameter].label(index);
}

/// What a parameter says about a slot: "shape (2, 3)", "length 4".
std::string Binding::size_of(int parameter, int slot) const {
  const Param& declared = kernel_.parameters[parameter];
  if (declared.kind == DLS_KIND_INTEGER) return concat("value ", arguments_[parameter].integer);
  if (!declared.holds_tensors() || declared.slot == slot) {
    return concat("length ", arguments_[parameter].size);
  }
  return concat("shape ", to_string(operand_of(value_of(parameter)).extents()));
}

/// Which argument bound a slot: " (from a, shape (2, 3))".
std::string Binding::origin_of(int slot, int parameter) const {
  const auto from = [&](int i) {
    if (kernel_.parameters[i].kind == DLS_KIND_INTEGER) return std::string();
    const bool is_length = kernel_.parameters[i].slot == slot;
    return concat(" (from ", is_length ? label(i, -1) : label(i), ", ", size_of(i, slot), ")");
  };
  const auto has_tensor = [&](int i) {
    return is_given(i) && (!kernel_.parameters[i].is_list() || &value_of(i) != &arguments_[i]);
  };
  // In the order of binding.
  for (const auto* list : {&kernel_.sizing_scalars, &kernel_.tensors, &kernel_.tensor_lists}) {
    for (const int i : *list) {
      const Param& declared = kernel_.parameters[i];
      if (declared.slot == slot && arguments_[i].size >= 0) return from(i);
      const bool local = slot >= kernel_.first_local_slot;
      if (declared.is_list() != local || std::ranges::count(declared.shape.slots, slot) == 0) {
        continue;
      }
      if (has_tensor(i) && (!local || declared.slot == kernel_.parameters[parameter].slot)) {
        return from(i);
      }
    }
  }
  for (const Equation& equation : kernel_.equations) {
    bool mentions = false;
    Expression::for_each_name(equation.expression,
                              [&](const Expression& name) { mentions |= name.value == slot; });
    if (mentions && equation.parameter != parameter && has_tensor(equation.parameter)) {
      return from(equation.parameter);
    }
  }
  return "";
}

/// ", where n is 3 (from a, shape (2, 3)) and k is 2".
std::string Binding::bound_names(const Expression& expression, int parameter) const {
  std::string text;
  std::set<std::int64_t> seen;
  Expression::for_each_name(expression, [&](const Expression& name) {
    if (slots_[name.value] == unbound || !seen.insert(name.value).second) return;
    text += concat(text.empty() ? ", where " : " and ", name.text, " is ", slots_[name.value],
                   origin_of(static_cast<int>(name.value), parameter));
  });
  return text;
}

void Binding::fail_tensor(const TensorRule& rule, const Operand& tensor) const {
  // If no other overload would do either, the list of them says more.
  if (kernel_.overloaded) search_overloads(kernel_, arguments_);
  const std::string name = label(rule.parameter);
  if (rule.dtype != DType{} && tensor.dtype != rule.dtype) {
    refuse(DLS_TYPE_ERROR, concat(name, " has dtype ", to_string(tensor.dtype), ", but must be ",
                                  to_string(rule.dtype), "; nothing is converted unasked"));
  }
  if (!rule.takes(tensor.device)) {
    refuse(DLS_VALUE_ERROR, concat(name, " is on ", to_string(tensor.device), ", but must be in ",
                                   rule.takes(cpu) ? "host" : "CUDA", " memory"));
  }
  if (tensor.rank < rule.min_rank || tensor.rank > rule.max_rank) {
    const bool low = tensor.rank < rule.min_rank;
    const char* bound = rule.min_rank == rule.max_rank ? "" : low ? " or more" : " or less";
    const Param& declared = kernel_.parameters[rule.parameter];
    refuse(DLS_VALUE_ERROR,
           concat(name, " has shape ", to_string(tensor.extents()), ", but ", declared.name,
                  declared.pattern, " needs rank ", low ? rule.min_rank : rule.max_rank, bound));
  }
  refuse(DLS_VALUE_ERROR,
         concat(name, " is read-only, but the kernel writes to it; pass a writable copy"));
}

void Binding::fail_device(int parameter) const {
  refuse(DLS_VALUE_ERROR,
         concat(label(parameter), " is on ", to_string(value_of(parameter).tensor->device),
                ", but an earlier argument is on ", to_string(device_)));
}

void Binding::fail_layout(int parameter, const char* expected) const {
  const Operand& tensor = operand_of(value_of(parameter));
  refuse(DLS_VALUE_ERROR, concat(label(parameter), " has shape ", to_string(tensor.extents()),
                                 " and strides ", to_string(tensor.steps()), ", but must be ",
                                 expected, "; pass a copy in that layout"));
}

void Binding::fail_alignment(int parameter, std::uint64_t alignment, const char* what) const {
  const Operand& tensor = operand_of(value_of(parameter));
  refuse(DLS_VALUE_ERROR, concat(label(parameter), " must have ", what, " aligned to ", alignment,
                                 " bytes, but starts ", tensor.address() % alignment,
                                 " bytes past a multiple, with "
                                 "strides ",
                                 to_string(tensor.steps()), "; pass an aligned copy"));
}

void Binding::fail_extent(int parameter, int slot) const {
  const Param& declared = kernel_.parameters[parameter];
  const std::string given = concat(label(parameter), " has ", size_of(parameter, slot), ", but ");
  if (kernel_.initial_slots[slot] != unbound) {
    refuse(DLS_VALUE_ERROR, concat(given, "must be ", declared.name, declared.pattern));
  }
  refuse(DLS_VALUE_ERROR,
         concat(given, kernel_.slot_names[slot], " is ", slots_[slot], origin_of(slot, parameter)));
}

void Binding::fail_group(int parameter, int group) const {
  std::string origin;
  for (const auto* list : {&kernel_.sizing_scalars, &kernel_.tensors, &kernel_.tensor_lists}) {
    for (const int i : *list) {
      const Param& declared = kernel_.parameters[i];
      const bool binds = declared.group == group || declared.shape.group == group;
      if (origin.empty() && binds && i != parameter && is_given(i)) origin = label(i);
    }
  }
  const Extents known(groups_[group].extents, groups_[group].rank);
  refuse(DLS_VALUE_ERROR, concat(label(parameter), " has ", size_of(parameter, -2), ", but ",
                                 kernel_.group_names[group], " is ", to_string(known),
                                 origin.empty() ? "" : concat(" (from ", origin, ")")));
}

void Binding::fail_arithmetic(const Equation& equation, const Error& error) const {
  refuse(error.status(),
         concat("in ", label(equation.parameter), kernel_.parameters[equation.parameter].pattern,
                ", ", error.what(), bound_names(equation.expression, equation.parameter)));
}

void Binding::fail_equation(const Equation& equation) const {
  const std::int64_t value = evaluate(equation.expression, slots_);
  const std::string& text = equation.expression.text;
  refuse(DLS_VALUE_ERROR, concat(label(equation.parameter), " has ",
                                 size_of(equation.parameter, equation.slot), ", but ", text,
                                 value != unbound ? concat(" is ", value)
                                                  : concat(" cannot be ", slots_[equation.slot]),
                                 bound_names(equation.expression, equation.parameter)));
}

void Binding::fail_overlap(const std::string& written, const std::string& other,
                           bool may_be_same) const {
  refuse(DLS_VALUE_ERROR,
         concat(written, " is written, but overlaps ", other,
                may_be_same ? " in part; they may be exactly the same tensor, or separate"
                            : "; pass a copy of one of them"));
}

}  // namespace dlspan
