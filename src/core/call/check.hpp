// The checks of one call, the same whoever the caller is.
#pragma once

#include <dlspan/abi.h>

#include <cstdint>
#include <span>
#include <string>

#include "core/signature/kernel.hpp"
#include "core/tensor/allocation.hpp"
#include "core/tensor/arena.hpp"
#include "core/tensor/overlap.hpp"
#include "core/tensor/tensor_ref.hpp"

namespace dlspan {

/// DlsValue::size of an output that the caller wants and did not give.
inline constexpr std::int64_t to_allocate = -2;

/// A tensor argument. Its extents and strides are the call's own copy.
struct Operand : TensorRef {
  Footprint footprint;
};

/// An output that is laid out and waits for the caller to set its `data` and `device`.
struct NewOutput : Operand {
  const DlsType* type;
  Requirement needed;
  NewOutput* next;
  void* owner;  ///< For the caller's own use.
};

/// Every tensor in an argument of a call is an Operand that the call owns.
inline Operand& operand_of(const DlsValue& value) {
  return *static_cast<Operand*>(const_cast<DlsTensor*>(value.tensor));
}

/// Checks arguments against a signature and works out the outputs' shapes. It runs no foreign code,
/// so the arguments cannot change under it.
class Binding {
 public:
  /// `arguments` has a value of the right kind for each parameter. Afterwards none is
  /// `to_allocate`. Throws a TypeError or a ValueError that names the kernel and the argument.
  Binding(const Kernel& kernel, const Overload& overload, DlsValue* arguments, Arena& arena);

  /// In no particular order.
  [[nodiscard]] NewOutput* new_outputs() const { return new_outputs_; }

  /// The device that the DeviceSpan arguments share, or the CPU if there is none.
  [[nodiscard]] Device device() const { return device_; }

  /// Whether a host span has managed memory, which queued work may still be using.
  [[nodiscard]] bool reads_managed_memory() const { return reads_managed_memory_; }

 private:
  struct Group {
    const std::int64_t* extents;
    int rank;  // -1 until it is bound
  };

  void bind_tensor(const TensorRule& rule, Operand& tensor);
  void bind_extent(int slot, std::int64_t extent, int parameter);
  void bind_group(int group, Extents extents, int parameter);
  void bind_device(Device device, int parameter);
  void bind_scalars();
  void bind_relations();
  void bind_family(const Family& family);
  void solve_equations(std::span<const Equation> equations);
  bool solve_equation(const Equation& equation);
  void check_layout(int parameter, Operand& tensor) const;
  void check_dtype_source(int parameter) const;
  void check_self_overlap(int parameter) const;
  void check_overlap(int written, int other) const;
  void check_overlaps() const;
  void check_all_overlaps() const;
  void plan_outputs(std::span<const int> parameters);
  void plan_output(int parameter, DlsValue& value);
  [[nodiscard]] DType dtype_from(int source) const;
  [[nodiscard]] bool may_alias(int a, int b) const;

  /// A tensor parameter's value; for a list, the item at the index that is being bound.
  [[nodiscard]] DlsValue& value_of(int parameter) const;
  [[nodiscard]] bool is_given(int parameter) const;

  // In binding_errors.cpp.
  [[nodiscard]] std::string label(int parameter) const;
  [[nodiscard]] std::string label(int parameter, std::int64_t index) const;
  [[nodiscard]] std::string size_of(int parameter, int slot) const;
  [[nodiscard]] std::string origin_of(int slot, int parameter) const;
  [[nodiscard]] std::string bound_names(const Expression& expression, int parameter) const;
  [[noreturn]] void refuse(int status, const std::string& message) const;
  [[noreturn]] void fail_tensor(const TensorRule& rule, const Operand& tensor) const;
  [[noreturn]] void fail_device(int parameter) const;
  [[noreturn]] void fail_layout(int parameter, const char* expected) const;
  [[noreturn]] void fail_alignment(int parameter, std::uint64_t alignment, const char* what) const;
  [[noreturn]] void fail_extent(int parameter, int slot) const;
  [[noreturn]] void fail_group(int parameter, int group) const;
  [[noreturn]] void fail_equation(const Equation& equation) const;
  [[noreturn]] void fail_arithmetic(const Equation& equation, const Error& error) const;
  [[noreturn]] void fail_overlap(const std::string& written, const std::string& other,
                                 bool may_be_same) const;

  const Kernel& kernel_;
  const Overload& overload_;
  DlsValue* arguments_;
  Arena& arena_;
  std::int64_t* slots_;
  Group* groups_ = nullptr;
  NewOutput* new_outputs_ = nullptr;
  std::int64_t index_ = -1;  // of the list items that are being bound
  Device device_ = cpu;
  bool reads_managed_memory_ = false;
};

}  // namespace dlspan
