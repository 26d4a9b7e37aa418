#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

#include "../arithmetic.h"
#include "checks.hpp"

namespace {

using tvm::ffi::Tensor;
using tvm::ffi::TensorView;

int64_t length(const TensorView& vector) {
  check_dense(vector, float32, 1);
  return vector.size(0);
}

void add(TensorView a, TensorView b, TensorView out) {
  const int64_t n = length(out);
  TVM_FFI_CHECK(length(a) == n && length(b) == n, ValueError) << "lengths differ";
  add_floats(data(a), data(b), data(out), n);
}

void negate_into(TensorView x, TensorView y) {
  const int64_t n = length(y);
  TVM_FFI_CHECK(length(x) == n, ValueError) << "lengths differ";
  negate_floats(data(x), data(y), n);
}

Tensor negate(TensorView x) {
  const int64_t n = length(x);
  Tensor y = Tensor::FromEnvAlloc(TVMFFIEnvTensorAlloc, x.shape(), x.dtype(), x.device());
  negate_floats(data(x), data(y), n);
  return y;
}

Tensor same(Tensor x) { return x; }

void rotate(TensorView q, TensorView k, TensorView v) {
  check_heads<kDLCPU>(q, k, v);
  rotate_floats(last(q), last(k), last(v));
}

}  // namespace

TVM_FFI_DLL_EXPORT_TYPED_FUNC(add, add)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(negate_into, negate_into)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(negate, negate)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(same, same)
TVM_FFI_DLL_EXPORT_TYPED_FUNC(rotate, rotate)
