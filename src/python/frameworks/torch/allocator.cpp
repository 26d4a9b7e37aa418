#include "python/frameworks/torch/allocator.hpp"

#include <array>
#include <atomic>

#include "python/interop/registry.hpp"

namespace dlspan::python {
namespace {

constinit const Constant find_dtype("dlspan.torch._exchange", "find_dtype");
constinit const Constant public_empty("dlspan.torch._exchange", "empty");
constinit const Constant private_empty_cpu("dlspan.torch._probe", "empty_strided_cpu");
constinit const Constant private_empty_cuda("dlspan.torch._probe", "empty_strided_cuda");

// Its CUDA allocator rounds to 512, but one that the user plugs in need only match cudaMalloc.
constexpr std::size_t cuda_alignment = 256;

/// A torch.dtype, or None.
PyObject* torch_dtype(DType dtype) {
  // By code and by the power of two in the size, for the dtypes that have one lane.
  static constinit std::array<std::array<std::atomic<PyObject*>, 8>, 32> known{};
  const bool is_plain =
      dtype.lanes == 1 && std::has_single_bit(dtype.bits) && dtype.code < known.size();
  PyObject* found = nullptr;
  auto* entry = is_plain ? &known[dtype.code][std::countr_zero(dtype.bits)] : nullptr;
  if (is_plain && (found = entry->load(std::memory_order_acquire)) != nullptr) return found;
  found = call(find_dtype, to_python(dtype));  // PyTorch keeps its dtypes for good.
  if (is_plain) entry->store(found, std::memory_order_release);
  return found;
}

/// Sets the data, if the new tensor is what was asked for.
bool take_data(PyObject* object, TensorRef& tensor, Requirement needed) {
  const Reader& reader = reader_for(Py_TYPE(object));
  Arena arena;
  TensorRef got;
  if (!reader.borrow(object, got, arena, false)) {
    Claim claim;
    reader.read(object, got, claim, {arena, false, nullptr});
  }
  if (got.device != tensor.device || align_up(got.data, needed.alignment) != got.data) return false;
  tensor.data = got.data;
  return true;
}

}  // namespace

Ref new_torch_tensor(TensorRef& tensor, Requirement needed) try {
  const bool on_host = tensor.device == cpu;
  PyObject* dtype = torch_dtype(tensor.dtype);
  if (dtype == Py_None || needed.alignment > (on_host ? host_alignment : cuda_alignment)) return {};
  const Ref shape = to_python(tensor.extents());
  const Ref strides = to_python(tensor.steps());
  // The private function stops at the last element, and a kernel may use the last row's padding.
  if (native_readers_enabled() && std::cmp_equal(needed.bytes, size_in_bytes(tensor))) {
    PyObject* function = on_host ? private_empty_cpu : private_empty_cuda;
    Ref made = function != Py_None ? call(function, shape, strides, dtype) : Ref();
    if (made && take_data(made, tensor, needed)) return made;
  }
  Ref made = call(public_empty, shape, strides, dtype, to_python(to_string(tensor.device)),
                  to_python(needed.bytes));
  return take_data(made, tensor, needed) ? made : Ref();
} catch (const PythonError&) {
  // PyTorch reports a lack of memory as a RuntimeError. On a device that is its OutOfMemoryError,
  // which programs catch in order to try again.
  if (tensor.device != cpu || PyErr_ExceptionMatches(PyExc_RuntimeError) == 0) throw;
  PyErr_Clear();
  fail(DLS_MEMORY_ERROR, "cannot allocate ", needed.bytes, " bytes");
}

}  // namespace dlspan::python
