// The checks that a tvm-ffi kernel makes by hand.
#pragma once

#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/error.h>

inline constexpr DLDataType float32{kDLFloat, 32, 1};
inline constexpr DLDataType int32{kDLInt, 32, 1};

template <class Tensor>
void check_dense(const Tensor& tensor, DLDataType dtype, int rank) {
  TVM_FFI_CHECK(tensor.dtype() == dtype, TypeError) << "wrong dtype";
  TVM_FFI_CHECK(tensor.device().device_type == kDLCPU, ValueError) << "wrong device";
  TVM_FFI_CHECK(tensor.ndim() == rank, ValueError) << "wrong rank";
  TVM_FFI_CHECK(tensor.IsContiguous(), ValueError) << "not contiguous";
}

template <class T = float, class Tensor>
T* data(const Tensor& tensor) {
  return static_cast<T*>(tensor.data_ptr());
}
