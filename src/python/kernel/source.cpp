#include "python/kernel/source.hpp"

#include <algorithm>

#include "python/kernel/numbers.hpp"

namespace dlspan::python {
namespace {

bool is_plain_number(PyObject* object) {
  return PyLong_CheckExact(object) || PyFloat_CheckExact(object) || PyComplex_CheckExact(object);
}

}  // namespace

std::int64_t ObjectSource::open_list(int parameter) {
  PyObject* list = objects_.items[parameter];
  ran_python_ |= !PyList_CheckExact(list) && !PyTuple_CheckExact(list);
  list_ = arena_.make<Ref>(freeze_list(list, "tensors"));
  return PyTuple_GET_SIZE(list_);
}

DlsValue ObjectSource::read_other(int parameter, const DlsType& type) {
  PyObject* object = objects_.items[parameter];
  bool is_plain =
      (is_plain_number(object) || PyUnicode_CheckExact(object)) && type.kind != DLS_KIND_DTYPE;
  if (PyTuple_CheckExact(object) || PyList_CheckExact(object)) {
    const ObjectLock lock(object);
    is_plain = std::ranges::all_of(
        std::span(PySequence_Fast_ITEMS(object), PySequence_Fast_GET_SIZE(object)),
        is_plain_number);
  }
  ran_python_ |= !is_plain;
  return read_scalar(object, kernel_.parameters[parameter], type, arena_);
}

void TensorSource::start_number(Reading& reading) {
  auto* room = arena_.take<std::byte>(2 * number_bytes);
  auto* no_axes = arena_.take<std::int64_t>(0);
  static_cast<TensorRef&>(reading) = {
      {align_up(room, number_bytes), cpu, 0, DType{}, no_axes, no_axes, 0}, true};
  reading.claim = &arena_.make<Claim>();
  ++untyped_numbers_;
}

void TensorSource::type_number(Reading& reading, DType dtype) try {
  store_number(reading.object, dtype, reading);
  --untyped_numbers_;
} catch (const std::exception&) {
  rethrow_at(place_of(kernel_, reading.rule->parameter, -1));
}

void TensorSource::type_numbers(DlsValue* values) {
  for (const int i : kernel_.broadcasters) {
    if (values[i].size != 0 || values[i].tensor->dtype != DType{}) continue;
    type_number(static_cast<Reading&>(operand_of(values[i])), dtype_of_number(kernel_, values, i));
  }
}

void TensorSource::hold(Reading& reading) {
  if (kernel_.parameters[reading.rule->parameter].takes_number && is_number(reading.object)) {
    return start_number(reading);
  }
  ran_python_ |= reading.reader->may_run_hooks();
  reading.claim = &arena_.make<Claim>();
  reading.reader->read(reading.object, reading, *reading.claim,
                       {arena_, reading.rule->written, nullptr});
}

// One argument's hook may have resized or rebound another. Each round that runs more hooks leaves
// fewer tensors borrowed, so this ends.
void TensorSource::read_again(const Call& call, bool may_borrow) {
  do {
    ran_python_ = false;
    for_each_named(call, [&](Reading& reading) {
      if (reading.claim == nullptr && !(may_borrow && borrow(reading))) hold(reading);
    });
  } while (ran_python_);
}

}  // namespace dlspan::python
