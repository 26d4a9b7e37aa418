// The tensors that a call has read.
#pragma once

#include "core/call/operand.hpp"
#include "python/interop/reader.hpp"

namespace dlspan::python {

/// A tensor that the caller gave.
struct Reading : Operand {
  /// Once it has passed its checks: tells a producer that wants to know if it is to be written.
  void mark_written() const {
    if (rule->written && reader->tracks_writes) reader->mark_written(object);
  }

  void start(PyObject* of, const Reader& by) {
    object = of;
    reader = &by;
    claim = nullptr;
  }

  PyObject* object;
  const Reader* reader;
  Claim* claim;  ///< Null while the description is borrowed.
  int index;     ///< In its list, if it is in one.
};

/// With room for its own axes.
struct RoomyReading : Reading {
  static constexpr int max_rank = 5;
  std::int64_t axes[2 * max_rank];
};

/// Calls `visit` for each tensor that the caller gave, in order.
template <class Visit>
[[gnu::always_inline]] inline void for_each_reading(const Call& call, Visit visit) {
  for (const int parameter : call.kernel.tensors) {
    const DlsValue& value = call.values[parameter];
    const bool is_list = call.plan.type(parameter).kind == DLS_KIND_TENSOR_LIST;
    const DlsValue* items = is_list ? value.items : &value;
    for (std::int64_t i = 0, count = is_list ? value.size : value.size + 1; i < count; ++i) {
      Operand& tensor = operand_of(items[i]);
      if (!tensor.is_new) visit(static_cast<Reading&>(tensor));
    }
  }
}

}  // namespace dlspan::python
