// A kernel library that fills the ABI's structs by hand, in ways that the C++ headers never do.
#include <dlspan/abi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

// Results

static atomic_long made;
static atomic_long deleted;

typedef struct Matrix {
  DlsManagedTensor managed;
  int64_t shape[2];
  int64_t strides[2];
  float before[16];
  _Alignas(64) float values[6];
} Matrix;

static void delete_matrix(DlsManagedTensor* self) {
  ++deleted;
  free(self);
}

static bool is(const char* kind, const char* name) { return strcmp(kind, name) == 0; }

/// [[0, 1, 2], [3, 4, 5]], described or spoilt as `kind` says.
static DlsManagedTensor* new_matrix(const char* kind) {
  static Matrix lasting;
  if (is(kind, "null")) return NULL;
  const bool lasts = is(kind, "null_deleter");
  Matrix* matrix = lasts ? &lasting : aligned_alloc(_Alignof(Matrix), sizeof(Matrix));
  if (matrix == NULL) return NULL;
  made += !lasts;
  *matrix = (Matrix){.shape = {2, 3}, .strides = {3, 1}, .values = {0, 1, 2, 3, 4, 5}};
  DlsManagedTensor* managed = &matrix->managed;
  DlsTensor* tensor = &managed->tensor;
  *tensor = (DlsTensor){matrix->values, {DLS_CPU, 0},    2, {DLS_FLOAT, 32, 1},
                        matrix->shape,  matrix->strides, 0};
  if (!lasts) managed->deleter = delete_matrix;
  if (!is(kind, "no_version")) managed->version.major = is(kind, "version_2") ? 2 : 1;
  if (is(kind, "byte_offset") || is(kind, "offset_and_null_strides")) {
    tensor->byte_offset = 8;
    tensor->data = (char*)matrix->values - tensor->byte_offset;
  }
  if (is(kind, "null_strides") || is(kind, "offset_and_null_strides")) tensor->strides = NULL;
  if (is(kind, "null_data")) tensor->data = NULL;
  if (is(kind, "null_shape")) tensor->shape = NULL;
  if (is(kind, "negative_extent")) matrix->shape[0] = -2;
  if (is(kind, "rank_65")) tensor->rank = 65;
  if (is(kind, "unknown_dtype")) tensor->dtype.code = 99;
  if (is(kind, "unknown_device")) tensor->device.type = 99;
  if (is(kind, "other_dtype")) tensor->dtype.code = DLS_INT;
  if (is(kind, "other_rank")) tensor->rank = 1;
  if (is(kind, "other_layout")) matrix->strides[0] = 1, matrix->strides[1] = 2;
  return managed;
}

// Functions

#define FUNCTION(name)                                             \
  static int name(__attribute__((unused)) const DlsFunction* self, \
                  __attribute__((unused)) DlsContext* context,     \
                  __attribute__((unused)) const DlsValue* in,      \
                  __attribute__((unused)) DlsValue* out)

static float* at(const DlsTensor* vector, int64_t i) {
  return (float*)vector->data + i * vector->strides[0];
}

FUNCTION(counts) {
  out[0].integer = made;
  out[1].integer = deleted;
  return DLS_OK;
}

FUNCTION(one) {
  out[0].owned = new_matrix(in[1].text);
  return DLS_OK;
}

FUNCTION(three) {
  for (int i = 0; i < 3; ++i) out[i].owned = new_matrix(in[1 + i].text);
  return DLS_OK;
}

/// A tensor, a list of two, a string and a tensor. `spoilt` names a fault that is in no tensor.
FUNCTION(mixed) {
  const char* spoilt = in[3].text;
  DlsValue* items = context->reserve(context, 2 * sizeof *items);
  if (items == NULL) return DLS_MEMORY_ERROR;
  out[0].owned = new_matrix("plain");
  out[1] = (DlsValue){.items = is(spoilt, "null_list") ? NULL : items, .size = 2};
  if (is(spoilt, "negative_list")) out[1].size = -2;
  for (int i = 0; i < out[1].size && out[1].items != NULL; ++i) {
    items[i] = (DlsValue){.owned = new_matrix(in[1 + i].text)};
  }
  out[2] = (DlsValue){.text = is(spoilt, "null_text") ? NULL : "abcdef", .size = 3};
  if (is(spoilt, "negative_text")) out[2].size = -2;
  out[3].owned = new_matrix("plain");
  return DLS_OK;
}

/// No NUL follows the result.
FUNCTION(prefix) {
  out[0] = (DlsValue){.text = in[1].integer > 0 ? in[0].text : NULL, .size = in[1].integer};
  return DLS_OK;
}

FUNCTION(squares) {
  int64_t* numbers = context->reserve(context, in[0].integer * sizeof *numbers);
  if (numbers == NULL) return DLS_MEMORY_ERROR;
  for (int64_t i = 0; i < in[0].integer; ++i) numbers[i] = i * i;
  out[0] = (DlsValue){.integers = numbers, .size = in[0].integer};
  return DLS_OK;
}

static int reverse_into(DlsContext* context, const DlsTensor* x, const DlsTensor* y) {
  const int64_t n = x->shape[0];
  float* scratch = context->reserve(context, n * sizeof *scratch);
  if (scratch == NULL || (uintptr_t)scratch % 8 != 0) return DLS_MEMORY_ERROR;
  for (int64_t i = 0; i < n; ++i) scratch[i] = *at(x, i);
  for (int64_t i = 0; i < n; ++i) *at(y, i) = scratch[n - 1 - i];
  return DLS_OK;
}

FUNCTION(flipped) { return reverse_into(context, in[0].tensor, in[1].tensor); }

FUNCTION(flip) { return reverse_into(context, in[0].tensor, in[0].tensor); }

FUNCTION(fails) {
  const int status = (int)in[1].integer;
  if (is(in[2].text, "reported")) context->report(context, status, "no good");
  if (is(in[2].text, "null_message")) context->report(context, status, NULL);
  return status;
}

/// Asks for scratch in a way that `kind` spoils. If it `recovers`, it goes on without.
FUNCTION(allocates) {
  const char* kind = in[1].text;
  const DlsType type = {.layout = is(kind, "unknown_layout") ? 42 : DLS_LAYOUT_CONTIGUOUS,
                        .rank = 1,
                        .dtype = {DLS_FLOAT, 32, 1}};
  const int64_t shape[] = {is(kind, "negative_extent") ? -1 : 4, 4};
  DlsManagedTensor* scratch =
      context->allocate(context, is(kind, "null_type") ? NULL : &type,
                        is(kind, "other_rank") ? 2 : 1, is(kind, "null_shape") ? NULL : shape);
  if (scratch == NULL && in[2].integer == 0) return DLS_VALUE_ERROR;
  if (scratch != NULL) scratch->deleter(scratch);
  return reverse_into(context, in[0].tensor, in[3].tensor);
}

// The table

// clang-format off
#define VECTOR(with) {.flags = (with), .rank = 1, .dtype = {DLS_FLOAT, 32, 1}}
#define IN VECTOR(0)
#define OUT VECTOR(DLS_TYPE_WRITABLE)
#define MATRICES(of) {.kind = (of), .flags = DLS_TYPE_WRITABLE, .layout = DLS_LAYOUT_CONTIGUOUS, \
                      .rank = 2, .dtype = {DLS_FLOAT, 32, 1}}
#define MATRIX MATRICES(DLS_KIND_TENSOR)
#define INTEGER {.kind = DLS_KIND_INTEGER, .dtype = {DLS_INT, 64, 1}}
#define INTEGERS {.kind = DLS_KIND_INTEGER_LIST, .dtype = {DLS_INT, 64, 1}}
#define BOOL {.kind = DLS_KIND_BOOL, .dtype = {DLS_BOOL, 8, 1}}
#define TEXT {.kind = DLS_KIND_STRING}
// clang-format on

#define TYPES(...) ((const DlsType[]){__VA_ARGS__})
#define TAKES(...) .parameters = TYPES(__VA_ARGS__), .parameter_count = COUNT(TYPES(__VA_ARGS__))
#define GIVES(...)                                                          \
  .results = TYPES(__VA_ARGS__), .result_count = COUNT(TYPES(__VA_ARGS__)), \
  .returns_tuple = COUNT(TYPES(__VA_ARGS__)) > 1

/// The structs as a later release might have them.
typedef struct Entry {
  DlsExport export;
  uint64_t more_of_export;
  DlsFunction function;
  uint64_t more_of_function;
  const DlsFunction* functions[1];
} Entry;

#define ENTRY(name_text, signature_text, ...)                                                 \
  {                                                                                           \
    .export = {.name = (name_text), .signature = (signature_text)}, .function = {__VA_ARGS__} \
  }

static Entry entries[] = {
    ENTRY("counts", "-> made, deleted", .call = counts, GIVES(INTEGER, INTEGER)),
    ENTRY("one", "x[_], kind -> matrix", .call = one, TAKES(IN, TEXT), GIVES(MATRIX)),
    ENTRY("three", "x[_], a, b, c", .call = three, TAKES(IN, TEXT, TEXT, TEXT),
          GIVES(MATRIX, MATRIX, MATRIX)),
    ENTRY("mixed", "x[_], a, b, spoilt = ''", .call = mixed, TAKES(IN, TEXT, TEXT, TEXT),
          GIVES(MATRIX, MATRICES(DLS_KIND_TENSOR_LIST), TEXT, MATRIX)),
    ENTRY("prefix", "text, n", .call = prefix, TAKES(TEXT, INTEGER), GIVES(TEXT)),
    ENTRY("squares", "n", .call = squares, TAKES(INTEGER), GIVES(INTEGERS)),
    ENTRY("flip", "x[_]", .call = flip, TAKES(OUT)),
    ENTRY("flipped", "x[n] -> y[n]", .call = flipped, TAKES(IN, OUT)),
    ENTRY("fails", "x[n], status, how -> y[n]", .call = fails, TAKES(IN, INTEGER, TEXT, OUT)),
    ENTRY("allocates", "x[n], kind, recovers -> y[n]", .call = allocates, .takes_context = 1,
          TAKES(IN, TEXT, BOOL, OUT)),
    // In the first release the struct ended before `features`, so anything may lie there.
    ENTRY("older", "x[n] -> y[n]", .call = flipped, TAKES(IN, OUT),
          .size = offsetof(DlsFunction, features), .features = UINT64_MAX),
    ENTRY("newer", "x[n] -> y[n]", .call = flipped, TAKES(IN, OUT),
          .size = sizeof(DlsFunction) + sizeof(uint64_t)),
};

__attribute__((visibility("default"))) const DlsLibrary* dlspan_library(void) {
  static struct {
    DlsLibrary library;
    uint64_t more;
  } table = {{sizeof table, DLS_ABI_VERSION, NULL}, UINT64_MAX};
  for (size_t i = 0; i < COUNT(entries); ++i) {
    Entry* entry = &entries[i];
    if (entry->function.size == 0) entry->function.size = sizeof(DlsFunction);
    entry->more_of_export = entry->more_of_function = UINT64_MAX;
    entry->functions[0] = &entry->function;
    entry->export.size =
        entry->function.size > sizeof(DlsFunction) ? offsetof(Entry, function) : sizeof(DlsExport);
    entry->export.next = i > 0 ? &entries[i - 1].export : NULL;
    entry->export.function_count = 1;
    entry->export.functions = entry->functions;
    table.library.exports = &entry->export;
  }
  return &table.library;
}
