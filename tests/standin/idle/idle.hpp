// The benchmarks' CUDA driver, which does no device work. The real PyTorch and cuda.core run on it.
//
// It has two devices whose memory is on the host. Copies happen at once and kernels never run, so
// it shows what the host does and how long that takes, and nothing about a GPU or about ordering.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <cstddef>

struct CUstream_st {
  CUcontext context;
};

struct CUctx_st {
  int device;
  CUstream_st default_stream{this};
};

#pragma GCC visibility push(default)
extern "C" {

/// How many calls this thread has made to the driver, the runtime's included.
long idle_calls();

/// How many events this thread has created or recorded.
long idle_events();

/// How often this thread has waited for an event, a stream or a device.
long idle_waits();

/// Stands for a launch with no arguments, in a kernel library that nvcc did not build.
void idle_launch(CUstream stream);

/// The stream of this thread's last launch.
CUstream idle_launch_stream();

/// Moves the bytes of that launch's arguments to `out`, which holds 4096, and returns their number.
std::size_t idle_take_launch_arguments(std::byte* out);

/// CuPy's runtime is linked statically. These have the types of its wrappers, to take their place.
int idle_getDevice();
int idle_getDeviceCount();
void* idle_malloc(std::size_t bytes);
int idle_pointerGetMemoryType(const void* pointer);
}
#pragma GCC visibility pop

namespace idle {

inline constexpr int device_count = 2;
inline constexpr std::size_t device_bytes = std::size_t{8} << 30;

inline constinit thread_local long calls = 0;
inline constinit thread_local CUcontext current = nullptr;

/// Every driver function returns through this.
inline CUresult counted(CUresult result = CUDA_SUCCESS) {
  ++calls;
  return result;
}

/// The whole of a driver function that answers one question.
template <class T, class U>
CUresult answer(T* out, U value) {
  if (out != nullptr) *out = value;
  return counted();
}

/// The stream that a handle names, or null for a default stream on a thread with no context.
inline CUstream resolve(CUstream handle) {
  if (handle != nullptr && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
    return handle;
  }
  return current == nullptr ? nullptr : &current->default_stream;
}

}  // namespace idle
