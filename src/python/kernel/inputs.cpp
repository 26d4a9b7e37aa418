#include "python/kernel/inputs.hpp"

#include "core/call/overloads.hpp"
#include "python/cpython/function.hpp"
#include "python/interop/framework.hpp"
#include "python/interop/registry.hpp"
#include "python/kernel/scalars.hpp"

namespace dlspan::python {

Inputs::Inputs(const Kernel& called, Objects given, PyObject* like_argument, Arena& arena)
    : kernel(called),
      objects(given),
      like(like_argument),
      values(arena.take<DlsValue>(called.parameters.size())),
      overload(called.overloads.data()),
      arena_(arena) {
  try {
    if (like != nullptr) like_framework = &to_framework(like);
  } catch (const std::exception&) {
    rethrow_at(concat(kernel.name, "(): like"));
  }
  for (const int i : kernel.dtypes) read_other(i);
  ran_python_ = false;  // Nothing is borrowed yet.
  for (const int i : kernel.tensors) {
    if (!read_nothing(i)) values[i] = {.tensor = read_tensor(objects[i], i, -1), .size = 0};
  }
  for (const int i : kernel.tensor_lists) {
    if (!read_nothing(i)) read_list(i);
  }
  if (kernel.overloaded) overload = &choose_overload(kernel, values);
  for (const int i : kernel.scalars) {
    if (objects[i] == nullptr || !read_plain_scalar(objects[i], overload->type(i), values[i])) {
      read_other(i);
    }
  }
  if (ran_python_) borrow_again();
}

void Inputs::mark_written() const {
  for (const Reading* reading = last; reading != nullptr; reading = reading->previous) {
    if (reading->reader->tracks_writes && overload->rules[reading->parameter].written) {
      reading->reader->mark_written(reading->object);
    }
  }
}

/// Takes a tensor or a list that is left out, None, or asked for with True, or refuses that.
inline bool Inputs::read_nothing(int parameter) {
  PyObject* object = objects[parameter];
  if (is_given(object) && !PyBool_Check(object)) return false;
  const Param& declared = kernel.parameters[parameter];
  std::int64_t& size = values[parameter].size;
  if (declared.output && declared.optional) {
    size = object == Py_True ? to_allocate : std::int64_t{DLS_ABSENT};
    return true;
  }
  if (object == nullptr && !declared.output && !declared.default_value) {
    fail_missing(kernel.name, declared.name);
  }
  size = declared.output ? to_allocate : std::int64_t{DLS_ABSENT};
  if (!is_given(object) && (declared.output || declared.optional)) return true;
  fail(DLS_TYPE_ERROR, kernel.name, "(): ", declared.name, ": expected ",
       declared.is_list() ? "a list of tensors" : "a tensor", ", got ", type_name(object));
}

inline bool Inputs::borrow(Reading& reading) {
  try {
    return reading.reader->borrow(reading.object, reading, arena_,
                                  overload->rules[reading.parameter].written);
  } catch (const std::exception&) {
    rethrow_for(reading.parameter, reading.index);
  }
}

inline Reading* Inputs::read_tensor(PyObject* object, int parameter, int index) {
  const Reader* reader = cached_reader(Py_TYPE(object));
  if (reader == nullptr) [[unlikely]] {
    ran_python_ = true;
    reader = &choose_reader(Py_TYPE(object));
  }
  Reading& reading = *arena_.take<Reading>();
  reading.object = object;
  reading.reader = reader;
  reading.claim = nullptr;
  reading.previous = std::exchange(last, &reading);
  reading.parameter = parameter;
  reading.index = index;
  if (!borrow(reading)) read_slowly(reading);
  return &reading;
}

void Inputs::read_slowly(Reading& reading) {
  ran_python_ |= reading.reader->may_run_hooks();
  try {
    reading.claim = &arena_.make<Claim>();
    reading.reader->read(reading.object, reading, *reading.claim,
                         {arena_, overload->rules[reading.parameter].written, nullptr});
  } catch (const std::exception&) {
    rethrow_for(reading.parameter, reading.index);
  }
}

void Inputs::read_list(int parameter) {
  PyObject* list = objects[parameter];
  PyObject* tensors = nullptr;
  try {
    tensors = arena_.make<Ref>(freeze_list(list, "tensors"));
  } catch (const std::exception&) {
    rethrow_for(parameter, -1);
  }
  ran_python_ |= !PyList_CheckExact(list) && !PyTuple_CheckExact(list);
  const auto count = static_cast<int>(PyTuple_GET_SIZE(tensors));
  DlsValue* items = arena_.take<DlsValue>(count);
  for (int index = 0; index < count; ++index) {
    items[index] = {.tensor = read_tensor(PyTuple_GET_ITEM(tensors, index), parameter, index),
                    .size = 0};
  }
  values[parameter] = {.items = items, .size = count};
}

void Inputs::read_other(int parameter) {
  PyObject* object = objects[parameter];
  if (object == nullptr) {
    const Param& declared = kernel.parameters[parameter];
    if (!declared.default_value) fail_missing(kernel.name, declared.name);
    values[parameter] = overload->defaults[parameter];
    return;
  }
  ran_python_ |= !PyLong_CheckExact(object) && !PyUnicode_CheckExact(object);
  try {
    values[parameter] = read_scalar(object, overload->type(parameter), arena_);
  } catch (const std::exception&) {
    rethrow_for(parameter, -1);
  }
}

// One argument's hook may have resized or rebound another. Each round that runs more hooks leaves
// fewer tensors borrowed, so this ends.
void Inputs::borrow_again() {
  while (std::exchange(ran_python_, false)) {
    for (Reading* reading = last; reading != nullptr; reading = reading->previous) {
      if (reading->claim == nullptr && !borrow(*reading)) read_slowly(*reading);
    }
  }
}

void Inputs::rethrow_for(int parameter, int index) const {
  rethrow_at(concat(kernel.name, "(): ", kernel.parameters[parameter].label(index)));
}

}  // namespace dlspan::python
