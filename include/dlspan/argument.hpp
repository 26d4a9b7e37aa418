// What a C++ program passes to a kernel that it has loaded.
#pragma once

#include <dlspan/macros/begin.h>

#include <dlspan/abi.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <dlspan/callback.hpp>
#include <dlspan/parameter.hpp>
#include <dlspan/span.hpp>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace dlspan {

class Instance;
struct Kernel;
class LoadedKernel;

/// An object that a kernel returned. Copies share it, and the last one destroys it.
class LoadedObject {
 public:
  [[nodiscard]] std::string class_name() const;

 private:
  friend struct Argument;
  friend class Results;

  explicit LoadedObject(std::shared_ptr<Instance> instance) : instance_(std::move(instance)) {}

  std::shared_ptr<Instance> instance_;
};

/// A row-major span over `data`, which must hold the product of the extents.
template <Memory Where = Memory::host, element T, std::integral... Extent>
[[nodiscard]] auto make_span(T* data, Extent... extents) {
  constexpr int rank = sizeof...(Extent);
  const std::int64_t shape[] = {static_cast<std::int64_t>(extents)..., 1};
  std::int64_t strides[rank + 1] = {};
  std::uint64_t stride = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    strides[axis] = static_cast<std::int64_t>(stride);
    stride *= static_cast<std::uint64_t>(shape[axis]);
  }
  return BasicSpan<T, rank, Contiguous, Where>(data, rank, shape, strides);
}

namespace detail {

struct IntegerArgument {
  template <integer T>
  explicit IntegerArgument(T value)
      : bits(static_cast<std::int64_t>(value)),  // NOLINT(bugprone-signed-char-misuse)
        is_unsigned(std::is_unsigned_v<T>) {}

  std::int64_t bits;
  bool is_unsigned;
};

struct RealArgument {
  template <real T>
  explicit RealArgument(T value) : number(static_cast<double>(value)) {}

  double number;
};

struct ComplexArgument {
  double parts[2];
};

struct ChoiceArgument {
  std::int64_t value;
  const DlsEnum* type;
};

struct StringArgument {
  template <std::convertible_to<std::string_view> T>
  explicit StringArgument(const T& given) : text(std::string_view(given)) {}

  template <std::same_as<std::filesystem::path> T>
  explicit StringArgument(const T& path) : text(path.string()) {}

  std::string text;
};

/// What this program makes of a function's type. It lasts for good.
struct FunctionPlan;
const FunctionPlan* plan_function(const DlsFunction& type);

// This and `dtype_in_program` are hidden, since each module has its own table of records.
template <class Signature>
DLSPAN_HIDDEN const FunctionPlan* plan_of() {
  static const FunctionPlan* const plan =
      plan_function(*Parameter<Callback<Signature>>::callback());
  return plan;
}

/// A function of the program's own, for a callback.
struct FunctionArgument {
  template <class Return, class... Arguments>
  explicit FunctionArgument(std::function<Return(Arguments...)> given)
      : plan(plan_of<Return(Arguments...)>()),
        function(std::make_shared<decltype(given)>(std::move(given))),
        call([](const void* same, const DlsValue* arguments, DlsValue& result) {
          run(*static_cast<const decltype(given)*>(same), arguments, result,
              std::index_sequence_for<Arguments...>{});
        }) {}

  const FunctionPlan* plan;
  std::shared_ptr<const void> function;
  /// For a complex result, `result.reals` points to room for its parts.
  void (*call)(const void* function, const DlsValue* arguments, DlsValue& result);

 private:
  template <class Return, class... Arguments, std::size_t... I>
  static void run(const std::function<Return(Arguments...)>& target,
                  [[maybe_unused]] const DlsValue* arguments, DlsValue& result,
                  std::index_sequence<I...> /*indices*/) {
    const auto invoke = [&] {
      return target(Parameter<std::remove_cvref_t<Arguments>>::from(arguments[I])...);
    };
    if constexpr (std::is_void_v<Return>) {
      invoke();
    } else if constexpr (complex_number<Return>) {
      const Passed<Return> passed(invoke());
      std::uninitialized_copy_n(passed.parts, 2, const_cast<double*>(result.reals));
    } else {
      result = Passed<Return>(invoke()).value;
    }
  }
};

DType register_record(const DlsRecord& record);

/// The dtype by which this program knows the record in T, or `own` if it has none.
template <class T>
DLSPAN_HIDDEN DType dtype_in_program(DType own) {
  if constexpr (!holds_record<T>) {
    return own;
  } else {
    static const DType known = register_record(*record_in<T>());
    return known;
  }
}

/// The type of a parameter T, with such a dtype.
template <class T>
DlsType type_in_program() {
  DlsType type = Parameter<T>::type;
  type.dtype = dtype_in_program<T>(type.dtype);
  return type;
}

/// A tensor's description, with its own copy of the extents and then the strides, if it has any.
struct TensorArgument {
  explicit TensorArgument(const DlsTensor& from, std::uint64_t managed_flags = 0)
      : tensor(from), flags(managed_flags) {
    if (from.rank < 0 || from.rank > few ||
        (from.rank > 0 && (from.shape == nullptr || from.strides == nullptr)) ||
        from.byte_offset != 0 || (from.dtype.code & DLS_PADDED) != 0 ||
        (flags & DLS_FLAG_PADDED) != 0) {
      copy_unusual();
      return;
    }
    is_in_normal_form = true;
    is_small_row_major = true;
    std::uint64_t size = 1;
    for (int axis = from.rank - 1; axis >= 0; --axis) {
      const auto extent = static_cast<std::uint64_t>(few_axes[axis] = from.shape[axis]);
      const auto stride =
          static_cast<std::uint64_t>(few_axes[from.rank + axis] = from.strides[axis]);
      is_small_row_major &= stride == size;
      size *= extent;
      is_small_row_major &= ((extent - 1) | (size - 1)) >> 30 == 0;
    }
  }
  explicit TensorArgument(const DlsManagedTensor& from);

  template <class T, int Rank, class Layout, Memory Where>
  explicit TensorArgument(const BasicSpan<T, Rank, Layout, Where>& span)
      : TensorArgument(detail::to_dlpack(span, 0), std::is_const_v<T> ? DLS_FLAG_READ_ONLY : 0) {
    tensor.dtype = dtype_in_program<T>(tensor.dtype);
    on_calls_device = Where == Memory::device;
  }

  [[nodiscard]] const std::int64_t* axes() const {
    return tensor.rank <= few ? few_axes : many_axes.get();
  }

  static constexpr int few = 5;

  DlsTensor tensor;  ///< Of its `shape` and `strides`, only whether they are null counts.
  std::uint64_t flags;
  std::int64_t few_axes[2 * few] = {};
  std::shared_ptr<const std::int64_t[]> many_axes;
  bool on_calls_device = false;
  bool is_in_normal_form = false;  ///< It has both kinds of axes, no offset and no padding.
  /// It also has few axes, and 1 to 2^30 elements. A span's constant rank makes this quick to see.
  bool is_small_row_major = false;
  std::shared_ptr<const void> owner;

 private:
  void copy_unusual();
};

// A string, a path and a span of rank 1 are ranges too, but each is one argument.
template <class Range, class Item>
concept range_of = !std::is_convertible_v<Range, std::string_view> &&
                   !std::is_same_v<Range, std::filesystem::path> &&
                   !std::is_constructible_v<TensorArgument, const Range&> &&
                   requires(const Range& range) { Item(*std::begin(range)); };

}  // namespace detail

/// One argument of a call. It converts from anything below, and borrows only a tensor's elements.
struct Argument {
  /// None.
  Argument(std::nullopt_t none) : value(none) {}

  template <std::same_as<bool> T>
  Argument(T flag) : value(flag) {}

  template <detail::integer T>
  Argument(T number) : value(detail::IntegerArgument(number)) {}

  template <detail::real T>
  Argument(T number) : value(static_cast<double>(number)) {}

  template <detail::complex_number T>
  Argument(T number)
      : value(detail::ComplexArgument{{double(number.real()), double(number.imag())}}) {}

  /// The choice that a parameter of this enum would get it for. Its string does as well.
  template <detail::choice T>
  Argument(T choice)
      : value(detail::ChoiceArgument{static_cast<std::int64_t>(choice), detail::enum_in<T>()}) {}

  template <std::convertible_to<std::string_view> T>
    requires(!std::is_null_pointer_v<T>)
  Argument(const T& text) : value(std::string(std::string_view(text))) {}

  template <std::same_as<std::filesystem::path> T>
  Argument(const T& path) : value(path.string()) {}

  Argument(DType dtype) : value(dtype) {}

  /// For a callback: a function, or a lambda that names its parameters' types. It is copied.
  template <class T>
    requires requires(const T& function) {
      requires std::is_function_v<std::remove_pointer_t<T>> || requires { &T::operator(); };
      std::function(function);
    }
  Argument(const T& function) : value(detail::FunctionArgument(std::function(function))) {}

  /// The same for a kernel. Its placement does not count.
  Argument(const LoadedKernel& kernel);

  Argument(const LoadedObject& object) : value(object.instance_) {}

  /// A Span, DeviceSpan, Tensor, DlsTensor or DlsManagedTensor. Const elements are read-only.
  template <class T>
    requires std::is_constructible_v<detail::TensorArgument, const T&>
  Argument(const T& tensor) : value(std::in_place_type<detail::TensorArgument>, tensor) {}

  /// A list: any range of tensors, of integers, of real numbers or of strings.
  template <detail::range_of<detail::TensorArgument> T>
  Argument(const T& tensors) : value(collect<detail::TensorArgument>(tensors)) {}

  template <detail::range_of<detail::IntegerArgument> T>
  Argument(const T& numbers) : value(collect<detail::IntegerArgument>(numbers)) {}

  template <detail::range_of<detail::RealArgument> T>
  Argument(const T& numbers) : value(collect<detail::RealArgument>(numbers)) {}

  template <detail::range_of<detail::StringArgument> T>
  Argument(const T& texts) : value(collect<detail::StringArgument>(texts)) {}

  template <class T>
  Argument(const std::optional<T>& maybe) : Argument(maybe ? Argument(*maybe) : std::nullopt) {}

  std::string name;  ///< Empty for an argument by position.
  std::variant<std::nullopt_t, bool, detail::IntegerArgument, double, std::string, DType,
               detail::TensorArgument, std::vector<detail::TensorArgument>,
               std::vector<detail::IntegerArgument>, std::vector<detail::RealArgument>,
               detail::ComplexArgument, detail::ChoiceArgument, std::shared_ptr<Instance>,
               std::vector<detail::StringArgument>, detail::FunctionArgument,
               std::shared_ptr<const Kernel>>
      value;

 private:
  template <class Item, class Range>
  static std::vector<Item> collect(const Range& range) {
    std::vector<Item> items;
    if constexpr (requires { std::size(range); }) items.reserve(std::size(range));
    // NOLINTNEXTLINE(performance-inefficient-vector-operation): not every range has a size
    for (const auto& item : range) items.emplace_back(item);
    return items;
  }
};

/// A tensor argument, or an item of a list, that the kernel may keep. `owner` holds its memory.
template <class T>
  requires std::is_constructible_v<detail::TensorArgument, const T&>
[[nodiscard]] detail::TensorArgument with_owner(const T& tensor,
                                                const std::shared_ptr<const void>& owner) {
  detail::TensorArgument argument(tensor);
  argument.owner = owner;
  return argument;
}

/// An argument by name.
[[nodiscard]] inline Argument keyword(std::string_view name, Argument value) {
  value.name = std::string(name);  // GCC 12 warns falsely of assigning the view itself.
  return value;
}

}  // namespace dlspan

#include <dlspan/macros/end.h>
