// `__array_interface__` and `__cuda_array_interface__`, which are often attributes of an instance.
#include <algorithm>

#include "core/tensor/buffer_format.hpp"
#include "core/tensor/layout.hpp"
#include "core/tensor/validate.hpp"
#include "cuda/context.hpp"
#include "python/interop/protocols.hpp"
#include "python/interop/registry.hpp"

namespace dlspan::python {
namespace {

namespace key {
constinit const Constant data("data"), descr("descr"), mask("mask"), offset("offset"),
    shape("shape"), stream("stream"), strides("strides"), typestr("typestr");
}  // namespace key

/// Null if the key is missing or None.
Ref field(PyObject* interface, PyObject* name) {
  static constinit const Constant get("builtins", "dict.get");
  const Ref value = call(get, interface, name);
  return is_given(value) ? value : Ref();
}

Ref required_field(PyObject* interface, PyObject* name) {
  Ref value = field(interface, name);
  if (!value) fail(DLS_BUFFER_ERROR, "the array interface has no '", to_text(name), "'");
  return value;
}

DType read_dtype(PyObject* interface) {
  static constinit const Hook bits_of_descr("bits_of_descr");
  const Ref type = required_field(interface, key::typestr);
  const Ref fields = to_text(type).starts_with("|V") ? field(interface, key::descr) : Ref();
  if (!fields) return parse_typestr(to_text(type));
  const DType dtype = dtype_of_word(call(bits_of_descr, fields));
  if (typestr(dtype) != to_text(type))
    fail(DLS_BUFFER_ERROR, "the array interface's descr and typestr differ in size");
  return dtype;
}

/// All but the data and the device.
void read_geometry(PyObject* interface, TensorRef& tensor, Arena& arena) {
  if (!PyDict_Check(interface)) {
    fail(DLS_BUFFER_ERROR, "an array interface is a dict, not ", type_name(interface));
  }
  if (field(interface, key::mask)) {
    fail(DLS_BUFFER_ERROR, "the array has a mask, which would be lost; pass its plain data");
  }
  const auto shape = to_extents(required_field(interface, key::shape));
  check_rank(std::ssize(shape));
  const DType dtype = read_dtype(interface);
  tensor = {{nullptr, cpu, 0, dtype, nullptr, nullptr, 0}, false};
  make_axes(tensor, static_cast<int>(shape.size()), arena);
  std::ranges::copy(shape, tensor.shape);
  const Ref given = field(interface, key::strides);
  if (!given) return fill_row_major_strides(tensor.extents(), tensor.strides);
  const auto strides = to_extents(given);
  if (strides.size() != shape.size()) {
    fail(DLS_BUFFER_ERROR, "the array interface has shape ", to_string(shape), " but strides ",
         to_string(strides));
  }
  std::ranges::copy(strides, tensor.strides);
  divide_strides(tensor);
}

void read_pointer(PyObject* data, TensorRef& tensor) {
  const Ref pair = Ref::own(PySequence_Tuple(data));
  tensor.data = is_given(item_of(pair, 0)) ? to_address(item_of(pair, 0)) : nullptr;
  tensor.readonly = is_true(item_of(pair, 1));
}

/// A wrapper such as pint's hands every unknown attribute on to the array inside it, and never
/// chose to be exported. If it has arithmetic of its own, it means more than that array.
void check_not_forwarded(PyObject* object, const char* name) {
  if (Py_TYPE(object)->tp_getattro == PyObject_GenericGetAttr) return;
  const auto has = [&](const char* hook) {
    return is_given(find_attribute(as_object(Py_TYPE(object)), hook));
  };
  if (!has("__array_ufunc__") && !has("__torch_function__")) return;
  if (Ref::steal(PyObject_GenericGetAttr(object, to_python(name)))) return;
  ignore_refusal();
  fail(
      DLS_BUFFER_ERROR, type_name(object),
      " has arithmetic of its own, such as units, which would be lost; pass the plain array in it");
}

/// `method` is the object's `__dlpack__`. If it is that of a framework's array inside the object,
/// that array's reader knows what the export leaves out.
void read_method(PyObject* object, PyObject* method, TensorRef& tensor, ImportState& imported,
                 const Request& request) {
  const Ref inner = find_attribute(method, "__self__");
  if (inner && inner != object && reader_for(Py_TYPE(inner.get())).framework != nullptr) {
    return read_within(inner, tensor, imported, request);
  }
  read_dlpack(object, tensor, imported, request);
}

void read_array_interface(PyObject* object, PyObject* interface, TensorRef& tensor, Owner& owner,
                          Arena& arena) {
  read_geometry(interface, tensor, arena);
  const Ref data = field(interface, key::data);
  if (data && PyTuple_Check(data.get())) {
    read_pointer(data, tensor);
    // NumPy's scalars make an array for the occasion, which only the dict keeps alive.
    owner.object = Ref::borrow(interface);
  } else {
    owner.object = Ref::own(PyMemoryView_FromObject(data ? data.get() : object));
    const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(owner.object.get());
    if (PyBuffer_IsContiguous(&buffer, 'A') == 0) {
      fail(DLS_BUFFER_ERROR, "the array interface's data is not one contiguous buffer");
    }
    const Ref given = field(interface, key::offset);
    const std::int64_t offset = given ? to_integer(given) : 0;
    check_within_buffer(tensor.extents(), tensor.steps(), tensor.dtype, offset, buffer.len);
    tensor.data = static_cast<std::byte*>(buffer.buf) + offset;
    tensor.readonly = buffer.readonly != 0;
  }
  validate(tensor);
}

void read_cuda_array_interface(PyObject* interface, TensorRef& tensor, ImportState& imported,
                               Arena& arena) {
  read_geometry(interface, tensor, arena);
  read_pointer(required_field(interface, key::data), tensor);
  validate(tensor);
  // The interface does not name the device, and an empty array has no address to ask about.
  tensor.device =
      tensor.size() != 0 ? cuda::locate(tensor.data) : Device{DLS_CUDA, cuda::current_device()};
  if (tensor.device == cpu) {
    fail(DLS_BUFFER_ERROR, "the CUDA array interface points at memory that CUDA does not know");
  }
  // Its stream says when the data is ready, but nothing about how the memory is freed.
  imported.producer.needs_hold = true;
  if (const Ref stream = field(interface, key::stream)) {
    if (to_integer(stream) <= 0) {
      fail(DLS_BUFFER_ERROR, "the CUDA array interface does not allow stream ", to_integer(stream));
    }
    imported.producer.stream.handle = to_address(stream);
  } else {
    imported.producer.stream = current_stream(tensor.device.id);
  }
}

enum Protocol { dlpack = 1, cuda_array_interface = 2, array_interface = 4, array_like = 8 };

class InstanceReader final : public Reader {
 public:
  constexpr InstanceReader(std::string_view reader_name, int protocols,
                           const char* expected) noexcept
      : Reader(reader_name), protocols_(protocols), expected_(expected) {}

  void read(PyObject* object, TensorRef& tensor, ImportState& imported,
            const Request& request) const override {
    const auto find = [&](Protocol protocol, const char* attribute_name) {
      Ref found = (protocols_ & protocol) != 0 ? find_attribute(object, attribute_name) : Ref();
      if (!is_given(found) || PyType_Check(object)) return Ref();
      check_not_forwarded(object, attribute_name);
      return found;
    };
    if (const Ref method = find(dlpack, "__dlpack__")) {
      return read_method(object, method, tensor, imported, request);
    }
    if (const Ref interface = find(cuda_array_interface, "__cuda_array_interface__")) {
      return read_cuda_array_interface(interface, tensor, imported, request.arena);
    }
    if (const Ref interface = find(array_interface, "__array_interface__")) {
      return read_array_interface(object, interface, tensor, imported.owner, request.arena);
    }
    if (find(array_like, "__array__")) return read_array_like(object, tensor, imported, request);
    fail(DLS_TYPE_ERROR, "expected ", expected_, ", got ", type_name(object));
  }

 private:
  int protocols_;
  const char* expected_;
};

}  // namespace

void read_within(PyObject* inner, TensorRef& tensor, ImportState& imported,
                 const Request& request) {
  Stack::check();
  const Reader& reader = reader_for(Py_TYPE(inner));
  reader.read(inner, tensor, imported, request);
  imported.owner.object = make_tuple(inner, imported.owner.object ? imported.owner.object : none());
  if (reader.tracks_writes) imported.tracked = inner;
  if (request.writes && reader.tracks_writes) reader.mark_written(inner, nullptr);
}

const Reader& instance_reader() {
  static constexpr InstanceReader reader(
      "array interface", dlpack | cuda_array_interface | array_interface | array_like,
      "a tensor (an object with __dlpack__, the buffer protocol, an array interface or __array__)");
  return reader;
}

const Reader& array_interface_reader() {
  static constexpr InstanceReader reader("__array_interface__", array_interface,
                                         "an object with __array_interface__");
  return reader;
}

const Reader& cuda_array_interface_reader() {
  static constexpr InstanceReader reader("__cuda_array_interface__", cuda_array_interface,
                                         "an object with __cuda_array_interface__");
  return reader;
}

}  // namespace dlspan::python
