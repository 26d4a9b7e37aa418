#include "python/kernel/inputs.hpp"

#include "python/exporters/framework.hpp"

namespace dlspan::python {

void Inputs::match_names(const KernelState& state, const Arguments& arguments) {
  auto** slots = arena_.take<PyObject*>(state.names.size());
  arrange(kernel.name, state.names, kernel.positional_count, arguments, slots);
  objects = slots;
  if (!is_given(slots[state.parameter_count])) return;
  like = slots[state.parameter_count];
  try {
    like_framework = &to_framework(like);
  } catch (const std::exception&) {
    rethrow_at(concat(kernel.name, "(): like"));
  }
}

/// The size that stands for a tensor or a list that is missing, None, True or False.
std::int64_t Inputs::read_nothing(int parameter) const {
  const Param& declared = kernel.parameters[parameter];
  PyObject* object = objects[parameter];
  if (declared.output && declared.optional)
    return object == Py_True ? to_allocate : std::int64_t{DLS_ABSENT};
  if (declared.output && !is_given(object)) return to_allocate;
  if (object == nullptr && !declared.default_value) fail_missing(kernel.name, declared.name);
  if (declared.optional && !is_given(object)) return DLS_ABSENT;
  fail(DLS_TYPE_ERROR, kernel.name, "(): ", declared.name, ": expected ",
       declared.is_list() ? "a list of tensors" : "a tensor", ", got ", type_name(object));
}

void Inputs::read_slowly(Reading& reading) {
  ran_python_ = true;
  try {
    const bool writes = kernel.parameters[reading.parameter].written;
    const bool declined = reading.reader != nullptr;
    reading.reader = &reader_for(Py_TYPE(reading.object));
    if (!declined && reading.reader->borrow(reading.object, reading, arena_, writes)) return;
    reading.claim = &arena_.make<Claim>();
    reading.reader->read(reading.object, reading, *reading.claim, {arena_, writes, nullptr});
  } catch (const std::exception&) {
    rethrow_for(reading.parameter, reading.index);
  }
}

void Inputs::read_lists_and_dtypes() {
  for (const int i : kernel.dtypes) read_other(i, kernel.overloads.front());
  for (const int i : kernel.tensor_lists) {
    if (!is_given(objects[i]) || PyBool_Check(objects[i])) {
      values[i].size = read_nothing(i);
      continue;
    }
    PyObject* tensors = nullptr;
    try {
      tensors = arena_.make<Ref>(freeze_list(objects[i], "tensors"));
    } catch (const std::exception&) {
      rethrow_for(i, -1);
    }
    ran_python_ |= !PyList_CheckExact(objects[i]) && !PyTuple_CheckExact(objects[i]);
    const auto count = static_cast<int>(PyTuple_GET_SIZE(tensors));
    DlsValue* items = arena_.take<DlsValue>(count);
    for (int index = 0; index < count; ++index) {
      items[index] = {.tensor = read_tensor(PyTuple_GET_ITEM(tensors, index), i, index), .size = 0};
    }
    values[i] = {.items = items, .size = count};
  }
}

void Inputs::read_other(int parameter, const Overload& chosen) {
  PyObject* object = objects[parameter];
  if (object == nullptr) {
    const Param& declared = kernel.parameters[parameter];
    if (!declared.default_value) fail_missing(kernel.name, declared.name);
    values[parameter] = chosen.defaults[parameter];
    return;
  }
  ran_python_ |= object != Py_None && !PyLong_CheckExact(object) && !PyUnicode_CheckExact(object);
  try {
    values[parameter] = read_scalar(object, chosen.type(parameter), arena_);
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
