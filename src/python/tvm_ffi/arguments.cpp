#include "python/tvm_ffi/arguments.hpp"

#include <algorithm>
#include <cstring>
#include <dlspan/error.hpp>

namespace dlspan::tvm_ffi {
namespace {

using Kind = Source::Kind;

Value integer(std::int64_t value) { return {.tag = Tag::integer, .integer = value}; }
Value real(double value) { return {.tag = Tag::real, .real = value}; }

Source source_of_parameter(const Kernel& kernel, int index) {
  const bool is_tensor = kernel.parameters[index].kind == DLS_KIND_TENSOR;
  return {is_tensor ? Kind::tensor : Kind::other_parameter, index};
}

Source source_named(const Kernel& kernel, const std::string& name) {
  if (const int parameter = kernel.find_parameter(name); parameter >= 0) {
    return source_of_parameter(kernel, parameter);
  }
  const auto slot = int(std::ranges::find(kernel.slot_names, name) - kernel.slot_names.begin());
  const bool is_extent =
      slot < std::ssize(kernel.slot_names) && is_python_name(name) && name != "_";
  if (is_extent && slot < kernel.first_local_slot) return {Kind::extent, slot};
  if (name == "stream") return {Kind::stream, 0};
  fail(DLS_VALUE_ERROR, kernel.name, ": order has '", name, "', which ",
       is_extent ? "may differ among the tensors of a list"
                 : "is not 'stream', and no parameter or extent of the signature");
}

}  // namespace

std::vector<Source> plan_arguments(const Kernel& kernel, const std::optional<Order>& order) {
  std::vector<Source> sources;
  for (const auto& name : order.value_or(Order{})) {
    sources.push_back(name ? source_named(kernel, *name) : Source{Kind::none, 0});
  }
  for (int i = 0; i < kernel.parameter_count; ++i) {
    const std::string& name = kernel.parameters[i].name;
    if (!order) {
      sources.push_back(source_of_parameter(kernel, i));
    } else if (std::ranges::find(*order, name) == order->end()) {
      fail(DLS_VALUE_ERROR, kernel.name, ": order leaves out ", name,
           "; it names every parameter and output, as the function takes them");
    }
  }
  return sources;
}

Value Arguments::other(const Source& source) {
  switch (source.kind) {
    case Kind::other_parameter: return parameter(source.index);
    case Kind::extent: {
      // Only an optional tensor that is absent leaves its extents open.
      const std::int64_t extent = call_.extent(source.index);
      return extent != unbound ? integer(extent) : Value{};
    }
    case Kind::stream: return {.tag = Tag::pointer, .pointer = context_.stream};
    default: return {};
  }
}

Value Arguments::parameter(int index) {
  const DlsValue& value = call_.values[index];
  if (value.size == DLS_ABSENT) return {};
  switch (call_.plan.type(index).kind) {
    case DLS_KIND_INTEGER: return integer(value.integer);
    case DLS_KIND_REAL: return real(value.real);
    case DLS_KIND_BOOL: return {.tag = Tag::boolean, .integer = value.integer};
    case DLS_KIND_DTYPE:
      return {.tag = Tag::dtype, .integer = bits_of(without_padding(value.dtype))};
    case DLS_KIND_STRING:
    case DLS_KIND_CHOICE: return text(value);
    case DLS_KIND_REAL_LIST: return array(value.size, [&](auto i) { return real(value.reals[i]); });
    case DLS_KIND_INTEGER_LIST:
      return array(value.size, [&](auto i) { return integer(value.integers[i]); });
    default: return array(value.size, [&](auto i) { return lend(value.items[i]); });
  }
}

Value Arguments::text(const DlsValue& value) {
  const Bytes bytes{value.text, std::size_t(value.size)};
  if (std::strlen(bytes.data) == bytes.size) {
    return {.tag = Tag::borrowed_text, .pointer = bytes.data};
  }
  check(runtime.make_text(&bytes, &made_.emplace_back()));
  return made_.back();
}

template <class Item>
Value Arguments::array(std::int64_t size, Item item) {
  const std::span items(call_.arena.take<Value>(size), size);
  for (std::int64_t i = 0; i < size; ++i) items[i] = item(i);
  return made_.emplace_back(call(runtime.make_array, items));
}

void Arguments::fail_padded(const Operand& operand) const {
  fail(DLS_TYPE_ERROR, call_.kernel.parameters[operand.rule->parameter].name, " has dtype ",
       to_string(operand.dtype), " with one element to a byte, which tvm-ffi would read as ",
       "packed; view it as uint8");
}

}  // namespace dlspan::tvm_ffi
