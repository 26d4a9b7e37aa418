#include "standalone/arguments.hpp"

#include <algorithm>
#include <array>
#include <iterator>

#include "core/call/objects.hpp"
#include "core/signature/choices.hpp"
#include "core/tensor/managed.hpp"
#include "core/tensor/record.hpp"
#include "core/tensor/validate.hpp"

namespace dlspan {

using detail::IntegerArgument;
using detail::TensorArgument;

namespace {

const DlsTensor& tensor_of(const DlsManagedTensor& managed) {
  if (managed.version.major == DLS_DLPACK_MAJOR) return managed.tensor;
  fail(DLS_BUFFER_ERROR, "the tensor is of DLPack version ", managed.version.major, ", not ",
       int{DLS_DLPACK_MAJOR});
}

}  // namespace

DType detail::register_record(const DlsRecord& record) { return intern_record(record); }

void TensorArgument::copy_unusual() {
  if (is_padded(tensor.dtype)) flags |= DLS_FLAG_PADDED;
  tensor.dtype = without_padding(tensor.dtype);
  // The call refuses these, and it knows the argument's name.
  if (tensor.rank < 0 || tensor.rank > DLS_MAX_RANK || tensor.shape == nullptr) return;
  std::int64_t* room = few_axes;
  if (tensor.rank > few) many_axes.reset(room = new std::int64_t[2 * std::size_t(tensor.rank)]);
  std::copy_n(tensor.shape, tensor.rank, room);
  if (tensor.strides == nullptr) return;
  std::copy_n(tensor.strides, tensor.rank, room + tensor.rank);
  is_in_normal_form = tensor.byte_offset == 0 && (flags & DLS_FLAG_PADDED) == 0;
}

TensorArgument::TensorArgument(const DlsManagedTensor& from)
    : TensorArgument(tensor_of(from), from.flags) {}

namespace {

const char* kind_of(const Argument& argument) {
  constexpr std::array kinds{"None",         "bool",           "int",      "float",
                             "str",          "dtype",          "tensor",   "list of tensors",
                             "list of ints", "list of floats", "complex",  "enum",
                             "object",       "list of str",    "function", "kernel"};
  static_assert(kinds.size() == std::variant_size_v<decltype(argument.value)>);
  return kinds.at(argument.value.index());
}

[[noreturn]] void fail_kind(const Argument& argument, const char* expected) {
  fail(DLS_TYPE_ERROR, "expected ", expected, ", got ", kind_of(argument));
}

template <class T>
const T& expect(const Argument& argument, const char* expected) {
  if (const T* value = std::get_if<T>(&argument.value)) return *value;
  fail_kind(argument, expected);
}

std::int64_t narrow(IntegerArgument number, DType dtype) {
  const bool large = number.is_unsigned && number.bits < 0;
  if (large ? dtype == dtype_of<std::uint64_t> : fits(dtype, number.bits)) return number.bits;
  fail(DLS_OVERFLOW_ERROR, large ? concat(std::uint64_t(number.bits)) : concat(number.bits),
       " does not fit in ", to_string(dtype));
}

double to_real(IntegerArgument number) {
  return number.is_unsigned ? double(std::uint64_t(number.bits)) : double(number.bits);
}

double read_real(const Argument& argument, const char* expected = "a float") {
  const auto* number = std::get_if<IntegerArgument>(&argument.value);
  return number != nullptr ? to_real(*number) : expect<double>(argument, expected);
}

template <class Items, class Convert>
auto* convert_list(const Items& items, Convert convert, Arena& arena) {
  check_list_length(std::ssize(items));
  auto* converted = arena.take<decltype(convert(items[0]))>(items.size());
  std::ranges::transform(items, converted, convert);
  return converted;
}

DlsValue read_reals(const Argument& argument, Arena& arena) {
  if (const auto* numbers = std::get_if<std::vector<IntegerArgument>>(&argument.value)) {
    return {.reals = convert_list(*numbers, to_real, arena), .size = std::ssize(*numbers)};
  }
  const auto& numbers = expect<std::vector<detail::RealArgument>>(argument, "a list of floats");
  const auto unwrap = [](detail::RealArgument each) { return each.number; };
  return {.reals = convert_list(numbers, unwrap, arena), .size = std::ssize(numbers)};
}

DlsValue read_strings(const Argument& argument, Arena& arena) {
  const auto& texts = expect<std::vector<detail::StringArgument>>(argument, "a list of str");
  const auto point = [](const detail::StringArgument& each) {
    return DlsValue{.text = each.text.c_str(), .size = std::ssize(each.text)};
  };
  return list_value(convert_list(texts, point, arena), std::ssize(texts));
}

/// The call makes the callback of it.
DlsValue read_callback(const Argument& argument) {
  if (!std::holds_alternative<detail::FunctionArgument>(argument.value)) {
    expect<std::shared_ptr<const Kernel>>(argument, "a function or a kernel");
  }
  return {.object = const_cast<Argument*>(&argument), .size = 0};
}

DlsValue read_complex(const Argument& argument, Arena& arena) {
  const auto* given = std::get_if<detail::ComplexArgument>(&argument.value);
  auto& number = *arena.take<detail::ComplexArgument>();
  number =
      given != nullptr ? *given : detail::ComplexArgument{{read_real(argument, "a complex"), 0}};
  return {.reals = number.parts, .size = 2};
}

DlsValue read_choice(const Argument& argument, const Param& parameter) {
  if (const auto* text = std::get_if<std::string>(&argument.value)) {
    return value_of_choice(parameter, *text);
  }
  const auto* place = std::get_if<detail::ChoiceArgument>(&argument.value);
  if (place == nullptr) fail_kind(argument, spell_choices(parameter).c_str());
  return value_of_choice(parameter, place->value, *place->type);
}

DlsValue read_object(const Argument& argument, const DlsClass& wanted) {
  const auto* shared = std::get_if<std::shared_ptr<Instance>>(&argument.value);
  Instance* given = shared != nullptr ? shared->get() : nullptr;
  if (given == nullptr || &given->type != &wanted) fail_class(wanted, given, kind_of(argument));
  return {.object = given, .size = 0};
}

/// For `arrange`.
struct ArgumentList {
  [[nodiscard]] std::ptrdiff_t count() const { return std::ssize(arguments); }
  [[nodiscard]] std::ptrdiff_t positional() const { return unnamed; }
  [[nodiscard]] const Argument* argument(std::ptrdiff_t i) const { return &arguments[i]; }
  [[nodiscard]] std::string_view keyword(std::ptrdiff_t i) const { return arguments[i].name; }
  [[nodiscard]] std::string_view name(int slot) const { return kernel.parameters[slot].name; }
  [[nodiscard]] int find(std::ptrdiff_t i) const {
    const int found = kernel.find_parameter(keyword(i));
    return found < kernel.first_scratch ? found : -1;
  }

  std::span<const Argument> arguments;
  std::ptrdiff_t unnamed;
  const Kernel& kernel;
};

/// With room for a few axes.
struct RoomyTensor : GivenTensor {
  std::int64_t axes[2 * TensorArgument::few];
};

/// For an argument in normal form, whose `axes()` are given.
[[gnu::always_inline]] inline RawTensor raw_tensor_of(const TensorArgument& argument,
                                                      const std::int64_t* axes, int device) {
  const DlsTensor& given = argument.tensor;
  return {given.data,
          {given.device.type, argument.on_calls_device ? device : given.device.id},
          bits_of(given.dtype),
          given.rank,
          axes,
          axes + given.rank,
          0,
          (argument.flags & DLS_FLAG_READ_ONLY) != 0};
}

/// For `gather`.
struct ArgumentSource : NativeSource {
  [[nodiscard]] Given given(int parameter) const {
    const Argument* argument = slots[parameter];
    if (argument == nullptr) return Given::nothing;
    if (const bool* flag = std::get_if<bool>(&argument->value))
      return *flag ? Given::yes : Given::no;
    return std::holds_alternative<std::nullopt_t>(argument->value) ? Given::none : Given::something;
  }

  [[nodiscard]] const std::vector<TensorArgument>& list(int parameter) const {
    return expect<std::vector<TensorArgument>>(*slots[parameter], "a list of tensors");
  }

  [[nodiscard]] std::int64_t open_list(int parameter) const { return std::ssize(list(parameter)); }

  /// Null unless it is a tensor.
  [[nodiscard]] const TensorArgument* single(int parameter) const {
    const Argument* argument = slots[parameter];
    return argument != nullptr ? std::get_if<TensorArgument>(&argument->value) : nullptr;
  }

  [[nodiscard]] Operand& tensor(int parameter, int index) const {
    const TensorArgument& argument =
        index < 0 ? expect<TensorArgument>(*slots[parameter], "a tensor") : list(parameter)[index];
    GivenTensor& operand = *arena.take<GivenTensor>();
    operand.owner = &argument.owner;
    if (argument.is_in_normal_form && is_known(argument.tensor.dtype)) {
      const RawTensor seen = raw_tensor_of(argument, argument.axes(), device);
      if (is_plainly_valid(seen) && copy_raw(seen, operand, arena)) return operand;
    }
    DlsTensor described = argument.tensor;
    auto* axes = const_cast<std::int64_t*>(argument.axes());
    const bool has_axes = described.shape != nullptr && axes != nullptr && described.rank > 0;
    described.shape = has_axes ? axes : nullptr;
    described.strides = has_axes && described.strides != nullptr ? axes + described.rank : nullptr;
    if (argument.on_calls_device) described.device.id = device;
    import_tensor(described, argument.flags, operand, arena);
    return operand;
  }

  [[nodiscard]] DlsValue scalar(int parameter, const DlsType& type) const {
    const Argument& argument = *slots[parameter];
    switch (type.kind) {
      case DLS_KIND_INTEGER:
        return {.integer = narrow(expect<IntegerArgument>(argument, "an int"), type.dtype),
                .size = 0};
      case DLS_KIND_REAL: return {.real = read_real(argument), .size = 0};
      case DLS_KIND_REAL_LIST: return read_reals(argument, arena);
      case DLS_KIND_STRING_LIST: return read_strings(argument, arena);
      case DLS_KIND_CALLBACK: return read_callback(argument);
      case DLS_KIND_COMPLEX: return read_complex(argument, arena);
      case DLS_KIND_CHOICE: return read_choice(argument, kernel.parameters[parameter]);
      case DLS_KIND_OBJECT:
        return read_object(argument, *class_at(*kernel.plans[0].function, parameter));
      case DLS_KIND_BOOL: return {.integer = expect<bool>(argument, "a bool") ? 1 : 0, .size = 0};
      case DLS_KIND_STRING: {
        const auto& text = expect<std::string>(argument, "a str");
        return {.text = text.c_str(), .size = std::ssize(text)};
      }
      case DLS_KIND_DTYPE: {
        const DType dtype = expect<DType>(argument, "a dtype");
        if (!is_known(dtype) || is_record(dtype))
          fail(DLS_TYPE_ERROR, to_string(dtype), " is not a dtype of DLPack");
        return {.dtype = dtype, .size = 0};
      }
      default: {
        const auto& numbers = expect<std::vector<IntegerArgument>>(argument, "a list of ints");
        const auto fit = [&](IntegerArgument number) { return narrow(number, type.dtype); };
        return {.integers = convert_list(numbers, fit, arena), .size = std::ssize(numbers)};
      }
    }
  }

  const Kernel& kernel;
  std::span<const Argument*> slots;  ///< By parameter.
  int device;
  Arena& arena;
};

/// The overload, if the kernel remembers one for these arguments. The dtypes must have been read.
const Plan* foresee(const ArgumentSource& source, const DlsValue* values) {
  OverloadKey key(source.kernel, values);
  for (const int i : source.kernel.selectors) {
    const TensorArgument* given = source.single(i);
    key.add(given != nullptr ? dlspan::kind_of(bits_of(given->tensor.dtype), given->tensor.device)
                             : 0);
  }
  return key.recall();
}

/// For a tensor in any layout. It says no to all that is unusual.
[[gnu::noinline]] bool bind_strided(Checker& call, const TensorRule& rule,
                                    const TensorArgument& argument, int device, Operand& tensor) {
  if (!argument.is_in_normal_form) return false;
  const RawTensor seen = raw_tensor_of(argument, argument.axes(), device);
  if (!is_plainly_valid(seen)) return false;
  auto* shape = call.arena.take<std::int64_t>(2 * std::size_t(seen.rank));
  // A rule that has a dtype takes no other.
  return (rule.item_bytes != 0 || is_known(argument.tensor.dtype)) &&
         call.bind(rule, seen, tensor, shape, shape + seen.rank);
}

[[gnu::always_inline]] inline bool bind_row_major(Checker& call, const TensorRule& rule,
                                                  const TensorArgument& argument, int device,
                                                  RoomyTensor& tensor) {
  if (!argument.is_small_row_major) return false;
  RawTensor seen = raw_tensor_of(argument, argument.few_axes, device);
  seen.order = RawTensor::Order::row_major;
  RawTensor first_element = seen;
  first_element.rank = 0;
  return is_plainly_valid(first_element) &&
         call.bind_row_major(rule, seen, tensor, tensor.axes, tensor.axes + TensorArgument::few);
}

/// Reads and binds the tensors from `rule` on, and returns the first rule that it leaves. The loop
/// is apart so that it has the registers to itself.
[[gnu::noinline]] const TensorRule* bind_run(Checker& call, const TensorRule* rule,
                                             RoomyTensor* room, const ArgumentSource& source) {
  for (; rule->parameter < std::ssize(source.slots); ++rule, ++room) {
    const TensorArgument* given = source.single(rule->parameter);
    if (given == nullptr) break;
    room->owner = &given->owner;
    call.values[rule->parameter] = tensor_value(room);
    if (bind_row_major(call, *rule, *given, source.device, *room)) [[likely]] {
      continue;
    }
    if (!bind_strided(call, *rule, *given, source.device, *room)) break;
  }
  return rule;
}

[[gnu::always_inline]] inline Checker& new_checker(const Call& call) {
  return *new (call.arena.take<Checker>()) Checker(call);
}

/// The usual call, whose tensors are checked as they are read. Null leaves any other, and most
/// refusals, to a call that gathers first.
[[gnu::always_inline]] inline Checker* check_while_reading(ArgumentSource& source) {
  const Kernel& kernel = source.kernel;
  if (!kernel.tensor_lists.empty()) return nullptr;
  DlsValue* values = source.arena.take<DlsValue>(kernel.parameter_count);
  const Gatherer gatherer(kernel, source, values, source.arena);
  gatherer.read_dtypes();
  const Plan* plan = kernel.overloaded ? foresee(source, values) : kernel.plans.data();
  if (plan == nullptr) return nullptr;
  Checker& call = new_checker({kernel, *plan, values, source.arena});
  const std::span rules = plan->singles();
  RoomyTensor* const room = source.arena.take<RoomyTensor>(rules.size());
  const TensorRule* rule = bind_run(call, rules.data(), room, source);
  while (rule != std::to_address(rules.end())) {
    if (source.given(rule->parameter) == Given::something) return nullptr;
    gatherer.read_tensors_of(rule->parameter);
    if (++rule != std::to_address(rules.end()))
      rule = bind_run(call, rule, room + (rule - rules.data()), source);
  }
  gatherer.read_scalars(*plan);
  if (!kernel.sizing_scalars.empty() && !call.bind_scalars()) return nullptr;
  call.finish();
  return &call;
}

[[gnu::noinline]] Checker& check_after_reading(ArgumentSource& source) {
  Checker& call = new_checker(gather(source.kernel, source, source.arena));
  call.check();
  return call;
}

[[gnu::noinline]] void arrange_keywords(const Kernel& kernel, std::span<const Argument> arguments,
                                        std::span<const Argument*> slots) {
  std::ptrdiff_t unnamed = 0;
  for (const Argument& each : arguments) {
    if (each.name.empty() && &each != &arguments[unnamed++]) {
      fail(DLS_TYPE_ERROR, kernel.name, "() got a positional argument after a keyword");
    }
  }
  arrange(kernel.name, ArgumentList{arguments, unnamed, kernel}, kernel.positional_count, slots);
}

/// False unless they all go by position, and the kernel takes that many.
[[gnu::always_inline]] inline bool arrange_in_order(const Kernel& kernel,
                                                    std::span<const Argument> arguments,
                                                    std::span<const Argument*> slots) {
  if (std::ssize(arguments) > kernel.positional_count) return false;
  const Argument* next = arguments.data();
  for (const Argument*& slot : slots) {
    slot = next != std::to_address(arguments.end()) ? next++ : nullptr;
    if (slot != nullptr && !slot->name.empty()) return false;
  }
  return true;
}

}  // namespace

Checker& check_arguments(const Kernel& kernel, std::span<const Argument> arguments, int device,
                         Arena& arena) {
  const std::span slots(arena.take<const Argument*>(kernel.parameter_count),
                        std::size_t(kernel.parameter_count));
  if (!arrange_in_order(kernel, arguments, slots)) arrange_keywords(kernel, arguments, slots);
  ArgumentSource source{{}, kernel, slots, device, arena};
  Checker* call = check_while_reading(source);
  return call != nullptr ? *call : check_after_reading(source);
}

}  // namespace dlspan
