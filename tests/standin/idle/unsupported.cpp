// What dlspan needs a driver to have, and no benchmark uses.
#include "idle.hpp"

// They take no arguments here, so they cannot share a name with cuda.h's declarations.
#define REFUSE(name)                                                      \
  [[gnu::visibility("default")]] CUresult refuse_##name() __asm__(#name); \
  CUresult refuse_##name() { return idle::counted(CUDA_ERROR_NOT_SUPPORTED); }

REFUSE(cuDeviceGetMemPool)
REFUSE(cuDeviceCanAccessPeer)
REFUSE(cuMemcpyPeerAsync)
REFUSE(cuMemPoolGetAccess)
REFUSE(cuMemPoolSetAccess)
REFUSE(cuMemPoolGetAttribute)
REFUSE(cuMemPoolSetAttribute)
REFUSE(cuCtxGetLimit)
REFUSE(cuCtxSetLimit)
REFUSE(cuFuncSetCacheConfig)
REFUSE(cuFuncSetAttribute)
REFUSE(cuMemsetD8Async)
REFUSE(cuMemsetD16Async)
REFUSE(cuTensorMapEncodeTiled)
