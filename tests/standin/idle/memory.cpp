// Device memory, which is the host's.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include "idle.hpp"

using idle::answer;
using idle::counted;

namespace {

constexpr std::size_t alignment = 512;

struct Allocation {
  std::size_t bytes;
  int device;
};

struct Heap {
  std::mutex mutex;
  /// Highest first, so that lower_bound finds the one that an address may be in.
  std::map<CUdeviceptr, Allocation, std::greater<>> allocations;
  std::array<std::size_t, idle::device_count> used{};
};

// Never destroyed, since calls still come in during exit.
Heap& heap() {
  static auto* const instance = new Heap;
  return *instance;
}

void* on_host(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

CUresult allocate(CUdeviceptr* out, std::size_t bytes, CUstream stream) {
  if (stream == nullptr) return counted(CUDA_ERROR_INVALID_CONTEXT);
  const int device = stream->context->device;
  const std::scoped_lock lock(heap().mutex);
  if (bytes > idle::device_bytes - heap().used[device]) return counted(CUDA_ERROR_OUT_OF_MEMORY);
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, bytes) != 0) return counted(CUDA_ERROR_OUT_OF_MEMORY);
  const auto address = reinterpret_cast<CUdeviceptr>(memory);
  heap().allocations[address] = {bytes, device};
  heap().used[device] += bytes;
  return answer(out, address);
}

std::optional<int> device_of(CUdeviceptr address) {
  const std::scoped_lock lock(heap().mutex);
  const auto found = heap().allocations.lower_bound(address);
  if (found == heap().allocations.end() || address - found->first >= found->second.bytes) return {};
  return found->second.device;
}

}  // namespace

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return allocate(address, bytes, idle::resolve(nullptr));
}

CUresult cuMemAllocAsync(CUdeviceptr* dptr, size_t bytes, CUstream stream) {
  return allocate(dptr, bytes, idle::resolve(stream));
}

CUresult cuMemFree(CUdeviceptr address) {
  if (address == 0) return counted();
  const std::scoped_lock lock(heap().mutex);
  const auto entry = heap().allocations.extract(address);
  if (entry.empty()) return counted(CUDA_ERROR_INVALID_VALUE);
  heap().used[entry.mapped().device] -= entry.mapped().bytes;
  std::free(on_host(address));
  return counted();
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream) { return cuMemFree(dptr); }

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  if (idle::current == nullptr) return counted(CUDA_ERROR_INVALID_CONTEXT);
  const std::scoped_lock lock(heap().mutex);
  *free = idle::device_bytes - heap().used[idle::current->device];
  return answer(total, idle::device_bytes);
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream) {
  std::memmove(on_host(dst), on_host(src), ByteCount);
  return counted();
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned ui, size_t N, CUstream) {
  std::fill_n(static_cast<unsigned*>(on_host(dstDevice)), N, ui);
  return counted();
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D*, CUstream) {
  return counted(CUDA_ERROR_NOT_SUPPORTED);
}

CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute* attributes,
                                void** data, CUdeviceptr ptr) {
  const std::optional<int> device = device_of(ptr);
  for (unsigned i = 0; i < numAttributes; ++i) {
    int& value = *static_cast<int*>(data[i]);
    switch (attributes[i]) {
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: value = device ? CU_MEMORYTYPE_DEVICE : 0; break;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: value = device.value_or(CU_DEVICE_INVALID); break;
      case CU_POINTER_ATTRIBUTE_IS_MANAGED: value = 0; break;
      case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: *static_cast<void**>(data[i]) = nullptr; break;
      default: return counted(CUDA_ERROR_NOT_SUPPORTED);
    }
  }
  return counted();
}

// Triton asks this of every tensor in a launch.
CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr ptr) {
  if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER) return counted(CUDA_ERROR_NOT_SUPPORTED);
  return answer(static_cast<CUdeviceptr*>(data), ptr);
}
