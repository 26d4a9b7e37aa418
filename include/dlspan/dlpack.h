// The structs of DLPack 1.4 under dlspan's own names, so that they can share a translation unit
// with any dlpack.h. dlspan/dlpack_cast.hpp converts between the two. Valid C99 and C++.
#ifndef DLSPAN_DLPACK_H
#define DLSPAN_DLPACK_H

#include <dlspan/macros/begin.h>

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// The version that fixed these structs. 1.4 added only devices and a dtype, which are here too.
enum { DLS_DLPACK_MAJOR = 1, DLS_DLPACK_MINOR = 3 };

/// Structs of two major versions agree on nothing past the deleter.
typedef struct DlsVersion {
  uint32_t major;
  uint32_t minor;
} DlsVersion;

/// Values of DlsDevice::type.
enum {
  DLS_CPU = 1,
  DLS_CUDA = 2,
  DLS_CUDA_HOST = 3,
  DLS_OPENCL = 4,
  DLS_VULKAN = 7,
  DLS_METAL = 8,
  DLS_VPI = 9,
  DLS_ROCM = 10,
  DLS_ROCM_HOST = 11,
  DLS_EXT_DEV = 12,
  DLS_CUDA_MANAGED = 13,
  DLS_ONEAPI = 14,
  DLS_WEBGPU = 15,
  DLS_HEXAGON = 16,
  DLS_MAIA = 17,
  DLS_TRN = 18,
  DLS_TPU = 19,
  DLS_TPU_HOST = 20,
  DLS_ASCEND = 21
};

typedef struct DlsDevice {
  int32_t type;
  int32_t id;
} DlsDevice;

/// Values of DlsDType::code.
enum {
  DLS_INT = 0,
  DLS_UINT = 1,
  DLS_FLOAT = 2,
  DLS_OPAQUE_HANDLE = 3,
  DLS_BFLOAT = 4,
  DLS_COMPLEX = 5,
  DLS_BOOL = 6,
  DLS_FLOAT8_E3M4 = 7,
  DLS_FLOAT8_E4M3 = 8,
  DLS_FLOAT8_E4M3B11FNUZ = 9,
  DLS_FLOAT8_E4M3FN = 10,
  DLS_FLOAT8_E4M3FNUZ = 11,
  DLS_FLOAT8_E5M2 = 12,
  DLS_FLOAT8_E5M2FNUZ = 13,
  DLS_FLOAT8_E8M0FNU = 14,
  DLS_FLOAT6_E2M3FN = 15,
  DLS_FLOAT6_E3M2FN = 16,
  DLS_FLOAT4_E2M1FN = 17,
  DLS_BCOMPLEX = 18
};

/// One element: `lanes` numbers of `bits` bits each.
typedef struct DlsDType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} DlsDType;

/// Describes memory without owning it. Strides count elements; null strides mean row-major.
typedef struct DlsTensor {
  void* data;
  DlsDevice device;
  int32_t rank;
  DlsDType dtype;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
} DlsTensor;

/// The owning tensor from before DLPack 1.0, in capsules named "dltensor". It has no flags.
typedef struct DlsLegacyTensor {
  DlsTensor tensor;
  void* manager;
  void (*deleter)(struct DlsLegacyTensor* self);
} DlsLegacyTensor;

/// Bits of DlsManagedTensor::flags.
enum { DLS_FLAG_READ_ONLY = 1, DLS_FLAG_IS_COPIED = 2, DLS_FLAG_PADDED = 4 };

/// The owning tensor, in capsules named "dltensor_versioned". Its last holder calls the deleter,
/// if there is one.
typedef struct DlsManagedTensor {
  DlsVersion version;
  void* manager;
  void (*deleter)(struct DlsManagedTensor* self);
  uint64_t flags;
  DlsTensor tensor;
} DlsManagedTensor;

/// The part of an exchange table that every major version shares.
typedef struct DlsExchangeHeader {
  DlsVersion version;
  struct DlsExchangeHeader* previous;
} DlsExchangeHeader;

/// Reports an allocator's failure. `kind` is the name of a Python exception class.
typedef void (*DlsSetError)(void* error_context, const char* kind, const char* message);

/// What a Python type publishes as `__dlpack_c_exchange_api__`. Each function returns 0 on
/// success, and none of them orders streams. All but `allocate` need the GIL and fail with a
/// Python exception set. Only `borrow_tensor` may be null.
typedef struct DlsExchangeTable {
  DlsExchangeHeader header;
  int (*allocate)(DlsTensor* prototype, DlsManagedTensor** out, void* error_context,
                  DlsSetError set_error);
  int (*export_tensor)(void* object, DlsManagedTensor** out);
  int (*import_tensor)(DlsManagedTensor* tensor, void** out_object);
  int (*borrow_tensor)(void* object, DlsTensor* out);
  int (*current_stream)(int32_t device_type, int32_t device_id, void** out_stream);
} DlsExchangeTable;

#ifdef __cplusplus
}
#endif

#include <dlspan/macros/end.h>

#endif
