// The part of tvm-ffi's C ABI that a wrapped call uses. A test holds it to tvm-ffi's own header.
#pragma once

#include <dlspan/dlpack.h>

#include <cstddef>
#include <cstdint>

namespace dlspan::tvm_ffi {

/// A change of either of the first two may break the ABI.
struct Version {
  std::uint32_t major;
  std::uint32_t minor;
  std::uint32_t patch;
};

inline constexpr Version known_version{0, 1, 0};

/// What a value is. From `object` on, it points at an Object with the same tag.
enum class Tag : std::int32_t {
  none = 0,
  integer = 1,
  boolean = 2,
  real = 3,
  pointer = 4,
  dtype = 5,
  borrowed_text = 8,
  small_text = 11,
  object = 64,
  text = 65,
  shape = 69,
  tensor = 70,
  array = 71
};

struct Object {
  /// Strong ones in the low half. Together, these also hold one of the weak ones in the high half.
  std::uint64_t references;
  Tag tag;
  std::uint32_t padding;
  void (*destroy)(void* self, int ended);
};

inline constexpr std::uint64_t sole_reference = std::uint64_t{1} << 32 | 1;

/// Bits of `ended`: which kind of reference has lost its last.
inline constexpr int strong_ended = 1;
inline constexpr int weak_ended = 2;

/// An argument or a result. Bytes that it does not use are zero.
struct Value {
  Tag tag = Tag::none;
  std::uint32_t small_size = 0;
  union {
    std::int64_t integer = 0;
    double real;
    const void* pointer;
    DlsDType dtype;
    char small_text[8];
    Object* object;
  };
};

struct Bytes {
  const char* data;
  std::size_t size;
};

struct TensorObject {
  Object head;
  DlsTensor tensor;
};

struct TextObject {
  Object head;
  Bytes text;
};

struct ShapeObject {
  Object head;
  const std::int64_t* items;
  std::size_t size;
};

/// Like the next, it goes on beyond what is declared here.
struct ErrorObject {
  Object head;
  Bytes kind;  ///< The name of a Python class.
  Bytes message;
};

struct TypeFacts {
  Tag tag;
  std::int32_t depth;
  Bytes name;
};

using Allocator = decltype(DlsExchangeTable::allocate);

/// A failed call's status, and its error's kind in later versions, when Python has the exception.
inline constexpr int raised_in_python = -2;
inline constexpr char raised_in_python_kind[] = "EnvErrorAlreadySet";

}  // namespace dlspan::tvm_ffi
