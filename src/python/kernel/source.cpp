#include "python/kernel/source.hpp"

#include <algorithm>

#include "python/kernel/numbers.hpp"

namespace dlspan::python {
namespace {

bool is_plain_number(PyObject* object) {
  return PyLong_CheckExact(object) || PyFloat_CheckExact(object) || PyComplex_CheckExact(object);
}

}  // namespace

bool is_plain_data(PyObject* object) {
  if (!PyTuple_CheckExact(object) && !PyList_CheckExact(object))
    return is_plain_number(object) || PyUnicode_CheckExact(object);
  const ObjectLock lock(object);
  return std::ranges::all_of(
      std::span(PySequence_Fast_ITEMS(object), PySequence_Fast_GET_SIZE(object)), is_plain_number);
}

bool read_known_scalar(PyObject* object, const DlsType& type, DlsValue& value) {
  const Reader* reader = cached_reader(Py_TYPE(object));
  Number number;
  if (reader == nullptr || reader->read_number(object, number) == DType{}) return false;
  value.size = 0;
  if (type.kind == DLS_KIND_REAL) {
    value.real = number.real;
    return number.kind == NumberKind::integer || number.kind == NumberKind::real;
  }
  value.integer = std::int64_t(number.bits);
  if (type.kind == DLS_KIND_BOOL) return number.kind == NumberKind::boolean;
  return type.kind == DLS_KIND_INTEGER && number.kind == NumberKind::integer &&
         (value.integer < 0) == (number.real < 0) && fits(type.dtype, value.integer);
}

std::int64_t ObjectSource::open_list(int parameter) {
  PyObject* list = objects_.items[parameter];
  ran_python_ |= !PyList_CheckExact(list) && !PyTuple_CheckExact(list);
  list_ = arena_.make<Ref>(freeze_list(list, "tensors"));
  listed_ = nullptr;
  return PyTuple_GET_SIZE(list_);
}

DlsValue ObjectSource::read_other(int parameter, const DlsType& type) {
  PyObject* object = objects_.items[parameter];
  if (type.kind == DLS_KIND_CALLBACK) return {.object = object, .size = 0};
  if (DlsValue value; read_known_scalar(object, type, value)) return value;
  const bool is_plain = type.kind != DLS_KIND_DTYPE && is_plain_data(object);
  ran_python_ |= !is_plain;
  // For the next time, if it is one of NumPy's scalars.
  if (Scalar scalar; !is_plain) read_number(object, scalar);
  return read_scalar(object, kernel_.parameters[parameter], type, arena_);
}

void TensorSource::hold(Reading& reading) {
  ran_python_ |= reading.reader->may_run_hooks();
  reading.imported = &arena_.make<ImportState>();
  reading.reader->read(reading.object, reading, *reading.imported,
                       {arena_, reading.rule->written, nullptr});
}

// One argument's hook may have resized or rebound another. Each round that runs more hooks leaves
// fewer tensors borrowed, so this ends.
void TensorSource::read_again(const Call& call, bool may_borrow) {
  do {
    ran_python_ = false;
    for_each_named(call, [&](Reading& reading) {
      if (reading.imported == nullptr && !(may_borrow && borrow(reading))) hold(reading);
    });
  } while (ran_python_);
}

}  // namespace dlspan::python
