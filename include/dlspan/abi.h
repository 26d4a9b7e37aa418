// The C boundary between a kernel library and whatever calls it. A struct with a `size` field only
// ever grows at its end; the others never change. Valid C11 and C++. See docs/abi.md.
#ifndef DLSPAN_ABI_H
#define DLSPAN_ABI_H

#include <dlspan/macros/begin.h>

#include <dlspan/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// A caller loads libraries of its own version and of every earlier one.
enum { DLS_ABI_VERSION = 1 };

enum {
  DLS_MAX_RANK = 64,
  /// A DeviceSpan of run-time rank carries its extents by value, and has room for this many.
  DLS_MAX_DEVICE_RANK = 8,
  DLS_ANY_RANK = -1
};

/// Set in DlsDType::code when a sub-byte element fills a whole byte. DLPack keeps this fact in a
/// flag of the owning tensor; here it is part of the dtype, so that one comparison checks a type.
#define DLS_PADDED 0x80

/// What went wrong. Python raises the exception of the same name.
enum {
  DLS_OK = 0,
  DLS_RUNTIME_ERROR = 1,
  DLS_TYPE_ERROR = 2,
  DLS_VALUE_ERROR = 3,
  DLS_INDEX_ERROR = 4,
  DLS_MEMORY_ERROR = 5,
  DLS_BUFFER_ERROR = 6,
  DLS_OVERFLOW_ERROR = 7,
  DLS_LOAD_ERROR = 8
};

/// Values of DlsType::kind.
enum {
  DLS_KIND_TENSOR = 0,
  DLS_KIND_TENSOR_LIST = 1,
  DLS_KIND_INTEGER = 2,
  DLS_KIND_INTEGER_LIST = 3,
  DLS_KIND_REAL = 4,
  DLS_KIND_BOOL = 5,
  DLS_KIND_STRING = 6,
  DLS_KIND_DTYPE = 7,
  DLS_KIND_RESOURCE = 8
};

/// Values of DlsType::layout.
enum {
  DLS_LAYOUT_STRIDED = 0,
  DLS_LAYOUT_CONTIGUOUS = 1,
  DLS_LAYOUT_COLUMN_MAJOR = 2,
  DLS_LAYOUT_UNIT_STRIDE = 3
};

/// Bits of DlsType::flags.
enum { DLS_TYPE_OPTIONAL = 1, DLS_TYPE_WRITABLE = 2, DLS_TYPE_ON_DEVICE = 4 };

/// The C++ type of a parameter or a result. For a list, the fields after `kind` describe an item.
typedef struct DlsType {
  uint8_t kind;
  uint8_t flags;
  uint8_t layout;
  int8_t rank;
  DlsDType dtype;          ///< Of an element or a number. All zero stands for any dtype.
  uint32_t alignment;      ///< Of an element, in bytes. 0 leaves it to the dtype.
  uint32_t row_alignment;  ///< Of the first element of every row, in bytes, or 0.
} DlsType;

/// A source of memory. Both functions may be called on any thread, without the GIL.
typedef struct DlsResource {
  uint32_t size;
  DlsDevice device;
  /// Returns DLS_OK, or another status after writing a NUL-terminated reason to `message`.
  int (*allocate)(struct DlsResource* self, size_t bytes, void* stream, void** out, char* message,
                  size_t message_capacity);
  void (*deallocate)(struct DlsResource* self, void* data, size_t bytes, void* stream);
} DlsResource;

/// DlsValue::size of an optional that holds nothing.
enum { DLS_ABSENT = -1 };

/// An argument or a result. Its DlsType says which member is in use.
typedef struct DlsValue {
  union {
    /// An argument. It has strides, and its byte_offset is 0.
    const DlsTensor* tensor;
    /// A result, which the caller now owns.
    DlsManagedTensor* owned;
    const struct DlsValue* items;
    int64_t integer;  ///< Also a bool, and the bits of an unsigned integer.
    const int64_t* integers;
    double real;
    const char* text;  ///< UTF-8. An argument is followed by a NUL.
    DlsDType dtype;
    DlsResource* resource;
  };
  int64_t size;  ///< The length of a string or a list, DLS_ABSENT, or else 0.
} DlsValue;

/// What the caller lends to one call. Its functions are for the calling thread alone.
typedef struct DlsContext {
  uint32_t size;
  DlsDevice device;  ///< The CUDA device of the call if it has one, else the CPU.
  void* stream;
  /// Allocates an uninitialised tensor with the dtype, layout, alignment and kind of memory that
  /// `type` gives. On failure it reports the reason itself and returns null.
  DlsManagedTensor* (*allocate)(struct DlsContext* self, const DlsType* type, int32_t rank,
                                const int64_t* shape);
  /// Returns 8-byte-aligned memory that lasts until the results have been read, or null.
  void* (*reserve)(struct DlsContext* self, size_t bytes);
  /// Records why the call fails. The message is copied.
  void (*report)(struct DlsContext* self, int status, const char* message);
} DlsContext;

/// One C++ function.
typedef struct DlsFunction {
  uint32_t size;
  uint16_t parameter_count;
  uint16_t result_count;
  uint8_t returns_tuple;
  uint8_t takes_context;  ///< If 0, the function never uses the context's `allocate`.
  const DlsType* parameters;
  const DlsType* results;
  /// Returns DLS_OK after filling `results`. Otherwise it has reported, and `results` owns nothing.
  int (*call)(const struct DlsFunction* self, DlsContext* context, const DlsValue* arguments,
              DlsValue* results);
  void (*target)(void);  ///< For `call` alone.
  uint64_t features;
} DlsFunction;

/// Bits of DlsExport::flags.
enum { DLS_EXPORT_KEEPS_GIL = 1 };

/// One DLSPAN_EXPORT. Exports that share a name are one overload set.
typedef struct DlsExport {
  uint32_t size;
  uint32_t flags;
  const struct DlsExport* next;
  const char* name;
  const char* signature;
  const char* doc;  ///< May be null.
  const char* file;
  uint32_t line;
  uint32_t function_count;
  const DlsFunction* const* functions;
} DlsExport;

/// What a library's one entry point, `const DlsLibrary* dlspan_library(void)`, returns.
typedef struct DlsLibrary {
  uint32_t size;
  uint32_t abi_version;
  const DlsExport* exports;
} DlsLibrary;

#ifdef __cplusplus
}
#endif

#include <dlspan/macros/end.h>

#endif
