#include "python/kernel/description.hpp"

#include <array>
#include <variant>

#include "python/interop/convert.hpp"

namespace dlspan::python {
namespace {

// These named tuples take their fields in the order below.
constinit const Constant type_class("dlspan._signature", "Type");
constinit const Constant parameter_class("dlspan._signature", "Parameter");
constinit const Constant overload_class("dlspan._signature", "Overload");
constinit const Constant rule_class("dlspan._signature", "Rule");
constinit const Constant step_class("dlspan._signature", "Step");
constinit const Constant equation_class("dlspan._signature", "Equation");
constinit const Constant family_class("dlspan._signature", "Family");
constinit const Constant plan_class("dlspan._signature", "Plan");
constinit const Constant description_class("dlspan._signature", "Description");
constinit const Constant no_default("inspect", "Parameter.empty");

template <class Items, class Describe>
Ref describe_each(const Items& items, Describe describe) {
  return tuple_of(std::ssize(items), [&](auto i) { return describe(items[i]); });
}

template <class Items>
Ref describe_each(const Items& items) {
  return describe_each(items, [](const auto& item) { return to_python(item); });
}

Ref describe_type(const DlsType& type) {
  constexpr std::array kinds{"tensor", "tensor_list", "int",   "int_list", "float",
                             "bool",   "str",         "dtype", "resource"};
  constexpr std::array layouts{"strided", "contiguous", "column_major", "unit_stride"};
  const auto flag = [&](int bit) { return to_python((type.flags & bit) != 0); };
  return call(type_class, to_python(kinds.at(type.kind)),
              type.dtype == DType{} ? none() : to_python(type.dtype),
              type.rank == DLS_ANY_RANK ? none() : to_python(type.rank),
              to_python(layouts.at(type.layout)), to_python(type.row_alignment),
              flag(DLS_TYPE_OPTIONAL), flag(DLS_TYPE_WRITABLE), flag(DLS_TYPE_ON_DEVICE));
}

Ref describe_literal(const Literal& literal) {
  return std::visit(
      []<class T>(const T& value) {
        if constexpr (std::is_same_v<T, None>) {
          return none();
        } else {
          return to_python(value);
        }
      },
      literal);
}

Ref describe_parameter(const Param& parameter) {
  return call(parameter_class, to_python(parameter.name), to_python(parameter.pattern),
              to_python(parameter.output), to_python(parameter.keyword_only),
              parameter.default_value ? describe_literal(*parameter.default_value)
                                      : Ref::borrow(no_default));
}

Ref describe_overload(const Plan& plan) {
  return call(overload_class, describe_each(plan.parameters, describe_type),
              describe_each(plan.results, describe_type),
              to_python(plan.function->returns_tuple != 0));
}

Ref describe_index(int index) { return index < 0 ? none() : to_python(index); }

Ref describe_rule(const Param& parameter) {
  const ShapeRule& shape = parameter.shape;
  const Ref broadcasting =
      tuple_of(shape.named(), [&](auto i) { return to_python(shape.broadcasts_at(int(i))); });
  return call(rule_class, describe_each(parameter.shape.slots),
              describe_index(parameter.shape.group), to_python(parameter.shape.leading),
              describe_index(parameter.slot), describe_index(parameter.group),
              describe_index(parameter.dtype_source), broadcasting,
              to_python(shape.group_broadcasts), to_python(parameter.takes_number),
              describe_index(parameter.like));
}

Ref describe_step(const Step& step) {
  constexpr std::array roles{"evaluates", "solves", "solves_name"};
  constexpr std::array operations{"constant", "name", "+", "-", "*", "/", "cdiv", "min", "max"};
  return call(step_class, to_python(roles.at(std::size_t(step.role))),
              to_python(operations.at(std::size_t(step.op))), to_python(step.result),
              to_python(step.left), to_python(step.right));
}

Ref describe_equation(const Equation& equation) {
  return call(equation_class, to_python(equation.parameter), to_python(equation.expression.slot),
              describe_each(equation.steps, describe_step));
}

Ref describe_family(const Family& family) {
  return call(family_class, to_python(family.length_slot), describe_each(family.parameters),
              describe_each(family.equations, describe_equation));
}

Ref describe_plan(const Kernel& kernel) {
  const auto describe_slot = [](std::int64_t value) {
    return value == unbound ? none() : to_python(value);
  };
  return call(plan_class, describe_each(kernel.parameters, describe_rule),
              describe_each(kernel.initial_slots, describe_slot), describe_each(kernel.slot_names),
              describe_each(kernel.group_names), to_python(kernel.first_local_slot),
              to_python(kernel.first_local_group),
              describe_each(kernel.equations, describe_equation),
              describe_each(kernel.families, describe_family));
}

}  // namespace

Ref describe_kernel(const Kernel& kernel) {
  return call(description_class, to_python(kernel.doc),
              describe_each(kernel.parameters, describe_parameter),
              describe_each(kernel.plans, describe_overload), describe_each(kernel.result_names),
              describe_each(kernel.returned_names), describe_plan(kernel),
              to_python(reinterpret_cast<std::uintptr_t>(&kernel)));
}

}  // namespace dlspan::python
