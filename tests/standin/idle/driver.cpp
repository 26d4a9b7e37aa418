// Devices, contexts, streams and events, and the lookup of functions by name.
#include <dlfcn.h>

#include <array>
#include <string>

#include "idle.hpp"

using idle::answer;
using idle::counted;
using idle::current;

struct CUevent_st {
  CUcontext context;
  CUstream pending_on = nullptr;
};

namespace {

constinit std::array<CUctx_st, idle::device_count> primaries{{{0}, {1}}};

constinit thread_local std::array<CUcontext, 16> pushed{};
constinit thread_local std::size_t depth = 0;
constinit thread_local long events = 0;
constinit thread_local long waits = 0;

bool exists(CUdevice device) { return device >= 0 && device < idle::device_count; }

CUresult unsupported() { return counted(CUDA_ERROR_NOT_SUPPORTED); }

}  // namespace

long idle_calls() { return idle::calls; }
long idle_events() { return events; }
long idle_waits() { return waits; }
void idle_set_busy(CUstream stream, bool busy) { idle::resolve(stream)->busy = busy; }

CUresult cuInit(unsigned) { return counted(); }
CUresult cuDriverGetVersion(int* version) { return answer(version, CUDA_VERSION); }

CUresult cuGetErrorName(CUresult error, const char** pStr) {
  switch (error) {
    case CUDA_ERROR_INVALID_VALUE: return answer(pStr, "CUDA_ERROR_INVALID_VALUE");
    case CUDA_ERROR_OUT_OF_MEMORY: return answer(pStr, "CUDA_ERROR_OUT_OF_MEMORY");
    case CUDA_ERROR_INVALID_DEVICE: return answer(pStr, "CUDA_ERROR_INVALID_DEVICE");
    case CUDA_ERROR_INVALID_CONTEXT: return answer(pStr, "CUDA_ERROR_INVALID_CONTEXT");
    case CUDA_ERROR_INVALID_HANDLE: return answer(pStr, "CUDA_ERROR_INVALID_HANDLE");
    case CUDA_ERROR_NOT_SUPPORTED: return answer(pStr, "CUDA_ERROR_NOT_SUPPORTED");
    default: return answer(pStr, "CUDA_ERROR_UNKNOWN");
  }
}

CUresult cuGetErrorString(CUresult, const char** pStr) {
  return answer(pStr, "refused by the idle driver");
}

// Callers look up every function that they know, so a missing one fails only when it is called.
CUresult cuGetProcAddress(const char* symbol, void** function, int version, cuuint64_t,
                          CUdriverProcAddressQueryResult* status) {
  const std::string name = symbol;
  // Of these two, both forms are in use.
  const bool is_second = (name == "cuCtxGetDevice" && version >= 13000) ||
                         (name == "cuStreamGetCtx" && version >= 12050);
  *function = reinterpret_cast<void*>(unsupported);
  for (const char* suffix : {"_v3", "_v2", is_second ? "_v2" : ""}) {
    if (void* found = dlsym(RTLD_DEFAULT, (name + suffix).c_str())) *function = found;
  }
  return answer(status, CU_GET_PROC_ADDRESS_SUCCESS);
}

// So a runtime that is linked statically, as CuPy's is, fails to start.
CUresult cuGetExportTable(const void**, const CUuuid*) { return unsupported(); }

CUresult cuDeviceGetCount(int* count) { return answer(count, idle::device_count); }

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return exists(ordinal) ? answer(device, ordinal) : counted(CUDA_ERROR_INVALID_DEVICE);
}

CUresult cuDeviceGetAttribute(int* pi, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return answer(pi, 9);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING: return answer(pi, 1);
    default: return answer(pi, 0);
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* pctx, CUdevice device) {
  return exists(device) ? answer(pctx, &primaries[device]) : counted(CUDA_ERROR_INVALID_DEVICE);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return counted(); }

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* active) {
  *flags = 0;
  return answer(active, 1);
}

CUresult cuCtxGetCurrent(CUcontext* pctx) { return answer(pctx, current); }
CUresult cuCtxSetCurrent(CUcontext ctx) { return answer(&current, ctx); }

CUresult cuCtxPushCurrent(CUcontext context) {
  if (context == nullptr || depth == pushed.size()) return counted(CUDA_ERROR_INVALID_CONTEXT);
  pushed[depth++] = current;
  return answer(&current, context);
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (current == nullptr) return counted(CUDA_ERROR_INVALID_CONTEXT);
  CUcontext popped = current;
  current = depth == 0 ? nullptr : pushed[--depth];
  return answer(context, popped);
}

CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext ctx) {
  if (ctx == nullptr) ctx = current;
  return ctx == nullptr ? counted(CUDA_ERROR_INVALID_CONTEXT) : answer(device, ctx->device);
}

CUresult cuCtxGetDevice(CUdevice* device) { return cuCtxGetDevice_v2(device, nullptr); }

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  if (least != nullptr) *least = 0;
  return answer(greatest, -1);
}

CUresult cuCtxSynchronize() { return answer(&waits, waits + 1); }

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned, int) {
  if (current == nullptr) return counted(CUDA_ERROR_INVALID_CONTEXT);
  return answer(stream, new CUstream_st{current});
}

// It is never freed, since events may point to it.
CUresult cuStreamDestroy(CUstream) { return counted(); }

CUresult cuStreamGetCtx(CUstream hStream, CUcontext* pctx) {
  CUstream stream = idle::resolve(hStream);
  return stream == nullptr ? counted(CUDA_ERROR_INVALID_CONTEXT) : answer(pctx, stream->context);
}

CUresult cuStreamGetCtx_v2(CUstream hStream, CUcontext* pCtx, CUgreenCtx* pGreenCtx) {
  if (pGreenCtx != nullptr) *pGreenCtx = nullptr;
  return cuStreamGetCtx(hStream, pCtx);
}

CUresult cuStreamGetGreenCtx(CUstream, CUgreenCtx* phCtx) { return answer(phCtx, nullptr); }
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return counted(); }

CUresult cuStreamSynchronize(CUstream hStream) {
  CUstream stream = idle::resolve(hStream);
  if (stream == nullptr) return counted(CUDA_ERROR_INVALID_CONTEXT);
  stream->busy = false;
  return answer(&waits, waits + 1);
}

// Nothing is ever captured.
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  return answer(status, CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t*,
                                CUgraph*, const CUgraphNode**, const CUgraphEdgeData**, size_t*) {
  return cuStreamIsCapturing(stream, status);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode*) { return counted(); }

CUresult cuUserObjectCreate(CUuserObject*, void*, CUhostFn, unsigned, unsigned) {
  return unsupported();
}

CUresult cuGraphRetainUserObject(CUgraph, CUuserObject, unsigned, unsigned) {
  return unsupported();
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  if (current == nullptr) return counted(CUDA_ERROR_INVALID_CONTEXT);
  ++events;
  return answer(event, new CUevent_st{current});
}

CUresult cuEventRecord(CUevent event, CUstream hStream) {
  CUstream stream = idle::resolve(hStream);
  if (stream == nullptr || stream->context != event->context) {
    return counted(CUDA_ERROR_INVALID_HANDLE);
  }
  ++events;
  return answer(&event->pending_on, stream->busy ? stream : nullptr);
}

CUresult cuEventQuery(CUevent event) {
  const bool pending = event->pending_on != nullptr && event->pending_on->busy;
  return counted(pending ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS);
}

CUresult cuEventSynchronize(CUevent event) {
  if (event->pending_on != nullptr) event->pending_on->busy = false;
  return answer(&waits, waits + 1);
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return counted();
}
