// What a call needs to know about one overload, worked out at load.
#pragma once

#include <dlspan/abi.h>

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "core/signature/abi_types.hpp"

namespace dlspan {

/// Where the extents of one pair of brackets go. Every extent has a slot: a name's is shared, and
/// a constant's starts out bound.
struct ShapeRule {
  std::vector<int> slots;
  int group = -1;                        ///< Which `...` this has, if any.
  int leading = 0;                       ///< How many of the slots stand before it.
  std::uint64_t broadcasting_slots = 0;  ///< A bit for each that has a '#'.
  bool group_broadcasts = false;

  [[nodiscard]] bool broadcasts() const { return broadcasting_slots != 0 || group_broadcasts; }
  [[nodiscard]] bool broadcasts_at(int i) const { return (broadcasting_slots >> i & 1) != 0; }
  [[nodiscard]] int named() const { return static_cast<int>(slots.size()); }

  /// As in NumPy, a tensor may lack leading axes that broadcast.
  [[nodiscard]] int least_rank() const { return named() - std::countr_one(broadcasting_slots); }
};

/// A rank and the bits of a dtype in one word.
constexpr std::uint64_t head_of(std::int64_t rank, std::uint32_t dtype) {
  return static_cast<std::uint32_t>(rank) | std::uint64_t{dtype} << 32;
}

/// What one overload asks of one tensor, in the form that is quickest to compare. The rule
/// of a tensor that broadcasts has no extents to bind, since they wait for the other arguments'.
struct TensorRule {
  std::uint64_t usual_head;  ///< The `head_of` its dtype and its least rank.
  std::uint32_t dtype_bits;
  std::uint32_t dtype_mask;    ///< For any dtype, the bit of a record, which it does not take.
  std::uint32_t devices;       ///< A bit for each device type.
  std::uint32_t item_bytes;    ///< 0 for any dtype, and so is the next.
  std::uint32_t misalignment;  ///< The address bits that are clear in an aligned element.
  int parameter;
  int min_rank;
  int max_rank;
  int named;  ///< The number of `slots`.
  int leading;
  int group;
  bool written;
  bool output;
  bool on_device;
  bool has_like;
  bool is_whole_bytes;  ///< It has a dtype, and that is not packed.
  // For a tensor that is aligned for its elements, whether it is enough:
  bool takes_row_major;    ///< to be row-major,
  bool takes_unit_stride;  ///< to have a last stride of 1,
  bool takes_any_strides;  ///< or nothing more.
  const int* slots;
  const DlsType* type;

  [[nodiscard]] bool is_typed() const { return dtype_bits != 0; }
  [[nodiscard]] bool takes_bits(std::uint32_t dtype) const {
    return (dtype & dtype_mask) == dtype_bits;
  }
  [[nodiscard]] bool takes(DType dtype) const { return takes_bits(bits_of(dtype)); }
  [[nodiscard]] bool takes(Device device) const { return (devices >> (device.type & 31) & 1) != 0; }
  [[nodiscard]] bool takes_rank(std::int64_t rank) const {
    return min_rank <= rank && rank <= max_rank;
  }
};

struct Plan {
  struct Callback;

  /// Takes the function's types, with what they leave to be assumed filled in.
  explicit Plan(const DlsFunction& planned);

  /// For the next parameter. `shape` must outlive the plan.
  void add_rule(const ShapeRule& shape, bool output, bool has_like);

  /// The rules of the tensors that are in no list. After them stands one for no parameter at all.
  [[nodiscard]] std::span<const TensorRule> singles() const {
    return {singles_.begin(), singles_.end() - 1};
  }

  [[nodiscard]] const DlsType& type(int parameter) const { return parameters[parameter]; }

  const DlsFunction* function;
  std::vector<DlsType> parameters;
  std::vector<DlsType> results;
  std::vector<TensorRule> rules;  ///< By parameter. Only those of tensors and their lists count.
  std::vector<DlsValue> defaults;
  /// The host parameters that may be bools and need each byte to be 0 or 1, the written ones first.
  std::vector<int> strict_bools;
  std::vector<Callback> callbacks;
  bool has_strict_bools = false;
  bool uses_device = false;
  bool has_results = false;  ///< Outputs or returned values.
  bool returns_host_tensor = false;
  bool has_objects = false;      ///< As parameters or results.
  bool returns_objects = false;  ///< New ones.
  bool has_callbacks = false;
  bool is_wrapped = false;       ///< Its function is dlspan's own, and runs another library's.
  bool is_plain = true;          ///< It has no results, device, objects or callbacks.
  bool is_plain_method = false;  ///< The same but for one object, and it takes no context.

 private:
  int object_count_ = 0;
  std::vector<TensorRule> singles_ = std::vector<TensorRule>(1);
};

struct Plan::Callback {
  int parameter;
  Plan type;  ///< Only its parameters and results count.
};

}  // namespace dlspan
