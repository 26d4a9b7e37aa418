// The C boundary between a kernel library and whatever calls it. Valid C11 and C++.
//
// A struct with a `size` field only ever grows at its end, and the others never change. Its writer
// sets `size` to the sizeof that it was compiled with, and its reader looks at no field beyond.
// Every struct and string of a library's table lasts, unchanged, for as long as the library. A
// caller refuses at load a table that breaks a rule stated here, or that has a kind, a layout, a
// flag or a feature that it does not know. docs/internals/abi.md says how the ABI grows.
#ifndef DLSPAN_ABI_H
#define DLSPAN_ABI_H

#include <dlspan/macros/begin.h>

#include <dlspan/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// A caller loads libraries of its own version and of every earlier one. A library should state the
/// second of these, as those of DLSPAN_EXPORT do. The first is the version from before
/// DlsFunction::features, and before choices, conditions, '%' and '//' in signatures.
enum { DLS_ABI_VERSION = 1, DLS_ABI_VERSION_WITH_FEATURES = 2 };

enum {
  DLS_MAX_RANK = 64,
  /// A DeviceSpan of run-time rank carries its extents by value, and has room for this many.
  DLS_MAX_DEVICE_RANK = 8,
  DLS_ANY_RANK = -1
};

/// Set in DlsDType::code when a sub-byte element fills a whole byte. DLPack keeps this fact in a
/// flag of the owning tensor; here it is part of the dtype, so that one comparison checks a type.
#define DLS_PADDED 0x80

/// Set in DlsDType::code of a record, whose `lanes` is its size in bytes. The other bits tell
/// records apart, and the caller numbers them in its own way. A library also sets DLS_OWN_RECORD.
#define DLS_RECORD 0x40
#define DLS_OWN_RECORD 0x20

/// What went wrong. Python raises the exception of the same name, and RuntimeError for any other.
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
  DLS_KIND_RESOURCE = 8,  ///< Only as a result.
  // Each of the rest needs the feature of the same name.
  DLS_KIND_OBJECT = 9,
  /// Only as a parameter: the place of a string among its choices in the signature, unless the
  /// function has `enums`. Its rank is the most places that the function knows, or DLS_ANY_RANK.
  DLS_KIND_CHOICE = 10,
  DLS_KIND_REAL_LIST = 11,
  DLS_KIND_COMPLEX = 12,
  DLS_KIND_CALLBACK = 13,  ///< Only as a parameter.
  DLS_KIND_STRING_LIST = 14
};

/// Bits of DlsFunction::features.
enum {
  DLS_FEATURE_OBJECT = 1,
  DLS_FEATURE_CHOICE = 2,
  DLS_FEATURE_REAL_LIST = 4,
  DLS_FEATURE_COMPLEX = 8,
  DLS_FEATURE_CALLBACK = 16,
  DLS_FEATURE_STRING_LIST = 32,
  DLS_FEATURE_RECORD = 65536
};

/// Values of DlsType::layout.
enum {
  DLS_LAYOUT_STRIDED = 0,
  DLS_LAYOUT_CONTIGUOUS = 1,
  DLS_LAYOUT_COLUMN_MAJOR = 2,
  DLS_LAYOUT_UNIT_STRIDE = 3
};

/// Bits of DlsType::flags. The last two are for tensors and their lists, and the second also marks
/// an object that the function changes. The device is a CUDA one unless one of the function's
/// features says otherwise.
enum { DLS_TYPE_OPTIONAL = 1, DLS_TYPE_WRITABLE = 2, DLS_TYPE_ON_DEVICE = 4 };

/// Another such bit, for an object among the results: it is one of the arguments, and nothing new.
enum { DLS_TYPE_BORROWED = 64 };

/// The C++ type of a parameter or a result. For a list, the fields after `kind` describe an item.
/// Only a tensor has a layout, a rank and alignments, which are powers of two.
typedef struct DlsType {
  uint8_t kind;
  uint8_t flags;
  uint8_t layout;
  int8_t rank;
  /// Of an element or a number. All zero stands for any dtype in a tensor, and else for the
  /// type of the DlsValue's member: int64, double, bool or complex128.
  DlsDType dtype;
  uint32_t alignment;      ///< Of an element, in bytes. 0 leaves it to the dtype.
  uint32_t row_alignment;  ///< Of the first element of every row, in bytes, or 0.
} DlsType;

/// A source of memory. Neither function is null, and both may be called on any thread, without the
/// GIL. The caller never frees the struct.
typedef struct DlsResource {
  uint32_t size;
  DlsDevice device;
  /// Returns DLS_OK, or another status after writing a NUL-terminated reason to `message`.
  int (*allocate)(struct DlsResource* self, size_t bytes, void* stream, void** out, char* message,
                  size_t message_capacity);
  void (*deallocate)(struct DlsResource* self, void* data, size_t bytes, void* stream);
} DlsResource;

/// A class of objects, which only their library can look into. Its address is its identity.
typedef struct DlsClass {
  uint32_t size;
  const char* name;
  const char* doc;  ///< May be null.
  /// The caller calls it once for each object that it was given, on any thread, after the last call
  /// that takes the object has returned.
  void (*destroy)(void* object);
  uint64_t promises;  ///< A caller ignores those that it does not know.
} DlsClass;

/// Bits of DlsClass::promises.
enum { DLS_CLASS_DESTROYS_QUICKLY = 1 };

/// A member of a record: `rank` extents of elements, with no gaps.
typedef struct DlsField {
  const char* name;
  uint32_t offset;
  DlsDType dtype;                  ///< All zero for text, whose last extent is its length in bytes.
  const struct DlsRecord* record;  ///< Null unless the elements are records.
  int32_t rank;
  const int64_t* shape;
} DlsField;

/// A struct that is a tensor's element.
typedef struct DlsRecord {
  uint32_t size;
  uint32_t bytes;
  uint32_t field_count;
  const DlsField* fields;
} DlsRecord;

/// The enumerators of an enum, as far as its library could find them.
typedef struct DlsEnum {
  uint32_t size;
  uint32_t count;
  const char* names;  ///< One after another, each followed by a NUL.
  const int64_t* values;
  uint8_t is_listed;  ///< Its author gave these names, so no choice goes by its place.
} DlsEnum;

/// DlsValue::size of an optional that holds nothing.
enum { DLS_ABSENT = -1 };

/// A bit of a result's flags, which the caller clears. With it, a result whose `manager` is its own
/// address is the start of a DlsSharedTensor.
#define DLS_FLAG_SHARED_OWNER (UINT64_C(1) << 63)

/// A result whose memory has an owner that others may hold too, and so write through later.
typedef struct DlsSharedTensor {
  DlsManagedTensor managed;
  const void* identity;  ///< Of the owner.
  /// How many hold the owner now, the results included.
  int64_t (*count_holders)(const struct DlsSharedTensor* self);
} DlsSharedTensor;

/// An argument or a result. Its DlsType says which member is in use. The caller copies a result's
/// text or items once `call` returns, so they may lie in an argument, or come from `reserve`.
typedef struct DlsValue {
  union {
    /// An argument, lent for the call. It has strides, and its byte_offset is 0.
    const DlsTensor* tensor;
    /// A result, which the caller now owns. It is any valid DLPack tensor, so it may have a
    /// byte_offset and null strides, and its version may be left 0. The caller goes by this
    /// description; one that has promised the DlsType to a compiler refuses any other.
    DlsManagedTensor* owned;
    const struct DlsValue* items;  ///< Of a list of tensors or of strings.
    int64_t integer;               ///< Also a bool, a choice, and the bits of an unsigned integer.
    const int64_t* integers;
    double real;
    const double* reals;  ///< A complex number is a list of its two parts, the real one first.
    const char* text;     ///< UTF-8. An argument is followed by a NUL, and a result need not be.
    DlsDType dtype;
    DlsResource* resource;
    /// Never null. The caller owns a result, and lends an argument: to any number of calls that
    /// only read it, or to one that changes it, as one argument.
    void* object;
    struct DlsCallback* callback;  ///< Never null, and lent for the call.
  };
  int64_t size;  ///< The length of a string or a list, DLS_ABSENT, or else 0.
} DlsValue;

/// A function that the caller lends to one call. Any thread may use it, without the GIL.
typedef struct DlsCallback {
  uint32_t size;
  /// The arguments are of the callback's type in DlsFunction::callbacks, and a tensor is lent as it
  /// is to a function. For a complex result, `result->reals` points to room for its parts. It
  /// returns DLS_OK, or DLS_VALUE_ERROR if the call that it was lent to has returned. After any
  /// other status the function should give up, and the caller reports the reason itself.
  int (*call)(struct DlsCallback* self, const DlsValue* arguments, DlsValue* result);
  /// Adds `change`, which is 1 or -1, to the references that keep this struct beyond the call.
  void (*count)(struct DlsCallback* self, int change);
} DlsCallback;

/// Does the items of a loop from `begin` to before `end`, and returns a status.
typedef int (*DlsLoopBody)(void* data, int64_t begin, int64_t end);

/// What the caller lends to one call, whatever `takes_context` says. Its pointers are never null,
/// bar `stream`. Its functions are for the calling thread alone, unless it has `parallel_for`: then
/// any thread may use them, for all but device memory.
typedef struct DlsContext {
  uint32_t size;
  DlsDevice device;  ///< The device of the call if it has one, else the CPU.
  void* stream;      ///< On which to queue work for that device.
  /// Allocates an uninitialised tensor with the dtype, layout, alignment and kind of memory that
  /// `type` gives. On failure it reports the reason itself and returns null. The function either
  /// returns the tensor or calls its deleter. Device memory needs a device parameter or result.
  DlsManagedTensor* (*allocate)(struct DlsContext* self, const DlsType* type, int32_t rank,
                                const int64_t* shape);
  /// Returns 8-byte-aligned memory that lasts until the results have been read, or null.
  void* (*reserve)(struct DlsContext* self, size_t bytes);
  /// Records why the call fails, in case it does. The message is copied, and the last one counts.
  void (*report)(struct DlsContext* self, int status, const char* message);

  // The rest is there only if `size` says so, which it need not if `takes_context` is 0.

  /// Runs `body` on the caller's threads, over ranges that cover 0 to `count` once and are no
  /// shorter than `grain`, unless the whole is. It returns when all have ended: with DLS_OK, or
  /// with the first other status of `body` or of `check_interrupt`, after which no range starts.
  int (*parallel_for)(struct DlsContext* self, int64_t count, int64_t grain, DlsLoopBody body,
                      void* data);
  /// Returns DLS_OK, or another status if the work is to stop: the call is interrupted, which the
  /// caller reports itself, or another range of this thread's loop has failed.
  int (*check_interrupt)(struct DlsContext* self);
  /// While `*clock` equals `checked_at`, there is no need to call `check_interrupt`. Other threads
  /// change both, so read them with relaxed atomic loads.
  const uint32_t* clock;
  uint32_t checked_at;
  /// Whether a tensor among the arguments is an output that was allocated for this call, and so
  /// holds nothing of value.
  int (*is_new)(struct DlsContext* self, const DlsTensor* argument);
  /// An owning tensor over `part`, which is of `type` and lies in the memory of an argument. It
  /// holds that memory, and is otherwise as from `allocate`. For the calling thread alone.
  DlsManagedTensor* (*keep)(struct DlsContext* self, const DlsType* type, const DlsTensor* part);
  /// Has the caller warn its user once the function has returned. The message is copied.
  void (*warn)(struct DlsContext* self, const char* message);
} DlsContext;

/// One C++ function.
typedef struct DlsFunction {
  uint32_t size;
  uint16_t parameter_count;
  uint16_t result_count;
  uint8_t returns_tuple;      ///< Not 0 if there are several results.
  uint8_t takes_context;      ///< If 0, the function never uses the context's `allocate`.
  const DlsType* parameters;  ///< In the signature's order, with the outputs last.
  const DlsType* results;
  /// The arguments have passed every check of their types and the signature, and `results` is all
  /// zero. It returns DLS_OK after filling `results`. Otherwise it has reported, and `results` owns
  /// nothing. It may run on several threads at once, and lets no exception out.
  int (*call)(const struct DlsFunction* self, DlsContext* context, const DlsValue* arguments,
              DlsValue* results);
  void (*target)(void);  ///< For `call` alone.
  /// A bit for each addition to the ABI that the function needs.
  uint64_t features;
  /// With DLS_FEATURE_OBJECT: the class of each parameter and then of each result, or null where
  /// that is no object.
  const DlsClass* const* classes;
  /// A bit for each of the first 64 parameters that reads any byte of a bool but 0 as true. In any
  /// other on the host, a caller should see to it that a bool's byte is 0 or 1.
  uint64_t lenient_bools;
  /// With DLS_FEATURE_CALLBACK: the type of each parameter that is a callback, or else null. Nobody
  /// calls such a type. It takes numbers, bools and host tensors, and returns at most one number or
  /// bool. None of them is optional.
  const struct DlsFunction* const* callbacks;
  /// With DLS_FEATURE_RECORD: the element of each parameter and then of each result, or null where
  /// that is no record.
  const DlsRecord* const* records;
  /// May be null. For each parameter, the enum of a choice, or null. A choice then arrives as the
  /// value of the enumerator of its name. Only a symbol, such as "+", may still arrive as its
  /// place.
  const DlsEnum* const* enums;
} DlsFunction;

/// Bits of DlsExport::flags.
enum {
  DLS_EXPORT_KEEPS_GIL = 1,
  /// "Class.name" is a property, and this gives its value. It takes the object alone.
  DLS_EXPORT_GETTER = 2,
  /// This takes the object and a new value for that property. Its kernel is "Class.name.fset".
  DLS_EXPORT_SETTER = 4
};

/// Bits of DlsExport::promises, which a caller that does not know them ignores.
enum {
  /// Results and writes depend on the arguments alone.
  DLS_PROMISE_PURE = 1,
  /// It and its backward treat each index of a leading `...` on its own.
  DLS_PROMISE_VECTORIZED = 2,
  /// A caller may copy read-only inputs that fit no overload as they are.
  DLS_PROMISE_CONVERTS = 4,
  /// On a device it only queues work on its stream. It never waits, and allocates nothing there.
  /// Exports that share a name must agree on this one.
  DLS_PROMISE_LAUNCH_ONLY = 8,
  /// Beside DLS_PROMISE_CONVERTS: such a copy may round, or narrow integers that are in range.
  DLS_PROMISE_NARROWS = 16,
  /// It does its own locking, so it may change its first object while other calls read that, or
  /// change it under this promise. It holds only if all the exports of a name make it.
  DLS_PROMISE_THREAD_SAFE = 256
};

/// One DLSPAN_EXPORT. Exports that share a name are one overload set. One with the name of a class
/// constructs it, and one called "Class.name" is a method.
typedef struct DlsExport {
  uint32_t size;
  uint32_t flags;
  const struct DlsExport* next;
  const char* name;
  const char* signature;
  const char* doc;   ///< May be null.
  const char* file;  ///< May be null.
  uint32_t line;
  uint32_t function_count;
  const DlsFunction* const* functions;
  /// What callers may assume. DLS_PROMISE_VECTORIZED and either string imply DLS_PROMISE_PURE. Of
  /// the exports that share a name, one is enough to say each, and no two may differ in a string.
  uint64_t promises;
  const char* backward;  ///< The name of another export, or null. Backwards form no circle.
  const char* autocast;  ///< "float32", "lower", "promote", or null.
} DlsExport;

/// What a library's one entry point, `const DlsLibrary* dlspan_library(void)`, returns.
typedef struct DlsLibrary {
  uint32_t size;
  /// The lowest that is enough. A caller of version 1 may not look at a function's features.
  uint32_t abi_version;
  const DlsExport* exports;  ///< The last declared comes first.
} DlsLibrary;

#ifdef __cplusplus
}
#endif

#include <dlspan/macros/end.h>

#endif
