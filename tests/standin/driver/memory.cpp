// The stand-in's allocations and copies. Fresh memory is filled with 0xCD and freed memory with
// 0xDD.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>

#include "standin.hpp"

namespace standin {
namespace {

constexpr std::size_t largest_allocation = std::size_t{1} << 30;

enum class Kind { device, pooled, managed, pinned };

struct Requirement {
  std::size_t bytes;
  Kind kind;
  int device;
  bool live = true;
  CUstream freed_on = nullptr;
  std::shared_ptr<Work> freeing = nullptr;
};

// Blocks are reused but never returned, so that work which uses a freed one shows a wrong value
// instead of crashing.
auto& blocks = immortal<std::map<CUdeviceptr, Requirement>>();
bool refuses_device_pitches = false;

std::byte* pointer(CUdeviceptr address) { return reinterpret_cast<std::byte*>(address); }

/// Only the stream that freed a block gets it back before that stream has reached the free.
CUdeviceptr allocate(std::size_t bytes, Kind kind, CUstream stream = nullptr) {
  const int device = current_context()->device;
  require_unsafe_calls_allowed();
  require(bytes != 0, CUDA_ERROR_INVALID_VALUE);
  require(bytes <= largest_allocation, CUDA_ERROR_OUT_OF_MEMORY);
  for (auto& [address, needed] : blocks) {
    if (needed.live || needed.bytes != bytes || needed.device != device) continue;
    if ((stream != nullptr && needed.freed_on == stream) || is_done(needed.freeing)) {
      needed = {bytes, kind, device};
      return address;
    }
  }
  void* data = std::aligned_alloc(256, (bytes / 256 + 1) * 256);
  require(data != nullptr, CUDA_ERROR_OUT_OF_MEMORY);
  std::memset(data, 0xCD, bytes);
  return blocks.emplace(reinterpret_cast<CUdeviceptr>(data), Requirement{bytes, kind, device})
      .first->first;
}

void release(CUdeviceptr address, CUstream stream = nullptr) {
  current_context();
  require_unsafe_calls_allowed();
  const auto found = blocks.find(address);
  require(found != blocks.end() && found->second.live, CUDA_ERROR_INVALID_VALUE);
  Requirement& needed = found->second;
  const auto poison = [address, bytes = needed.bytes] {
    std::memset(pointer(address), 0xDD, bytes);
  };
  if (stream == nullptr) {
    poison();
  } else {
    // Only the memory of a graph can be freed in one.
    require(!is_captured(stream), CUDA_ERROR_INVALID_VALUE);
    needed.freeing = enqueue(stream, poison).last;
  }
  needed.freed_on = stream;
  needed.live = false;
}

/// The live block that `address` is in, or null. Fails if `bytes` from there run past its end.
const Requirement* find_block(CUdeviceptr address, std::size_t bytes) {
  auto found = blocks.upper_bound(address);
  if (found == blocks.begin()) return nullptr;
  const auto& [start, needed] = *--found;
  if (!needed.live || address >= start + needed.bytes) return nullptr;
  require(address + bytes <= start + needed.bytes, CUDA_ERROR_INVALID_VALUE);
  return &needed;
}

/// Checks one end of a copy, and returns whether it is in CUDA memory.
bool check_end(CUdeviceptr address, std::size_t bytes) {
  const Requirement* needed = find_block(address, bytes);
  if (needed == nullptr) return false;
  require(needed->kind != Kind::pooled || needed->device == current_context()->device,
          CUDA_ERROR_INVALID_VALUE);
  return needed->kind != Kind::pinned;
}

/// Queues a copy even from or to pageable memory, which the driver may do at once but need not.
void copy_rows(CUstream handle, CUdeviceptr to, std::size_t to_pitch, CUdeviceptr from,
               std::size_t from_pitch, std::size_t width, std::size_t height) {
  CUstream stream = resolve(handle);
  const bool to_device = check_end(to, (height - 1) * to_pitch + width);
  const bool from_device = check_end(from, (height - 1) * from_pitch + width);
  require(!(refuses_device_pitches && height > 1 && to_device && from_device),
          CUDA_ERROR_INVALID_VALUE);
  enqueue(stream, [=] {
    // Byte by byte, so that overlap, which the driver does not allow, gives wrong values.
    for (std::size_t row = 0; row < height; ++row) {
      for (std::size_t i = 0; i < width; ++i) {
        pointer(to)[row * to_pitch + i] = pointer(from)[row * from_pitch + i];
      }
    }
  });
}

}  // namespace
}  // namespace standin

using namespace standin;

void standin_refuse_device_pitches(int refuse) {
  const std::scoped_lock lock(mutex());
  refuses_device_pitches = refuse != 0;
}

long standin_live_allocations() {
  const std::scoped_lock lock(mutex());
  return std::ranges::count_if(blocks, [](const auto& entry) { return entry.second.live; });
}

CUresult cuMemAlloc(CUdeviceptr* dptr, size_t bytesize) {
  return enter(__func__, [&] { *dptr = allocate(bytesize, Kind::device); });
}

CUresult cuMemAllocManaged(CUdeviceptr* dptr, size_t bytesize, unsigned /*flags*/) {
  return enter(__func__, [&] { *dptr = allocate(bytesize, Kind::managed); });
}

CUresult cuMemAllocHost(void** pp, size_t bytesize) {
  return enter(__func__, [&] { *pp = pointer(allocate(bytesize, Kind::pinned)); });
}

CUresult cuMemAllocAsync(CUdeviceptr* dptr, size_t bytesize, CUstream hStream) {
  return enter(__func__, [&] {
    CUstream stream = resolve(hStream);
    require(!is_captured(stream), CUDA_ERROR_NOT_SUPPORTED);
    enqueue(stream, nullptr);
    *dptr = allocate(bytesize, Kind::pooled, stream);
  });
}

CUresult cuMemFree(CUdeviceptr dptr) {
  return enter(__func__, [&] { release(dptr); });
}

CUresult cuMemFreeHost(void* p) {
  return enter(__func__, [&] { release(reinterpret_cast<CUdeviceptr>(p)); });
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream) {
  return enter(__func__, [&] { release(dptr, resolve(hStream)); });
}

CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute* attributes,
                                void** data, CUdeviceptr ptr) {
  return enter(__func__, [&] {
    const Requirement* needed = find_block(ptr, 0);
    for (unsigned i = 0; i < numAttributes; ++i) {
      int& answer = *static_cast<int*>(data[i]);
      if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
        answer = 0;
        if (needed)
          answer = needed->kind == Kind::pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
      } else if (attributes[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED) {
        answer = needed && needed->kind == Kind::managed;
      } else {
        require(attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CUDA_ERROR_NOT_SUPPORTED);
        answer = needed ? needed->device : CU_DEVICE_INVALID;
      }
    }
  });
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream) {
  return enter(__func__, [&] { copy_rows(hStream, dst, 0, src, 0, ByteCount, 1); });
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* pCopy, CUstream hStream) {
  return enter(__func__, [&] {
    const CUDA_MEMCPY2D& c = *pCopy;
    require(c.srcMemoryType == CU_MEMORYTYPE_UNIFIED && c.dstMemoryType == CU_MEMORYTYPE_UNIFIED &&
                c.srcXInBytes + c.srcY + c.dstXInBytes + c.dstY == 0 && c.Height != 0,
            CUDA_ERROR_NOT_SUPPORTED);
    const auto [narrow, wide] = std::minmax(c.srcPitch, c.dstPitch);
    require(narrow >= c.WidthInBytes && wide <= INT32_MAX, CUDA_ERROR_INVALID_VALUE);
    copy_rows(hStream, c.dstDevice, c.dstPitch, c.srcDevice, c.srcPitch, c.WidthInBytes, c.Height);
  });
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned ui, size_t N, CUstream hStream) {
  return enter(__func__, [&] {
    CUstream stream = resolve(hStream);
    check_end(dstDevice, N * sizeof ui);
    enqueue(stream, [=] { std::fill_n(reinterpret_cast<unsigned*>(dstDevice), N, ui); });
  });
}
