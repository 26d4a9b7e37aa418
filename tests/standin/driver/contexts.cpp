// The stand-in's devices, contexts and error names.
#include <array>
#include <map>
#include <string>

#include "standin.hpp"

namespace standin {
namespace {

constexpr int device_count = 2;
std::array<CUctx_st, device_count> primary_contexts{{{0}, {1}}};

// It has no destructor, since calls still come in during exit.
struct Stack {
  std::array<CUcontext, 16> contexts;
  std::size_t size;
};
thread_local Stack stack;

auto& counts = immortal<std::map<std::string, long, std::less<>>>();

const char* name_of(CUresult error) {
#define NAME(code) \
  case code: return #code;
  switch (error) {
    NAME(CUDA_SUCCESS)
    NAME(CUDA_ERROR_INVALID_VALUE)
    NAME(CUDA_ERROR_OUT_OF_MEMORY)
    NAME(CUDA_ERROR_INVALID_DEVICE)
    NAME(CUDA_ERROR_INVALID_CONTEXT)
    NAME(CUDA_ERROR_INVALID_HANDLE)
    NAME(CUDA_ERROR_ILLEGAL_STATE)
    NAME(CUDA_ERROR_NOT_READY)
    NAME(CUDA_ERROR_NOT_SUPPORTED)
    NAME(CUDA_ERROR_CAPTURED_EVENT)
    NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
    NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
    NAME(CUDA_ERROR_STREAM_CAPTURE_MERGE)
    NAME(CUDA_ERROR_STREAM_CAPTURE_UNJOINED)
    NAME(CUDA_ERROR_STREAM_CAPTURE_ISOLATION)
    NAME(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
    default: throw Refusal(CUDA_ERROR_INVALID_VALUE);
  }
#undef NAME
}

void require_device(int device) {
  require(device >= 0 && device < device_count, CUDA_ERROR_INVALID_DEVICE);
}

}  // namespace

std::recursive_mutex& mutex() {
  static auto* const instance = new std::recursive_mutex;
  return *instance;
}

void count_call(std::string_view symbol) {
  ++counts[std::string(symbol.substr(0, symbol.find('_')))];
}

CUcontext current_context() {
  require(stack.size != 0, CUDA_ERROR_INVALID_CONTEXT);
  return stack.contexts[stack.size - 1];
}

}  // namespace standin

using namespace standin;

long standin_calls(const char* name) {
  const std::scoped_lock lock(mutex());
  return counts[name];
}

CUresult cuInit(unsigned Flags) {
  return enter(__func__, [&] { require(Flags == 0, CUDA_ERROR_INVALID_VALUE); });
}

CUresult cuDriverGetVersion(int* driverVersion) {
  return enter(__func__, [&] { *driverVersion = CUDA_VERSION; });
}

CUresult cuGetErrorName(CUresult error, const char** pStr) {
  return enter(__func__, [&] { *pStr = name_of(error); });
}

CUresult cuGetErrorString(CUresult /*error*/, const char** pStr) {
  return enter(__func__, [&] { *pStr = "refused by the stand-in driver"; });
}

CUresult cuDeviceGetCount(int* count) {
  return enter(__func__, [&] { *count = device_count; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return enter(__func__, [&] {
    require_device(ordinal);
    *device = ordinal;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* pctx, CUdevice dev) {
  return enter(__func__, [&] {
    require_device(dev);
    *pctx = &primary_contexts[dev];
  });
}

CUresult cuCtxGetCurrent(CUcontext* pctx) {
  return enter(__func__, [&] { *pctx = stack.size == 0 ? nullptr : current_context(); });
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
  return enter(__func__, [&] {
    if (stack.size != 0) --stack.size;
    if (ctx != nullptr) stack.contexts[stack.size++] = ctx;
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return enter(__func__, [&] { *device = current_context()->device; });
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
  return enter(__func__, [&] {
    require(ctx != nullptr && stack.size < stack.contexts.size(), CUDA_ERROR_INVALID_VALUE);
    stack.contexts[stack.size++] = ctx;
  });
}

CUresult cuCtxPopCurrent(CUcontext* pctx) {
  return enter(__func__, [&] {
    *pctx = current_context();
    --stack.size;
  });
}
