// The usual call, compiled once for each reader that has one: row-major host tensors of one
// framework, and Python's own numbers. It makes the same checks as the general call, but can only
// say yes. At the first doubt, and before it has any effect, it leaves the call to
// `call_in_general`.
#pragma once

#include <cstdint>
#include <cstring>

#include "core/call/overloads.hpp"
#include "python/cpython/gil.hpp"
#include "python/interop/framework.hpp"
#include "python/interop/registry.hpp"
#include "python/kernel/kernel_object.hpp"
#include "python/kernel/scalars.hpp"

namespace dlspan::python {

/// The part of a shortcut that is the same for every reader.
struct ShortcutFrame {
  struct Tensor {
    DlsTensor described;
    std::uintptr_t begin;
    std::uintptr_t end;
    std::int64_t shape[Shortcut::max_rank];
    std::int64_t strides[Shortcut::max_rank];
  };

  [[gnu::always_inline]] bool match(Shortcut::Match where, std::int64_t number) {
    slots[where.store] = number;
    return slots[where.compare] == number;
  }

  [[gnu::always_inline]] bool admit(const Shortcut::Step& step, const Glimpse& seen,
                                    Tensor& tensor) {
    const auto address = reinterpret_cast<std::uintptr_t>(seen.data);
    if (seen.kind != step.kind || (address & step.misalignment) != 0 ||
        (seen.readonly && step.written) ||
        (seen.rank != step.fixed_rank && !admit_group(step, seen.rank))) [[unlikely]] {
      return false;
    }
    describe(step, seen.data, seen.rank, tensor);
    tensor.begin = address;
    std::int64_t size = 1;
    const Shortcut::Match* where = step.axes.data();
    for (std::int64_t axis = seen.rank - 1; axis >= 0; --axis) {
      const std::int64_t extent = seen.shape[axis];
      if (!match(*where++, extent) ||
          (seen.strides != nullptr && seen.strides[axis] != size && extent != 1)) [[unlikely]] {
        return false;
      }
      tensor.shape[axis] = extent;
      tensor.strides[axis] = size;
      size = static_cast<std::int64_t>(std::uint64_t(size) * extent);
    }
    tensor.end = tensor.begin + size * step.item_bytes;
    return size != 0;
  }

  [[gnu::always_inline]] bool admit_group(const Shortcut::Step& step, std::int64_t rank) {
    return step.low_rank <= rank && rank <= step.top_rank && match(step.grouped, rank - step.named);
  }

  [[gnu::always_inline]] void describe(const Shortcut::Step& step, void* data, std::int64_t rank,
                                       Tensor& tensor) {
    DlsTensor& described = tensor.described;
    described.data = data;
    described.device = cpu;
    described.rank = static_cast<int>(rank);
    std::memcpy(&described.dtype, &step.kind, sizeof(DType));
    described.shape = tensor.shape;
    described.strides = tensor.strides;
    described.byte_offset = 0;
    values[step.parameter] = {.tensor = &described, .size = 0};
  }

  bool admit_scalars(const Kernel& kernel, const Overload& overload, Objects objects);
  bool bind_scalars(const Kernel& kernel);
  bool settle_equations(const Kernel& kernel);
  bool admit_nothing(const Kernel& kernel, const Shortcut::Step& step, PyObject* object,
                     Tensor& tensor);
  Ref run_with_result(const KernelState& state, const Shortcut& plan, Objects objects,
                      const Framework& framework);

  [[gnu::always_inline]] void run(const KernelState& state, const Shortcut& plan,
                                  DlsValue* result) const {
    const DlsFunction& function = *plan.function;
    int status = DLS_OK;
    if (state.release_gil.load(std::memory_order_relaxed)) {
      const GilRelease unlocked;
      status = function.call(&function, &plan.context, values, result);
    } else {
      status = function.call(&function, &plan.context, values, result);
    }
    if (status != DLS_OK) throw_python_error();
  }

  DlsValue values[Shortcut::max_parameters];
  std::int64_t slots[Shortcut::max_slots];
  Tensor tensors[Shortcut::max_parameters];  ///< In the order of the steps.
  std::size_t new_bytes;                     ///< Of the output, if it is to be allocated.
};

/// See `take_shortcut`.
template <auto Look, class Final>
class ShortcutCall {
 public:
  ShortcutCall(const Final& reader, const KernelState& state, Objects objects)
      : reader_(reader),
        state_(state),
        objects_(objects),
        type_(Py_TYPE(objects.items[state.shortcuts.first_tensor])) {}

  [[gnu::always_inline]] Ref operator()(ShortcutFrame& frame) const {
    const Shortcut* plan = choose();
    if (plan == nullptr || !admit(*plan, frame)) [[unlikely]] {
      return Ref::steal(call_in_general(state_, objects_, nullptr));
    }
    if constexpr (!std::is_same_v<decltype(&Final::mark_written),
                                  decltype(&Reader::mark_written)>) {
      for (const int i : plan->written) {
        if (is_given(objects_[i])) reader_.mark_written(objects_[i]);
      }
    }
    if (plan->has_result) return frame.run_with_result(state_, *plan, objects_, *reader_.framework);
    frame.run(state_, *plan, nullptr);
    return none();
  }

 private:
  [[gnu::always_inline]] bool glimpse(PyObject* object, Glimpse& seen, bool writes) const {
    return object != nullptr &&
           (Py_TYPE(object) == type_ || cached_reader(Py_TYPE(object)) == &reader_) &&
           (reader_.*Look)(object, seen, writes);
  }

  [[nodiscard, gnu::always_inline]] const Shortcut* choose() const {
    const Kernel& kernel = state_.kernel;
    int index = 0;
    if (kernel.overloaded) {
      ChoiceKey key;
      for (const int i : kernel.deciders) {
        Glimpse seen;
        key.add(glimpse(objects_[i], seen, false) ? seen.kind : 0);
      }
      index = key.recall(kernel);
      if (index < 0) return nullptr;
    }
    const auto& plan = state_.shortcuts.by_overload[index];
    return plan ? &*plan : nullptr;
  }

  [[gnu::always_inline]] bool admit(const Shortcut::Step& step, ShortcutFrame& frame,
                                    ShortcutFrame::Tensor& tensor) const {
    Glimpse seen;
    return glimpse(objects_[step.parameter], seen, step.written) && frame.admit(step, seen, tensor);
  }

  [[gnu::always_inline]] bool admit(const Shortcut& plan, ShortcutFrame& frame) const {
    const Kernel& kernel = state_.kernel;
    if (plan.has_scalars && !frame.admit_scalars(kernel, *plan.overload, objects_)) return false;
    if (plan.has_relations && !frame.bind_scalars(kernel)) return false;
    ShortcutFrame::Tensor* tensor = frame.tensors;
    for (const Shortcut::Step& step : plan.required) {
      if (!admit(step, frame, *tensor++)) return false;
    }
    if (plan.has_relations && !frame.settle_equations(kernel)) return false;
    for (const Shortcut::Step& step : plan.optional) {
      PyObject* object = objects_[step.parameter];
      if (is_given(object) ? !admit(step, frame, *tensor)
                           : !frame.admit_nothing(kernel, step, object, *tensor)) {
        return false;
      }
      ++tensor;
    }
    for (const auto [a, b] : plan.pairs) {
      if (frame.tensors[a].begin < frame.tensors[b].end &&
          frame.tensors[b].begin < frame.tensors[a].end) {
        return false;
      }
    }
    return true;
  }

  const Final& reader_;
  const KernelState& state_;
  Objects objects_;
  PyTypeObject* type_;
};

/// `Look` is a member `bool (PyObject*, Glimpse&, bool writes) const` of a final reader. It runs
/// none of the object's hooks, and declines whatever the reader would refuse.
template <auto Look, class Final>
[[gnu::always_inline]] inline PyObject* take_shortcut(const Final& reader, const KernelState& state,
                                                      Objects objects) {
  return guarded([&]() __attribute__((always_inline)) {
    ShortcutFrame frame;
    return ShortcutCall<Look, Final>(reader, state, objects)(frame);
  });
}

}  // namespace dlspan::python
