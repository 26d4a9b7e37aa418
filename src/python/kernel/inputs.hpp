// From a call's Python arguments to values of the C ABI.
#pragma once

#include <cstdint>

#include "core/kernel/binding.hpp"
#include "core/kernel/overloads.hpp"
#include "python/kernel/kernel_object.hpp"
#include "python/kernel/scalars.hpp"
#include "python/readers/registry.hpp"
#include "python/support/function.hpp"

namespace dlspan::python {

/// A tensor that the caller gave.
struct Reading : Operand {
  PyObject* object;
  const Reader* reader;
  Claim* claim;  ///< Null if the description is borrowed.
  Reading* previous;
  int parameter;
  int index;  ///< In its list, or -1.
};

/// Reads every argument and chooses the overload. All Python code that the arguments can run has
/// run by the time that the constructor returns, and every description is from after it.
class Inputs {
 public:
  [[gnu::always_inline]] Inputs(const KernelState& state, const Arguments& arguments, Arena& arena)
      : kernel(state.kernel),
        objects(arguments.values),
        values(arena.take<DlsValue>(state.parameter_count)),
        arena_(arena) {
    if (arguments.keywords != nullptr || arguments.positional != kernel.positional_count ||
        std::size_t(arguments.positional) != state.parameter_count) {
      match_names(state, arguments);
    }
    for (const int i : kernel.tensors) {
      PyObject* object = objects[i];
      if (object == nullptr || object == Py_None || object == Py_True || object == Py_False) {
        values[i].size = read_nothing(i);
      } else {
        values[i].tensor = read_tensor(object, i, -1);
        values[i].size = 0;
      }
    }
    if (kernel.has_lists_or_dtypes) read_lists_and_dtypes();
    overload = &choose_overload(kernel, values);
    for (const int i : kernel.scalars) {
      if (objects[i] == nullptr || !read_plain_scalar(objects[i], overload->type(i), values[i])) {
        read_other(i, *overload);
      }
    }
    if (ran_python_) borrow_again();
  }

  /// Tells each producer that wants to know that the kernel will write.
  void mark_written() const {
    for (const Reading* reading = last; reading != nullptr; reading = reading->previous) {
      if (reading->reader->tracks_writes && kernel.parameters[reading->parameter].written) {
        reading->reader->mark_written(reading->object);
      }
    }
  }

  const Kernel& kernel;
  PyObject* const* objects;  ///< By parameter; null where nothing was passed.
  DlsValue* values;
  const Overload* overload;
  Reading* last = nullptr;  ///< The tensors, backwards.
  PyObject* like = nullptr;
  const Framework* like_framework = nullptr;

 private:
  [[gnu::always_inline]] Reading* read_tensor(PyObject* object, int parameter, int index) {
    Reading& reading = *arena_.take<Reading>();
    reading.object = object;
    reading.reader = cached_reader(Py_TYPE(object));
    reading.claim = nullptr;
    reading.previous = std::exchange(last, &reading);
    reading.parameter = parameter;
    reading.index = index;
    if (reading.reader == nullptr || !borrow(reading)) [[unlikely]] {
      read_slowly(reading);
    }
    return &reading;
  }

  [[gnu::always_inline]] bool borrow(Reading& reading) {
    try {
      return reading.reader->borrow(reading.object, reading, arena_,
                                    kernel.parameters[reading.parameter].written);
    } catch (const std::exception&) {
      rethrow_for(reading.parameter, reading.index);
    }
  }

  void match_names(const KernelState& state, const Arguments& arguments);
  [[nodiscard]] std::int64_t read_nothing(int parameter) const;
  void read_slowly(Reading& reading);
  void read_lists_and_dtypes();
  void read_other(int parameter, const Overload& chosen);
  void borrow_again();
  [[noreturn]] void rethrow_for(int parameter, int index) const;

  Arena& arena_;
  bool ran_python_ = false;
};

}  // namespace dlspan::python
