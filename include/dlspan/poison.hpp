// A debug build fills new tensors with NaN, so that an element that nobody wrote shows.
#pragma once

#include <dlspan/macros/begin.h>

#include <dlspan/abi.h>

#include <cstddef>
#include <cstdint>
#include <dlspan/dtype.hpp>
#include <dlspan/error.hpp>

namespace dlspan::detail {

// Null where there is none. A library that queues work has the runtime or the driver.
[[maybe_unused, gnu::weakref("cudaMemsetAsync")]] static int fill_by_runtime(void*, int,
                                                                             std::size_t,
                                                                             void* stream);
[[maybe_unused, gnu::weakref("cuMemsetD8Async")]] static int fill_by_driver(void*, unsigned char,
                                                                            std::size_t,
                                                                            void* stream);

/// The byte that makes a NaN when it is repeated, or 0 if the dtype has no NaN.
constexpr unsigned char nan_byte(DType dtype) {
  switch (dtype.code) {
    case DLS_FLOAT:
    case DLS_BFLOAT:
    case DLS_COMPLEX:
    case DLS_FLOAT8_E3M4:
    case DLS_FLOAT8_E4M3:
    case DLS_FLOAT8_E4M3FN:
    case DLS_FLOAT8_E5M2:
    case DLS_FLOAT8_E8M0FNU: return 0xff;
    case DLS_FLOAT8_E4M3B11FNUZ:
    case DLS_FLOAT8_E4M3FNUZ:
    case DLS_FLOAT8_E5M2FNUZ: return 0x80;
    default: return 0;
  }
}

/// `tensor` is new, so its strides are not negative, and the gaps between its rows are its own.
DLSPAN_HIDDEN inline void poison(const DlsContext& context, const DlsType& type,
                                 const DlsTensor& tensor) {
  const unsigned char byte = nan_byte(tensor.dtype);
  if (byte == 0) return;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] == 0) return;
  }
  std::int64_t last = 0;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    last += (tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  const auto bytes = static_cast<std::size_t>((last + 1) * itemsize(tensor.dtype));
  int error = 0;
  if ((type.flags & DLS_TYPE_ON_DEVICE) == 0) {
    __builtin_memset(tensor.data, byte, bytes);
  } else if (fill_by_driver != nullptr) {
    error = fill_by_driver(tensor.data, byte, bytes, context.stream);
  } else if (fill_by_runtime != nullptr) {
    error = fill_by_runtime(tensor.data, byte, bytes, context.stream);
  }
  if (error != 0) fail(DLS_RUNTIME_ERROR, "filling a new tensor with NaN gave CUDA error ", error);
}

/// Leaves alone the outputs that were given.
DLSPAN_HIDDEN inline void poison_outputs(const DlsFunction& function, DlsContext& context,
                                         const DlsValue* arguments) {
  if (context.size <= offsetof(DlsContext, is_new) || context.is_new == nullptr) return;
  for (int i = 0; i < function.parameter_count; ++i) {
    const DlsType& type = function.parameters[i];
    const DlsValue& value = arguments[i];
    const auto fill = [&](const DlsTensor* tensor) {
      if (context.is_new(&context, tensor) != 0) poison(context, type, *tensor);
    };
    if (type.kind == DLS_KIND_TENSOR && value.size != DLS_ABSENT) fill(value.tensor);
    if (type.kind != DLS_KIND_TENSOR_LIST) continue;
    for (std::int64_t item = 0; item < value.size; ++item) fill(value.items[item].tensor);
  }
}

}  // namespace dlspan::detail

#include <dlspan/macros/end.h>
