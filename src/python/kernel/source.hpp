// A call's Python arguments, as a source for `gather`.
#pragma once

#include <cstdint>
#include <string>

#include "core/call/gather.hpp"
#include "python/interop/reading.hpp"
#include "python/interop/registry.hpp"
#include "python/kernel/object.hpp"
#include "python/kernel/scalars.hpp"

namespace dlspan::python {

/// As `for_each_reading`, and names the argument in what `step` throws.
void for_each_named(const Call& call, const auto& step) {
  for_each_reading(call, [&](Reading& reading) {
    try {
      step(reading);
    } catch (const std::exception&) {
      const int parameter = reading.rule->parameter;
      const bool in_list = call.kernel.parameters[parameter].is_list();
      rethrow_at(place_of(call.kernel, parameter, in_list ? reading.index : -1));
    }
  });
}

/// All but the tensors, for any source whose arguments are Python objects.
class ObjectSource {
 public:
  static constexpr const char* none_name = "NoneType";
  [[noreturn]] static void rethrow_at(const std::string& place) { python::rethrow_at(place); }

  ObjectSource(const Kernel& kernel, Objects objects, Arena& arena)
      : kernel_(kernel), objects_(objects), arena_(arena) {}

  [[nodiscard]] Objects objects() const { return objects_; }

  [[nodiscard]] Given given(int parameter) const {
    PyObject* object = objects_[parameter];
    if (object == nullptr) return Given::nothing;
    if (object == Py_None) return Given::none;
    if (!PyBool_Check(object)) return Given::something;
    return object == Py_True ? Given::yes : Given::no;
  }

  std::int64_t open_list(int parameter);
  static void settle_numbers(DlsValue* /*values*/) {}

  [[gnu::always_inline]] DlsValue scalar(int parameter, const DlsType& type) {
    PyObject* object = objects_.items[parameter];
    if (DlsValue value; read_plain_scalar(object, type, value)) [[likely]] {
      return value;
    }
    if (type.kind != DLS_KIND_OBJECT) return read_other(parameter, type);
    // The overloads agree on the class.
    Instance& instance = to_instance(object, *kernel_.plans.front().function->classes[parameter]);
    return {.object = &instance, .size = 0};
  }

 protected:
  [[nodiscard]] PyObject* tensor_object(int parameter, int index) const {
    return index < 0 ? objects_.items[parameter] : PyTuple_GET_ITEM(list_, index);
  }

  DlsValue read_other(int parameter, const DlsType& type);

  const Kernel& kernel_;
  Objects objects_;
  Arena& arena_;
  PyObject* list_;  // the one that is open
  bool ran_python_ = false;
};

/// Real tensors, each through the reader of its type. It borrows where it can.
class TensorSource : public ObjectSource {
 public:
  using ObjectSource::ObjectSource;

  /// A bool is a number like any other, where one may stand for a tensor.
  [[nodiscard]] Given given(int parameter) const {
    const Given found = ObjectSource::given(parameter);
    const bool is_bool = found == Given::yes || found == Given::no;
    return is_bool && kernel_.parameters[parameter].takes_number ? Given::something : found;
  }

  /// Once all the tensors are read: gives the numbers among them their dtypes and values.
  void settle_numbers(DlsValue* values) {
    if (untyped_numbers_ != 0) type_numbers(values);
  }

  /// For a tensor that was just read, when the overload is known. False if it is a number whose
  /// dtype has to wait for the others.
  bool settle_number(const TensorRule& rule, Operand& tensor) {
    if (untyped_numbers_ == 0 || tensor.dtype != DType{}) return true;
    if (rule.dtype_mask == 0 || rule.on_device) return false;
    type_number(static_cast<Reading&>(tensor), rule.type->dtype);
    return true;
  }

  /// The overload, if the deciders' readers and the kernel's memory tell it before any tensor is
  /// read. The dtypes must have been.
  [[nodiscard]] const Plan* foresee(const DlsValue* values) const {
    if (!kernel_.overloaded) return kernel_.plans.data();
    OverloadKey key(kernel_, values);
    for (const int i : kernel_.deciders) {
      const Reader* reader = known_reader(i);
      const std::uint64_t kind = reader != nullptr ? reader->kind(objects_.items[i]) : 0;
      if (kind == 0 && given(i) == Given::something) return nullptr;
      key.add(kind);
    }
    return key.recall();
  }

  /// As `Reader::bind`.
  [[gnu::always_inline]] const TensorRule* bind(const TensorRule* rule, RoomyReading* room,
                                                Checker& checker, Watchers heeded) {
    const Reader* reader = known_reader(rule->parameter);
    if (reader == nullptr) return rule;
    tracks_writes_ |= reader->tracks_writes;
    return reader->bind(rule, objects_, room, checker, heeded);
  }

  /// Whether one of the `heeded` is watching a tensor that its reader did not bind.
  [[nodiscard]] bool is_watched(int parameter, Watchers heeded) {
    if (given(parameter) != Given::something) return false;
    PyObject* const* object = objects_.items + parameter;
    return reader_of(*object).watchers({object, 1}, heeded) != 0;
  }

  [[gnu::always_inline]] Operand& tensor(int parameter, int index) {
    Reading& reading = start_reading(parameter, index);
    if (!borrow(reading)) [[unlikely]] {
      hold(reading);
    }
    return reading;
  }

  /// Whether Python code may have changed a tensor that was borrowed.
  [[nodiscard]] bool ran_python() const { return ran_python_; }

  /// Whether any of the readers does.
  [[nodiscard]] bool tracks_writes() const { return tracks_writes_; }

  /// Reads anew what was borrowed, until every description is from after the last Python code.
  void read_again(const Call& call, bool may_borrow = true);

 protected:
  [[gnu::always_inline]] Reading& start_reading(int parameter, int index) {
    PyObject* object = tensor_object(parameter, index);
    const Reader* reader = &reader_of(object);
    Reading& reading = *arena_.take<Reading>();
    reading.rule = &kernel_.plans.front().rules[parameter];  // All overloads write to the same.
    reading.index = index;
    tracks_writes_ |= reader->tracks_writes;
    reading.is_new = false;
    reading.start(object, *reader);
    return reading;
  }

  [[gnu::always_inline]] bool borrow(Reading& reading) {
    return reading.reader->borrow(reading.object, reading, arena_, reading.rule->written);
  }

  void hold(Reading& reading);

  bool tracks_writes_ = false;
  std::uint8_t untyped_numbers_ = 0;

 private:
  void start_number(Reading& reading);
  void type_number(Reading& reading, DType dtype);
  void type_numbers(DlsValue* values);

  [[gnu::always_inline]] const Reader& reader_of(PyObject* object) {
    if (const Reader* reader = cached_reader(Py_TYPE(object))) [[likely]] {
      return *reader;
    }
    ran_python_ = true;
    return choose_reader(Py_TYPE(object));
  }

  [[nodiscard, gnu::always_inline]] const Reader* known_reader(int parameter) const {
    PyObject* object = objects_[parameter];
    return object != nullptr ? cached_reader(Py_TYPE(object)) : nullptr;
  }
};

}  // namespace dlspan::python
