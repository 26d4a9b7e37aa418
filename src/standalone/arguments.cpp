#include "standalone/arguments.hpp"

#include <algorithm>
#include <array>
#include <iterator>

#include "core/call/check.hpp"
#include "core/call/overloads.hpp"
#include "core/tensor/limits.hpp"
#include "core/tensor/managed.hpp"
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

TensorArgument::TensorArgument(const DlsTensor& from, std::uint64_t managed_flags)
    : tensor(from), flags(managed_flags | (is_padded(from.dtype) ? DLS_FLAG_PADDED : 0)) {
  tensor.dtype = without_padding(from.dtype);
  // The call refuses these, and it knows the argument's name.
  if (from.rank < 0 || from.rank > DLS_MAX_RANK || from.shape == nullptr) return;
  axes.reserve(2 * std::size_t(from.rank));
  axes.assign(from.shape, from.shape + from.rank);
  if (from.strides != nullptr) axes.insert(axes.end(), from.strides, from.strides + from.rank);
}

TensorArgument::TensorArgument(const DlsManagedTensor& from)
    : TensorArgument(tensor_of(from), from.flags) {}

namespace {

template <class T>
const T& expect(const Argument& argument, const char* expected) {
  constexpr std::array kinds{
      "None", "bool", "int", "float", "str", "dtype", "tensor", "list of tensors", "list of ints"};
  static_assert(kinds.size() == std::variant_size_v<decltype(argument.value)>);
  if (const T* value = std::get_if<T>(&argument.value)) return *value;
  fail(DLS_TYPE_ERROR, "expected ", expected, ", got ", kinds.at(argument.value.index()));
}

std::int64_t narrow(IntegerArgument number, DType dtype) {
  const bool large = number.is_unsigned && number.bits < 0;
  if (large ? dtype == dtype_of<std::uint64_t> : fits(dtype, number.bits)) return number.bits;
  fail(DLS_OVERFLOW_ERROR, large ? concat(std::uint64_t(number.bits)) : concat(number.bits),
       " does not fit in ", to_string(dtype));
}

double read_real(const Argument& argument) {
  const auto* number = std::get_if<IntegerArgument>(&argument.value);
  if (number == nullptr) return expect<double>(argument, "a float");
  return number->is_unsigned ? double(std::uint64_t(number->bits)) : double(number->bits);
}

class Reader {
 public:
  Reader(const Kernel& kernel, int device, Arena& arena)
      : kernel_(kernel),
        device_(device),
        arena_(arena),
        given_(arena.take<const Argument*>(kernel.parameters.size())) {
    std::fill_n(given_, kernel.parameters.size(), nullptr);
  }

  void arrange(std::span<const Argument> arguments) {
    const auto is_positional = [](const Argument& argument) { return argument.name.empty(); };
    if (!std::ranges::is_partitioned(arguments, is_positional)) {
      fail(DLS_TYPE_ERROR, kernel_.name, "() got a positional argument after a keyword");
    }
    const auto positional = std::ranges::count_if(arguments, is_positional);
    if (const int most = kernel_.positional_count; positional > most) {
      fail(DLS_TYPE_ERROR, kernel_.name, "() takes at most ", most, " positional argument",
           most == 1 ? "" : "s", ", but got ", positional,
           std::ssize(kernel_.parameters) > most
               ? concat("; pass ", kernel_.parameters[most].name, " by name")
               : "");
    }
    for (int i = 0; i < std::ssize(arguments); ++i) {
      const Argument*& slot = given_[i < positional ? i : find_keyword(arguments[i].name)];
      if (slot != nullptr) {
        fail(DLS_TYPE_ERROR, kernel_.name, "() got multiple values for argument '",
             arguments[i].name, "'");
      }
      slot = &arguments[i];
    }
  }

  DlsValue read(int index, const Overload& overload) {
    const Param& parameter = kernel_.parameters[index];
    const Argument* argument = given_[index];
    if (argument == nullptr && !parameter.output) {
      if (parameter.default_value) return overload.defaults[index];
      fail(DLS_TYPE_ERROR, kernel_.name, "() is missing the required argument '", parameter.name,
           "'");
    }
    const DlsValue absent{.tensor = nullptr, .size = DLS_ABSENT};
    const DlsValue wanted{.tensor = nullptr, .size = to_allocate};
    if (argument == nullptr || std::holds_alternative<std::nullopt_t>(argument->value)) {
      if (parameter.optional || parameter.output) return parameter.optional ? absent : wanted;
    } else if (const bool* flag = std::get_if<bool>(&argument->value)) {
      if (parameter.optional && parameter.output) return *flag ? wanted : absent;
    }
    item_ = -1;
    try {
      return convert(*argument, overload.type(index));
    } catch (const Error& error) {
      fail(error.status(), kernel_.name, "(): ", parameter.label(item_), ": ", error.what());
    }
  }

 private:
  [[nodiscard]] std::ptrdiff_t find_keyword(const std::string& name) const {
    const auto found = std::ranges::find(kernel_.parameters, name, &Param::name);
    if (found != kernel_.parameters.end()) return found - kernel_.parameters.begin();
    fail(DLS_TYPE_ERROR, kernel_.name, "() got an unexpected keyword argument '", name, "'");
  }

  DlsValue convert(const Argument& argument, const DlsType& type) {
    switch (type.kind) {
      case DLS_KIND_TENSOR: return read_tensor(expect<TensorArgument>(argument, "a tensor"));
      case DLS_KIND_TENSOR_LIST:
        return read_tensors(expect<std::vector<TensorArgument>>(argument, "a list of tensors"));
      case DLS_KIND_INTEGER:
        return {.integer = narrow(expect<IntegerArgument>(argument, "an int"), type.dtype),
                .size = 0};
      case DLS_KIND_REAL: return {.real = read_real(argument), .size = 0};
      case DLS_KIND_BOOL: return {.integer = expect<bool>(argument, "a bool") ? 1 : 0, .size = 0};
      case DLS_KIND_STRING: {
        const auto& text = expect<std::string>(argument, "a str");
        return {.text = text.c_str(), .size = std::ssize(text)};
      }
      case DLS_KIND_DTYPE: {
        const DType dtype = expect<DType>(argument, "a dtype");
        if (!is_known(dtype)) fail(DLS_TYPE_ERROR, to_string(dtype), " is not a dtype of DLPack");
        return {.dtype = dtype, .size = 0};
      }
      default: {
        const auto& numbers = expect<std::vector<IntegerArgument>>(argument, "a list of ints");
        auto* integers = take_list<std::int64_t>(numbers.size());
        std::ranges::transform(numbers, integers,
                               [&](IntegerArgument number) { return narrow(number, type.dtype); });
        return {.integers = integers, .size = std::ssize(numbers)};
      }
    }
  }

  template <class Item>
  Item* take_list(std::size_t length) {
    if (length > max_list_length) {
      fail(DLS_VALUE_ERROR, "a list has at most ", max_list_length, " items");
    }
    return arena_.take<Item>(length);
  }

  DlsValue read_tensors(const std::vector<TensorArgument>& tensors) {
    auto* items = take_list<DlsValue>(tensors.size());
    for (item_ = 0; item_ < std::ssize(tensors); ++item_) {
      items[item_] = read_tensor(tensors[item_]);
    }
    return {.items = items, .size = std::ssize(tensors)};
  }

  DlsValue read_tensor(const TensorArgument& argument) {
    DlsTensor tensor = argument.tensor;
    auto* axes = const_cast<std::int64_t*>(argument.axes.data());
    tensor.shape = axes;
    tensor.strides = !argument.axes.empty() && std::ssize(argument.axes) > tensor.rank
                         ? axes + tensor.rank
                         : nullptr;
    if (argument.on_calls_device) tensor.device.id = device_;
    Operand& operand = *arena_.take<Operand>();
    import_tensor(tensor, argument.flags, operand, arena_);
    return {.tensor = &operand, .size = 0};
  }

  const Kernel& kernel_;
  int device_;
  Arena& arena_;
  const Argument** given_;  // by parameter
  std::int64_t item_ = -1;  // of the list that is being read
};

}  // namespace

Values read_arguments(const Kernel& kernel, std::span<const Argument> arguments, int device,
                      Arena& arena) {
  Reader reader(kernel, device, arena);
  reader.arrange(arguments);
  DlsValue* values = arena.take<DlsValue>(kernel.parameters.size());
  for (const auto* choosers : {&kernel.tensors, &kernel.dtypes, &kernel.tensor_lists}) {
    for (const int i : *choosers) values[i] = reader.read(i, kernel.overloads.front());
  }
  const Overload& overload = choose_overload(kernel, values);
  for (const int i : kernel.scalars) values[i] = reader.read(i, overload);
  return {overload, values};
}

}  // namespace dlspan
