#include "../arithmetic.h"
#include "../launch.h"
#include "device.hpp"

namespace {

void add(TensorView a, TensorView b, TensorView out) {
  const int64_t n = length(out);
  TVM_FFI_CHECK(length(a) == n && length(b) == n, ValueError) << "lengths differ";
  idle_launch(stream_of(a, b, out));
  add_floats(data(a), data(b), data(out), n);
}

void negate_into(TensorView x, TensorView y) {
  const int64_t n = length(y);
  TVM_FFI_CHECK(length(x) == n, ValueError) << "lengths differ";
  idle_launch(stream_of(x, y));
  negate_floats(data(x), data(y), n);
}

Tensor negate(TensorView x) {
  const int64_t n = length(x);
  Tensor y = Tensor::FromEnvAlloc(TVMFFIEnvTensorAlloc, x.shape(), x.dtype(), x.device());
  idle_launch(stream_of(x));
  negate_floats(data(x), data(y), n);
  return y;
}

void rotate(TensorView q, TensorView k, TensorView v) {
  check_heads<kDLCUDA>(q, k, v);
  idle_launch(stream_of(q, k, v));
  rotate_floats(last(q), last(k), last(v));
}

void launch_unchecked(TensorView /*a*/, tvm::ffi::AnyView /*b*/, TensorView y) {
  idle_launch(stream_of(y));
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(add, add)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(negate_into, negate_into)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(negate, negate)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(rotate, rotate)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(launch_unchecked, launch_unchecked)
