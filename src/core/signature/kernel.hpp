// An exported name: its signature, checked against its functions and compiled for calls.
#pragma once

#include <dlspan/abi.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <dlspan/error.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/signature/expression.hpp"
#include "core/signature/parser.hpp"
#include "core/tensor/dtype.hpp"

namespace dlspan {

/// Where the extents of one pair of brackets go. Every extent has a slot: a name's is shared, and
/// a constant's starts out bound.
struct ShapeRule {
  std::vector<int> slots;
  int group = -1;   ///< Which `...` this has, if any.
  int leading = 0;  ///< How many of the slots stand before it.
};

/// What is the same about a parameter in every overload.
struct Param {
  std::string name;
  std::string pattern;  ///< Its brackets, for messages: "[m, n]".
  std::uint8_t kind = 0;
  bool output = false;
  bool keyword_only = false;
  bool optional = false;
  bool written = false;
  std::optional<Literal> default_value;
  ShapeRule shape;        ///< Of a tensor, or of each tensor in a list.
  int slot = -1;          ///< Takes an integer's value, or a list's length.
  int group = -1;         ///< Takes the items of a list of integers.
  int dtype_source = -1;  ///< The parameter whose dtype this tensor has.
  std::vector<int> aliases;

  [[nodiscard]] bool is_list() const { return kind == DLS_KIND_TENSOR_LIST; }
  [[nodiscard]] bool holds_tensors() const { return kind == DLS_KIND_TENSOR || is_list(); }

  /// For messages: "x", or "xs[2]" for an item of a list.
  [[nodiscard]] std::string label(std::int64_t index = -1) const {
    return is_list() && index >= 0 ? concat(name, "[", index, "]") : name;
  }
};

/// An extent that is written as an expression: `slots[slot] == expression`.
struct Equation {
  int slot;
  int parameter;
  Expression expression;
};

/// The tensor lists that share a length. Names that only they use bind anew for each index.
struct Family {
  int length_slot;
  std::vector<int> parameters;
  std::vector<Equation> equations;
};

/// What one overload asks of one tensor, gathered where a call reads it.
struct TensorRule {
  DType dtype;            ///< All zero for any.
  std::uint32_t devices;  ///< A bit for each device type.
  std::uint8_t parameter;
  std::uint8_t min_rank;
  std::uint8_t max_rank;
  bool written;
  /// Whether every row-major tensor that is aligned for its elements has the right layout.
  bool takes_row_major;
  std::uint32_t misalignment;  ///< The address bits that such a tensor has clear.
  const ShapeRule* shape;

  [[nodiscard]] bool takes(Device device) const { return (devices >> (device.type & 31) & 1) != 0; }
};

struct Overload {
  const DlsFunction* function;
  std::vector<TensorRule> rules;  ///< By parameter. Only those of tensors and their lists count.
  std::vector<DlsValue> defaults;
  bool uses_device = false;
  bool has_results = false;  ///< Outputs or returned values.

  [[nodiscard]] const DlsType& type(int parameter) const { return function->parameters[parameter]; }
};

/// Immutable once built, and so safe to share between threads.
struct Kernel {
  /// Joins the exports that share `name`. Throws a load error that points at what does not fit.
  Kernel(std::string name, std::span<const DlsExport* const> exports);
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;

  std::string name;
  std::string signature;
  std::string doc;
  bool keeps_gil = false;

  std::vector<Param> parameters;  ///< The inputs, then the outputs.
  int positional_count = 0;
  int input_count = 0;
  /// The outputs' names, then those of the returned values, where these form a named tuple.
  std::vector<std::string> result_names;
  std::vector<Overload> overloads;
  bool overloaded = false;

  // Indices of parameters, so that a call loops only over what it has.
  std::vector<int> tensors;
  std::vector<int> written_tensors;
  std::vector<int> tensor_lists;
  std::vector<int> dtypes;
  std::vector<int> scalars;  ///< All the rest.
  std::vector<int> sizing_scalars;
  std::vector<int> dtype_followers;
  /// The tensors and lists whose dtypes and devices, with the DType arguments, choose an overload.
  std::vector<int> deciders;

  std::vector<std::int64_t> initial_slots;
  std::vector<std::string> slot_names;
  std::vector<std::string> group_names;
  /// Slots and groups from these on belong to the families.
  int first_local_slot = 0;
  int first_local_group = 0;
  std::vector<Equation> equations;
  std::vector<Family> families;
  /// Whether a call has more to bind than its tensors' own extents.
  bool has_relations = false;

  /// Remembers which overload a set of dtypes and devices chose.
  mutable std::array<std::atomic<std::uint64_t>, 256> choices{};
};

constexpr bool is_number(const DlsType& type) {
  return type.kind == DLS_KIND_INTEGER || type.kind == DLS_KIND_REAL || type.kind == DLS_KIND_BOOL;
}

/// Whether an integer of type `dtype` holds `value`.
constexpr bool fits(DType dtype, std::int64_t value) {
  if (dtype.code == DLS_UINT) return value >= 0 && (dtype.bits == 64 || value >> dtype.bits == 0);
  const std::int64_t sign = value >> (dtype.bits - 1);
  return sign == 0 || sign == -1;
}

/// A type in the manual's words: "float32 tensor", "list of int64".
std::string to_string(const DlsType& type);

}  // namespace dlspan
