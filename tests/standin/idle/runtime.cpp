// The part of the runtime that PyTorch needs for its allocator, streams, events and host copies.
// Any other call reaches the real runtime, which cannot start on this driver and says so.
#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include <array>
#include <cstring>

#include "idle.hpp"

namespace {

// The two APIs number their errors alike.
cudaError_t from(CUresult result) { return static_cast<cudaError_t>(result); }

CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

/// Calls the driver as the runtime does, which first gives a thread with no context that of device
/// 0.
template <class... Parameters, class... Arguments>
cudaError_t in_context(CUresult (*function)(Parameters...), Arguments... arguments) {
  if (idle::current == nullptr) cudaSetDevice(0);
  return from(function(arguments...));
}

}  // namespace

int idle_getDevice() { return idle::current == nullptr ? 0 : idle::current->device; }
int idle_getDeviceCount() { return idle::device_count; }

void* idle_malloc(std::size_t bytes) {
  void* memory = nullptr;
  cudaMalloc(&memory, bytes);
  return memory;
}

int idle_pointerGetMemoryType(const void* pointer) {
  cudaPointerAttributes attributes;
  cudaPointerGetAttributes(&attributes, pointer);
  return attributes.type;
}

cudaError_t cudaDriverGetVersion(int* version) { return from(cuDriverGetVersion(version)); }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaPeekAtLastError() { return cudaSuccess; }

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** funcPtr, unsigned version,
                                             unsigned long long flags,
                                             cudaDriverEntryPointQueryResult* status) {
  if (status != nullptr) *status = cudaDriverEntryPointSuccess;
  return from(cuGetProcAddress(symbol, funcPtr, static_cast<int>(version), flags, nullptr));
}

cudaError_t cudaGetDeviceCount(int* count) { return from(cuDeviceGetCount(count)); }

cudaError_t cudaGetDevice(int* device) {
  *device = idle_getDevice();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  return from(cuDevicePrimaryCtxRetain(&idle::current, device));
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  std::strcpy(properties->name, "idle");
  properties->totalGlobalMem = idle::device_bytes;
  cuDeviceGetAttribute(&properties->major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  properties->multiProcessorCount = 1;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return in_context(cuCtxGetStreamPriorityRange, least, greatest);
}

cudaError_t cudaDeviceSynchronize() { return in_context(cuCtxSynchronize); }

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  CUdeviceptr address = 0;
  const cudaError_t result = in_context(cuMemAlloc, &address, size);
  *devPtr = reinterpret_cast<void*>(address);
  return result;
}

cudaError_t cudaFree(void* devPtr) { return in_context(cuMemFree, address_of(devPtr)); }
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return in_context(cuMemGetInfo, free, total);
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind,
                            cudaStream_t stream) {
  return in_context(cuMemcpyAsync, address_of(dst), address_of(src), count, stream);
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t) {
  std::memset(devPtr, value, count);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* ptr) {
  *attributes = {};
  std::array asked{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, 2> answers{&attributes->type, &attributes->device};
  return from(cuPointerGetAttributes(2, asked.data(), answers.data(), address_of(ptr)));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return in_context(cuStreamCreateWithPriority, stream, flags, priority);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return in_context(cuStreamSynchronize, stream);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return in_context(cuStreamWaitEvent, stream, event, flags);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     cudaStreamCaptureStatus* captureStatus_out,
                                     unsigned long long*, cudaGraph_t*, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, size_t*) {
  return cudaStreamIsCapturing(stream, captureStatus_out);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return in_context(cuEventCreate, event, flags);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return in_context(cuEventRecord, event, stream);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return from(cuEventQuery(event)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return from(cuEventSynchronize(event)); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return from(cuEventDestroy(event)); }
