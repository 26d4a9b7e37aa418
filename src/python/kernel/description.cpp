#include "python/kernel/description.hpp"

#include <array>
#include <variant>

#include "python/support/convert.hpp"

namespace dlspan::python {
namespace {

// These named tuples take their fields in the order below.
constinit const Constant type_class("dlspan._signature", "Type");
constinit const Constant parameter_class("dlspan._signature", "Parameter");
constinit const Constant overload_class("dlspan._signature", "Overload");
constinit const Constant description_class("dlspan._signature", "Description");
constinit const Constant no_default("inspect", "Parameter.empty");

template <class Items, class Describe>
Ref describe_each(const Items& items, Describe describe) {
  return tuple_of(std::ssize(items), [&](auto i) { return describe(items[i]); });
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

Ref describe_overload(const Overload& overload) {
  const DlsFunction& function = *overload.function;
  return call(
      overload_class,
      describe_each(std::span(function.parameters, function.parameter_count), describe_type),
      describe_each(std::span(function.results, function.result_count), describe_type),
      to_python(function.returns_tuple != 0));
}

}  // namespace

Ref describe_kernel(const Kernel& kernel) {
  return call(
      description_class, to_python(kernel.doc),
      describe_each(kernel.parameters, describe_parameter),
      describe_each(kernel.overloads, describe_overload),
      describe_each(kernel.result_names, [](const std::string& name) { return to_python(name); }));
}

}  // namespace dlspan::python
