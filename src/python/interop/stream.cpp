#include "python/interop/stream.hpp"

#include "cuda/stream.hpp"
#include "python/cpython/function.hpp"

namespace dlspan::python {
namespace {

constinit const Constant stream_handle("dlspan._streams", "handle_of");
constinit const Constant chosen_object("dlspan._streams", "chosen_object");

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

void add_streams(PyObject* module) {
  static PyMethodDef functions[] = {method<choose_stream>("choose_stream"),
                                    method<current_handle>("current_stream"),
                                    method<stream_device>("stream_device"),
                                    {}};
  checked(PyModule_AddFunctions(module, functions));
}

}  // namespace dlspan::python
