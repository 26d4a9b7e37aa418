#include "python/frameworks/numpy/api.hpp"
#include "python/frameworks/numpy/numpy.hpp"
#include "python/interop/capsule.hpp"
#include "python/interop/registry.hpp"
#include "python/streams/ordering.hpp"

namespace dlspan::python {
namespace {

/// What NumPy's allocator guarantees.
constexpr std::size_t numpy_alignment = 16;

/// With null `data` NumPy allocates, and `strides` may be null for row-major.
[[gnu::always_inline]] inline Ref new_array(const TensorRef& tensor, const npy_intp* strides,
                                            void* data, int flags) {
  auto* descr = reinterpret_cast<PyArray_Descr*>(descr_for_array(tensor.dtype).release());
  return Ref::own(PyArray_NewFromDescr(&PyArray_Type, descr, tensor.rank, tensor.shape, strides,
                                       data, flags, nullptr));
}

/// An array over memory that `owner` holds.
Ref array_over(const TensorRef& tensor, void* data, Ref owner) {
  std::array<npy_intp, DLS_MAX_RANK> strides;
  for (int axis = 0; axis < tensor.rank; ++axis) strides[axis] = byte_stride(tensor, axis);
  Ref array = new_array(tensor, strides.data(), data, tensor.readonly ? 0 : NPY_ARRAY_WRITEABLE);
  checked(PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.get()), owner.release()));
  return array;
}

bool has_dtype(const PyArrayObject_fields& array, DType dtype) {
  if (known_dtype_bits(*array.descr) == bits_of(dtype)) return true;
  auto* descr = reinterpret_cast<PyObject*>(array.descr);
  return checked(PyObject_RichCompareBool(descr, descr_of(dtype), Py_EQ)) != 0;
}

class NumpyFramework final : public Framework {
 public:
  void check(const TensorRef& tensor) const override {
    if (!is_host_accessible(tensor.device)) {
      fail(DLS_BUFFER_ERROR, "NumPy cannot take memory on ", to_string(tensor.device),
           "; copy it to the host first, as view.copy_to(array) does");
    }
    descr_of(tensor.dtype);
  }

  [[nodiscard]] Ref wrap(Owned owned, const StreamRef& ready) const override {
    if (PyObject* array = array_behind(*owned)) return Ref::borrow(array);
    const TensorRef tensor = describe(*owned);
    if (is_cuda_memory(tensor.device)) wait_on_host(ready, tensor.device.id);
    // Given a null pointer, NumPy would allocate.
    void* data = tensor.data != nullptr ? tensor.data : owned.get();
    return array_over(tensor, data, owner_object(std::move(owned)));
  }

  [[nodiscard]] Owned alias(PyObject* tensor, const TensorRef& /*whole*/,
                            const TensorRef& part) const override {
    if (lender_of(tensor) != nullptr) return {};  // The array alone would not hold the memory.
    return stand_in_for(array_over(part, part.data, Ref::borrow(tensor)), part);
  }

  // A slice or a buffer of the array holds the array itself. Whoever had it may have changed any of
  // its fields, and `__setstate__` replaces its base.
  [[nodiscard]] bool reuse(PyObject* object, const TensorRef& tensor) const override {
    auto& array = *reinterpret_cast<PyArrayObject_fields*>(object);
    const int access = NPY_ARRAY_ALIGNED | (tensor.readonly ? 0 : NPY_ARRAY_WRITEABLE);
    if (!has_gil || !native_readers || Py_REFCNT(object) != 1 || array.weakreflist != nullptr ||
        array.base == nullptr || !PyCapsule_CheckExact(array.base) || array.nd != tensor.rank ||
        (array.flags & (NPY_ARRAY_ALIGNED | NPY_ARRAY_WRITEABLE)) != access ||
        !has_dtype(array, tensor.dtype)) {
      return false;
    }
    for (int axis = 0; axis < tensor.rank; ++axis) {
      if (array.dimensions[axis] != tensor.shape[axis] ||
          array.strides[axis] != byte_stride(tensor, axis)) {
        return false;
      }
    }
    array.data = static_cast<char*>(tensor.data);
    return true;
  }

  [[nodiscard]] const DlsManagedTensor* managed_behind(PyObject* tensor) const override {
    import_numpy();
    if (PyArray_Check(tensor) == 0) return nullptr;
    return owned_by(PyArray_BASE(reinterpret_cast<PyArrayObject*>(root_array(tensor))));
  }

  // Even `resize(refcheck=False)` refuses an array that has a weak reference.
  [[nodiscard]] Ref forbid_resize(PyObject* tensor) const override {
    PyObject* root = root_array(tensor);
    if (PyType_SUPPORTS_WEAKREFS(Py_TYPE(root)) == 0) return {};
    return Ref::own(PyWeakref_NewRef(root, nullptr));
  }

  Ref create(TensorRef& tensor, AllocationSize needed) const override {
    if (tensor.device != cpu || needed.alignment > numpy_alignment) return {};
    const bool row_major = tensor.rank <= 1 || is_row_major(tensor);
    if (!row_major && !is_column_major(tensor)) return {};
    Ref array = new_array(tensor, nullptr, nullptr, row_major ? 0 : NPY_ARRAY_F_CONTIGUOUS);
    tensor.data = PyArray_DATA(reinterpret_cast<PyArrayObject*>(array.get()));
    return array;
  }
};

}  // namespace

const Framework& numpy_framework() {
  static constexpr NumpyFramework framework;
  return framework;
}

}  // namespace dlspan::python
