// A CUDA runtime over the driver that it is linked with. Its symbols come before the real one's.
// Any other call reaches the real runtime, which cannot start on these drivers and says so.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

namespace runtime {

/// The device of this thread's context, or -1 if it has none. Each driver defines it.
int bound_device();

inline constinit thread_local cudaError_t last_error = cudaSuccess;

/// Every runtime function returns through this. The two APIs number their errors alike.
inline cudaError_t from(CUresult result) {
  const auto error = static_cast<cudaError_t>(result);
  if (error != cudaSuccess && error != cudaErrorNotReady) last_error = error;
  return error;
}

/// Calls the driver as the runtime does, which first gives a thread with no context that of device
/// 0.
template <class... Parameters, class... Arguments>
cudaError_t in_context(CUresult (*function)(Parameters...), Arguments... arguments) {
  if (bound_device() < 0) cudaSetDevice(0);
  return from(function(arguments...));
}

inline CUdeviceptr address_of(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

/// The same place, as the driver's type for it.
template <class T>
T* as(auto* pointer) {
  return reinterpret_cast<T*>(pointer);
}

}  // namespace runtime
