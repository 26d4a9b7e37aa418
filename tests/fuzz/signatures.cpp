// The input is a signature. It is loaded against functions whose types mostly fit it, and called
// with arguments that often do. An accepted call must satisfy the signature as it was written.
#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "core/call/check.hpp"
#include "core/call/overloads.hpp"
#include "core/call/resolver.hpp"
#include "core/tensor/validate.hpp"
#include "fuzz.hpp"
#include "referee.hpp"

namespace dlspan::fuzz {
namespace {

constexpr DType float32{DLS_FLOAT, 32, 1};
constexpr DType int8{DLS_INT, 8, 1};

std::uint8_t any_kind(const Entry& entry, Choices& choices) {
  if (choices.one_in(64)) return choices.below(DLS_KIND_RESOURCE);
  if (entry.brackets.size() == 2) return DLS_KIND_TENSOR_LIST;
  const std::size_t literal = entry.default_value ? entry.default_value->index() : 0;
  constexpr std::uint8_t by_literal[] = {DLS_KIND_TENSOR,    DLS_KIND_BOOL,   DLS_KIND_INTEGER,
                                         DLS_KIND_REAL,      DLS_KIND_STRING, DLS_KIND_INTEGER_LIST,
                                         DLS_KIND_REAL_LIST, DLS_KIND_COMPLEX};
  static_assert(std::size(by_literal) == std::variant_size_v<Literal>);
  if (entry.derived_default) return DLS_KIND_INTEGER;
  if (!entry.choices.empty()) return choices.one_in(2) ? DLS_KIND_CHOICE : DLS_KIND_STRING;
  if (entry.name.text == "dtype") return DLS_KIND_DTYPE;
  if (literal != 0 || !entry.brackets.empty()) return by_literal[literal];
  return choices.among<std::uint8_t>({DLS_KIND_INTEGER, DLS_KIND_INTEGER, DLS_KIND_INTEGER_LIST});
}

/// The part of a type that all overloads share.
DlsType any_type(const Entry& entry, Choices& choices) {
  DlsType type{any_kind(entry, choices), 0, 0, DLS_ANY_RANK, {DLS_INT, 64, 1}, 0, 0};
  const bool none = entry.default_value && !entry.derived_default &&
                    std::holds_alternative<None>(*entry.default_value);
  if (none || entry.optional_output || choices.one_in(32)) type.flags |= DLS_TYPE_OPTIONAL;
  if (type.kind > DLS_KIND_TENSOR_LIST) return type;
  if (entry.after_arrow || !entry.aliases.empty() || choices.one_in(4)) {
    type.flags |= DLS_TYPE_WRITABLE;
  }
  if (choices.one_in(4)) type.layout = choices.below(4);
  if (choices.one_in(16)) type.rank = static_cast<std::int8_t>(choices.below(4));
  if (type.layout != DLS_LAYOUT_STRIDED && choices.one_in(4)) type.row_alignment = 8;
  return type;
}

std::vector<DlsType> any_overload(std::vector<DlsType> types, Choices& choices) {
  const DType usual = choices.among({float32, float32, int8, DType{}});
  const bool on_device = choices.one_in(3);
  for (DlsType& type : types) {
    if (type.kind > DLS_KIND_TENSOR_LIST) continue;
    type.dtype = choices.one_in(8) ? choices.among({float32, int8, DType{}}) : usual;
    if (on_device != choices.one_in(16)) type.flags |= DLS_TYPE_ON_DEVICE;
  }
  return types;
}

/// Makes arguments that mostly agree with each other.
class Caller {
 public:
  Caller(const Kernel& kernel, Choices& choices, Arena& arena)
      : kernel_(kernel), choices_(choices), arena_(arena) {}

  DlsValue argument(int index) {
    const Param& parameter = kernel_.parameters[index];
    if (parameter.optional && choices_.one_in(2)) return {.integer = 0, .size = DLS_ABSENT};
    if (index >= kernel_.first_scratch) return {.integer = 0, .size = to_allocate};
    if (parameter.output && can_allocate(parameter) && !choices_.one_in(4)) {
      return {.integer = 0, .size = to_allocate};
    }
    if (parameter.kind == DLS_KIND_TENSOR) return tensor(index);
    if (parameter.kind == DLS_KIND_DTYPE) return {.dtype = dtype(), .size = 0};
    if (parameter.kind == DLS_KIND_REAL) return {.real = double(number()) / 2, .size = 0};
    const bool has_items = parameter.is_list() || is_number_list(parameter.kind);
    if (!has_items) return {.integer = number(), .size = 0};
    const std::int64_t length = extent();
    if (!parameter.is_list()) {
      auto* integers = arena_.take<std::int64_t>(length);
      std::generate_n(integers, length, [&] { return number(); });
      return {.integers = integers, .size = length};
    }
    auto* items = arena_.take<DlsValue>(length);
    std::generate_n(items, length, [&] { return tensor(index); });
    return {.items = items, .size = length};
  }

 private:
  /// A list whose length comes from anything but another list could take gigabytes.
  [[nodiscard]] bool can_allocate(const Param& output) const {
    return !output.is_list() || std::ranges::any_of(kernel_.parameters, [&](const Param& other) {
      return other.is_list() && !other.output && !other.optional && other.slot == output.slot;
    });
  }

  std::int64_t extent() { return choices_.one_in(6) ? choices_.below(5) : extent_; }
  std::int64_t number() { return choices_.one_in(8) ? choices_.extreme() : extent(); }
  DType dtype() { return choices_.one_in(16) ? int8 : dtype_; }

  DlsValue tensor(int index) {
    const ShapeRule& shape = kernel_.parameters[index].shape;
    int rank = shape.named() + (shape.group >= 0 ? grouped_ : 0);
    if (shape.broadcasts() && choices_.one_in(3)) rank = choices_.below(std::min(rank, 8) + 1);
    Operand& made = *arena_.take<Operand>();
    made = {};
    make_axes(made, choices_.one_in(32) || rank > 8 ? choices_.below(10) : rank, arena_);
    std::generate_n(made.shape, made.rank,
                    [&] { return shape.broadcasts() && choices_.one_in(3) ? 1 : extent(); });
    fill_row_major_strides(made.extents(), made.strides);
    if (made.rank > 0 && choices_.one_in(8)) made.strides[0] = choices_.below(7) - 3;
    address_ += choices_.one_in(8) ? choices_.below(3) : 1 << 24;
    made.data = reinterpret_cast<void*>(address_);
    made.dtype = dtype();
    made.device = {choices_.one_in(6) ? DLS_CUDA_MANAGED : device_, 0};
    made.readonly = choices_.one_in(32);
    return {.tensor = &made, .size = 0};
  }

  const Kernel& kernel_;
  Choices& choices_;
  Arena& arena_;
  std::int64_t extent_ = choices_.among({2, 2, 2, 1, 0});
  int grouped_ = choices_.below(3);
  DType dtype_ = choices_.among({float32, float32, int8});
  int device_ = choices_.among({DLS_CPU, DLS_CPU, DLS_CUDA});
  std::uintptr_t address_ = std::uintptr_t{1} << 32;
};

/// The kernel sees the axes that were given, in order. Only a '#' adds one or makes a 1 grow.
void check_broadcast(const ShapePattern& pattern, const TensorLayout& given,
                     const TensorRef& seen) {
  const int named = static_cast<int>(pattern.extents.size());
  const int grouped = seen.rank - named;
  const int first = pattern.ellipsis ? pattern.ellipsis_at : named;
  const int lacking = std::max(named - given.rank, 0);
  const int ungrouped = seen.rank - given.rank - lacking;
  int from = 0;
  for (int axis = 0; axis < seen.rank; ++axis) {
    const bool in_group = first <= axis && axis < first + grouped;
    const int at = axis < first ? axis : axis - grouped;
    const bool is_new = in_group ? axis < first + ungrouped : at < lacking;
    if (is_new || given.shape[from] != seen.shape[axis]) {
      REQUIRE(in_group ? pattern.ellipsis_broadcasts : pattern.extents[at].broadcasts);
      REQUIRE(seen.strides[axis] == 0 && (is_new || given.shape[from] == 1));
    } else if (seen.shape[axis] > 1 && given.size() > 0) {
      REQUIRE(seen.strides[axis] == given.strides[from]);
    }
    from += is_new ? 0 : 1;
  }
  REQUIRE(from == given.rank && seen.data == given.data);
}

void call(const Kernel& kernel, const Signature& signature, Choices& choices) {
  Arena arena;
  Caller caller(kernel, choices, arena);
  std::vector<DlsValue> arguments(kernel.parameters.size());
  for (int i = 0; i < std::ssize(arguments); ++i) arguments[i] = caller.argument(i);
  std::vector<int> left_out;
  for (const int i : kernel.scalars) {
    if (arguments[i].size == DLS_ABSENT) left_out.push_back(i);
  }
  succeeds({DLS_TYPE_ERROR, DLS_VALUE_ERROR, DLS_OVERFLOW_ERROR}, [&] {
    const Plan& chosen = choose_overload(kernel, arguments.data());
    if (kernel.overloaded) {
      REQUIRE(&chosen == &kernel.plans[search_overloads(kernel, arguments.data())]);
    }
    std::map<const DlsTensor*, TensorLayout> given;
    for_each_tensor(chosen.parameters, arguments.data(), [&](int, const DlsValue& value) {
      given.emplace(value.tensor, operand_of(value));
    });
    Checker checker({kernel, chosen, arguments.data(), arena});
    checker.check();
    for_each_tensor(chosen.parameters, arguments.data(), [&](int i, const DlsValue& value) {
      if (operand_of(value).is_new) return;
      check_broadcast(signature.entries[i].brackets.back(), given.at(value.tensor),
                      operand_of(value));
    });
    for (NewOutput* output = checker.new_outputs(); output != nullptr; output = output->next) {
      output->data = nullptr;
      REQUIRE(std::int64_t(output->needed.bytes) >= size_in_bytes(*output));
      if (output->size() == 0) continue;
      std::int64_t last = 0;
      for (int axis = 0; axis < output->rank; ++axis) {
        last += (output->shape[axis] - 1) * output->strides[axis];
      }
      REQUIRE(last * itemsize(output->dtype) < std::int64_t(output->needed.bytes));
      REQUIRE(output->rule->type->row_alignment != 0 || is_dense(*output));
    }
    const Referee referee(signature, chosen, arguments.data(), left_out);
  });
}

}  // namespace

void run(std::string_view input) {
  const std::string text(input.substr(0, input.find('\0')));
  Choices choices({}, std::hash<std::string_view>()(input));
  Signature signature;
  try {
    signature = parse_signature(text);
  } catch (const SignatureError& error) {
    REQUIRE(0 <= error.column && error.column <= std::ssize(text));
  }
  std::vector<DlsType> shared;
  std::vector<DlsType> results;
  for (const Entry& entry : signature.entries) {
    const bool returned = entry.after_arrow && entry.brackets.empty();
    (returned ? results : shared).push_back(any_type(entry, choices));
  }
  const int count = choices.among({1, 1, 2, 3});
  std::vector<DlsType> types[3];
  DlsFunction functions[3];
  const DlsFunction* pointers[3];
  for (int i = 0; i < count; ++i) {
    types[i] = any_overload(shared, choices);
    pointers[i] = &(functions[i] = {sizeof(DlsFunction), std::uint16_t(shared.size()),
                                    std::uint16_t(results.size()), results.size() > 1, 0,
                                    types[i].data(), results.data(), nullptr, nullptr, 0, nullptr,
                                    0, nullptr, nullptr, nullptr});
  }
  const DlsExport entry{sizeof entry,         0,        nullptr, "f",
                        text.c_str(),         nullptr,  "f.cpp", 1,
                        std::uint32_t(count), pointers, 0};
  const DlsExport* exports[] = {&entry};
  std::optional<Kernel> kernel;
  succeeds({DLS_LOAD_ERROR}, [&] { kernel.emplace("f", exports); });
  for (int i = 0; kernel && i < 16; ++i) call(*kernel, signature, choices);
}

}  // namespace dlspan::fuzz
