// cuda_runtime_api.h includes a file of this name, which comes with nvcc and not with the runtime.
// These are the marks that its declarations need in host code.
#pragma once

#define CUDARTAPI
#define CUDARTAPI_CDECL
#define __host__
#define __device__
#define __cudart_builtin__
#define __device_builtin__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
