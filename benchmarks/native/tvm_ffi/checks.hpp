// The checks that a tvm-ffi kernel makes by hand.
#pragma once

#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/dtype.h>
#include <tvm/ffi/error.h>

inline constexpr DLDataType float32{kDLFloat, 32, 1};
inline constexpr DLDataType int32{kDLInt, 32, 1};

template <DLDeviceType Device, class Tensor>
void check_kind(const Tensor& tensor, DLDataType dtype, int rank) {
  TVM_FFI_CHECK(tensor.dtype() == dtype, TypeError) << "wrong dtype";
  TVM_FFI_CHECK(tensor.device().device_type == Device, ValueError) << "wrong device";
  TVM_FFI_CHECK(tensor.ndim() == rank, ValueError) << "wrong rank";
}

template <DLDeviceType Device = kDLCPU, class Tensor>
void check_dense(const Tensor& tensor, DLDataType dtype, int rank) {
  check_kind<Device>(tensor, dtype, rank);
  TVM_FFI_CHECK(tensor.IsContiguous(), ValueError) << "not contiguous";
}

template <class T = float, class Tensor>
T* data(const Tensor& tensor) {
  return static_cast<T*>(tensor.data_ptr());
}

/// q[t, h, d], k[t, g, d] and v[t, g, d], each with a last stride of 1.
template <DLDeviceType Device, class Tensor>
void check_heads(const Tensor& q, const Tensor& k, const Tensor& v) {
  for (const Tensor* each : {&q, &k, &v}) {
    check_kind<Device>(*each, float32, 3);
    TVM_FFI_CHECK(each->stride(2) == 1, ValueError) << "the last stride is not 1";
    TVM_FFI_CHECK(each->size(0) == q.size(0) && each->size(2) == q.size(2), ValueError)
        << "wrong shape";
  }
  TVM_FFI_CHECK(k.size(1) == v.size(1), ValueError) << "wrong shape";
}

template <class Tensor>
float* last(const Tensor& heads) {
  return data(heads) + (heads.size(0) - 1) * heads.stride(0) +
         (heads.size(1) - 1) * heads.stride(1) + heads.size(2) - 1;
}
