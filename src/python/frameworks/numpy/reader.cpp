// NumPy arrays and scalars, ml_dtypes' included.
#include <algorithm>
#include <bit>
#include <memory>

#include "core/tensor/overlap.hpp"
#include "core/tensor/validate.hpp"
#include "python/frameworks/numpy/api.hpp"
#include "python/interop/framework.hpp"
#include "python/interop/protocols.hpp"
#include "python/interop/registry.hpp"
#include "python/kernel/shortcut.hpp"

namespace dlspan::python {
namespace {

const PyArrayObject_fields& fields_of(PyObject* object) {
  return *reinterpret_cast<const PyArrayObject_fields*>(object);
}

bool is_readonly(const PyArrayObject_fields& array) {
  // Set on the results of np.broadcast_arrays, which NumPy's own exports treat as read-only.
  constexpr unsigned warn_on_write = 1U << 31;
  return (array.flags & (NPY_ARRAY_WRITEABLE | warn_on_write)) != NPY_ARRAY_WRITEABLE;
}

[[gnu::always_inline]] inline bool read_struct(PyObject* object, TensorRef& tensor, Arena& arena) {
  const PyArrayObject_fields& array = fields_of(object);
  const auto dtype = std::bit_cast<DType>(known_dtype_bits(*array.descr));
  if (dtype.lanes == 0) return false;
  const int rank = array.nd;
  const int shift = std::countr_zero((dtype.bits + 7U) / 8);
  tensor.data = array.data;
  tensor.device = cpu;
  tensor.dtype = dtype;
  tensor.byte_offset = 0;
  tensor.readonly = is_readonly(array);
  make_axes(tensor, rank, arena);
  std::int64_t* shape = tensor.shape;
  std::int64_t all_strides = 0;
  for (int axis = 0; axis < rank; ++axis) {
    shape[axis] = array.dimensions[axis];
    shape[rank + axis] = array.strides[axis] >> shift;
    all_strides |= array.strides[axis];
  }
  return (all_strides & ((1 << shift) - 1)) == 0;
}

/// Asked for no format, the buffer protocol takes every dtype; `__dlpack__` takes only NumPy's own.
void read_public(PyObject* object, TensorRef& tensor, Arena& arena) {
  static constinit const Constant dtype_getter("numpy", "ndarray.dtype.__get__");
  const DType dtype = dtype_of_descr(call(dtype_getter, object));
  Py_buffer buffer;
  checked(PyObject_GetBuffer(object, &buffer, PyBUF_STRIDES));
  const std::unique_ptr<Py_buffer, decltype(&PyBuffer_Release)> release(&buffer, PyBuffer_Release);
  tensor = {{buffer.buf, cpu, 0, dtype, nullptr, nullptr, 0}, buffer.readonly != 0};
  make_axes(tensor, buffer.ndim, arena);
  std::copy_n(buffer.shape, buffer.ndim, tensor.shape);
  std::copy_n(buffer.strides, buffer.ndim, tensor.strides);
  divide_strides(tensor);
}

class NumpyReader final : public Reader {
 public:
  explicit NumpyReader(bool native) noexcept
      : Reader(native ? "NumPy (native)" : "NumPy (buffer protocol)", &numpy_framework()),
        native_(native) {}

  PyObject* call_kernel(const KernelState& state, Objects objects) const override {
    return native_ ? take_shortcut<&NumpyReader::glimpse>(*this, state, objects)
                   : Reader::call_kernel(state, objects);
  }

  [[gnu::always_inline]] bool glimpse(PyObject* object, Glimpse& tensor, bool /*writes*/) const {
    const PyArrayObject_fields& array = fields_of(object);
    tensor = {array.data,
              array.dimensions,
              nullptr,
              array.nd,
              known_dtype_bits(*array.descr) | kind_of({}, cpu),
              is_readonly(array)};
    return (array.flags & NPY_ARRAY_C_CONTIGUOUS) != 0;
  }

  bool borrow(PyObject* object, TensorRef& tensor, Arena& arena, bool /*writes*/) const override {
    return native_ && read_struct(object, tensor, arena);
  }

  void read(PyObject* object, TensorRef& tensor, Claim& /*claim*/,
            const Request& request) const override {
    if (!borrow(object, tensor, request.arena, false)) read_public(object, tensor, request.arena);
    // NumPy vouches for all the rest, but as_strided takes any strides.
    footprint_of(tensor);
  }

 private:
  bool native_;
};

class OverrideReader final : public Reader {
 public:
  OverrideReader() noexcept : Reader("NumPy (__dlpack__)", &numpy_framework()) {}

  void read(PyObject* object, TensorRef& tensor, Claim& claim,
            const Request& request) const override {
    read_dlpack(object, tensor, claim, request);
  }
};

/// A scalar's own buffer shows a date as eight bytes, and refuses ml_dtypes' types.
class ScalarReader final : public Reader {
 public:
  ScalarReader() noexcept : Reader("NumPy (scalar)", &numpy_framework()) {}

  void read(PyObject* object, TensorRef& tensor, Claim& claim,
            const Request& request) const override {
    static constinit const Constant as_array("numpy", "asarray");
    claim.keep.object = call(as_array, object);
    read_public(claim.keep.object, tensor, request.arena);
    tensor.readonly = true;
  }
};

/// For a subclass whose meaning is more than its memory.
class RefusingReader final : public Reader {
 public:
  explicit RefusingReader(const char* reason) noexcept
      : Reader("NumPy (refused)", &numpy_framework()), reason_(reason) {}

  void read(PyObject* object, TensorRef& /*tensor*/, Claim& /*claim*/,
            const Request& /*request*/) const override {
    fail(DLS_BUFFER_ERROR, type_name(object), reason_);
  }

 private:
  const char* reason_;
};

}  // namespace

const Reader* numpy_reader(PyTypeObject* type) {
  if (is_subclass(type, "numpy", "generic")) return &interned<ScalarReader>();
  const Ref base = imported_type("numpy", "ndarray");
  if (!base || PyType_IsSubtype(type, as_type(base)) == 0) return nullptr;
  if (overrides(type, base, "__dlpack__")) return &interned<OverrideReader>();
  if (is_subclass(type, "numpy.ma", "MaskedArray")) {
    return &interned<RefusingReader>(
        " has a mask, which would be lost; pass x.filled(), or x.data to ignore the mask");
  }
  if (overrides(type, base, "__array_ufunc__")) {
    return &interned<RefusingReader>(
        " has arithmetic of its own, such as units, which would be lost; pass np.asarray(x) for "
        "the plain data");
  }
  return &interned<NumpyReader>(native_readers_enabled());
}

}  // namespace dlspan::python
