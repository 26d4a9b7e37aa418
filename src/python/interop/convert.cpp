#include "python/interop/convert.hpp"

#include <bit>

#include "cuda/stream.hpp"
#include "python/cpython/function.hpp"

namespace dlspan::python {
namespace {

constinit const Constant dtype_from_bits("dlspan._types", "dtype_from_bits");
constinit const Constant dtype_bits("dlspan._types", "dtype_bits");
constinit const Constant device_class("dlspan._types", "Device");
constinit const Constant device_pair("dlspan._types", "device_pair");
constinit const Constant stream_handle("dlspan._streams", "handle_of");
constinit const Constant chosen_object("dlspan._streams", "chosen_object");

Device from_pair(PyObject* pair) {
  const std::int64_t type = to_integer(item_of(pair, 0));
  const std::int64_t id = to_integer(item_of(pair, 1));
  const Device device{static_cast<std::int32_t>(type), static_cast<std::int32_t>(id)};
  if (device.type != type || device.id != id || !is_known(device)) {
    fail(DLS_VALUE_ERROR, "(", type, ", ", id, ") is not a device of DLPack 1.3");
  }
  return device;
}

/// Most stream objects have the protocol's method, and so need no detour through Python code.
std::int64_t handle_of(PyObject* stream) {
  static constinit const Constant protocol("__cuda_stream__");
  if (const Ref pair = Ref::steal(PyObject_CallMethodNoArgs(stream, protocol))) {
    if (PyTuple_Check(pair.get()) && to_integer(item_of(pair, 0)) == 0) {
      return to_integer(item_of(pair, 1));
    }
  } else if (PyErr_ExceptionMatches(PyExc_Exception) == 0) {
    throw_python_error();
  }
  PyErr_Clear();  // A real failure will recur.
  return to_integer(call(stream_handle, stream));
}

Ref dtype_name(PyObject* /*module*/, PyObject* bits) {
  return to_python(to_string(std::bit_cast<DType>(static_cast<std::uint32_t>(to_integer(bits)))));
}

Ref parse_dtype_name(PyObject* /*module*/, PyObject* name) {
  const auto dtype = parse_dtype(to_text(name));
  return dtype ? to_python(std::bit_cast<std::uint32_t>(*dtype)) : none();
}

Ref device_name(PyObject* /*module*/, PyObject* pair) {
  return to_python(to_string(from_pair(pair)));
}

Ref parse_device_name(PyObject* /*module*/, PyObject* name) {
  const auto device = parse_device(to_text(name));
  return device ? make_tuple(to_python(device->type), to_python(device->id)) : none();
}

Ref choose_stream(PyObject* /*module*/, const Arguments& arguments) {
  static const Parameters parse("choose_stream", {"device", "handle"}, 2);
  const auto [device, handle] = parse(arguments);
  cuda::choose_stream(static_cast<int>(to_integer(device)),
                      is_given(handle) ? std::optional(to_address(handle)) : std::nullopt);
  return none();
}

Ref current_handle(PyObject* /*module*/, PyObject* device) {
  return to_python(cuda::chosen_stream(static_cast<int>(to_integer(device))).value_or(nullptr));
}

Ref stream_device(PyObject* /*module*/, PyObject* handle) {
  if (!cuda::driver_state().problem.empty()) return to_python(0);
  return to_python(cuda::device_of({cuda::current_device(), to_address(handle)}));
}

}  // namespace

Ref to_python(Extents extents) {
  return tuple_of(std::ssize(extents), [&](Py_ssize_t i) { return to_python(extents[i]); });
}

Ref to_python(DType dtype) {
  return call(dtype_from_bits, to_python(std::bit_cast<std::uint32_t>(dtype)));
}

Ref to_python(Device device) {
  return call(device_class, to_python(device.type), to_python(device.id));
}

DType to_dtype(PyObject* object) {
  // The cache behind this call needs a hash, and its own refusal would not mention dtypes.
  if (Py_TYPE(object)->tp_hash == PyObject_HashNotImplemented) {
    fail(DLS_TYPE_ERROR, "expected a dtype, got ", type_name(object));
  }
  return std::bit_cast<DType>(static_cast<std::uint32_t>(to_integer(call(dtype_bits, object))));
}

Device to_device(PyObject* object) {
  return from_pair(PyTuple_Check(object) ? Ref::borrow(object) : call(device_pair, object));
}

std::vector<std::int64_t> to_extents(PyObject* object) {
  if (PySequence_Check(object) == 0) return {to_integer(object)};
  const Ref items = Ref::own(PySequence_Tuple(object));
  std::vector<std::int64_t> extents(PyTuple_GET_SIZE(items.get()));
  for (Py_ssize_t i = 0; i < std::ssize(extents); ++i) extents[i] = to_integer(item_of(items, i));
  return extents;
}

StreamRef to_stream(PyObject* object) {
  const bool plain = PyLong_CheckExact(object);
  const std::int64_t number = plain ? to_integer(object) : handle_of(object);
  if (number == -1) return {};
  if (number < 0) fail(DLS_VALUE_ERROR, "a stream is a handle, or -1 for none, not ", number);
  return {reinterpret_cast<void*>(number), plain ? Ref() : Ref::borrow(object)};
}

StreamRef chosen_stream(int device) {
  const std::optional<void*> handle = cuda::chosen_stream(device);
  if (!handle || cuda::Stream{device, *handle}.is_default()) return {handle, {}};
  return {handle, call(chosen_object, to_python(device))};
}

StreamRef current_stream(int device) {
  StreamRef stream = chosen_stream(device);
  if (!stream.handle) stream.handle = nullptr;
  return stream;
}

void add_conversions(PyObject* module) {
  static PyMethodDef functions[] = {
      method<dtype_name>("dtype_name"),       method<parse_dtype_name>("parse_dtype"),
      method<device_name>("device_name"),     method<parse_device_name>("parse_device"),
      method<choose_stream>("choose_stream"), method<current_handle>("current_stream"),
      method<stream_device>("stream_device"), {}};
  checked(PyModule_AddFunctions(module, functions));
}

}  // namespace dlspan::python
