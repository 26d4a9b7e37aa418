// The tvm-ffi runtime that is already in the process. dlspan neither links to it nor loads it.
#pragma once

#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "python/tvm_ffi/abi.hpp"

namespace dlspan::tvm_ffi {

/// Those that return an int give 0 for success.
struct Runtime {
  int (*call)(Object* function, const Value* arguments, std::int32_t count, Value* result);
  int (*retain)(Object* object);
  int (*release)(Object* object);
  void (*take_error)(Object** error);
  int (*make_text)(const Bytes* text, Value* made);
  const TypeFacts* (*facts_of)(Tag tag);
  int (*set_stream)(std::int32_t device_type, std::int32_t device, void* stream, void** earlier);
  int (*set_allocator)(Allocator allocator, int for_all_threads, Allocator* earlier);
  // An array's layout is no part of the C ABI, so registered functions make it and read it.
  Object* make_array;
  Object* array_size;
  Object* array_item;
};

/// Once `find_runtime` has returned.
inline Runtime runtime;

/// Throws a load error if there is none, or its ABI is not the one that we know.
void find_runtime();

/// An error that a function of tvm-ffi raised. `what` has both parts.
struct ForeignError : std::runtime_error {
  ForeignError(const std::string& its_kind, const std::string& its_message)
      : runtime_error(its_kind + ": " + its_message), kind(its_kind), message(its_message) {}

  std::string kind;
  std::string message;
};

[[noreturn]] void throw_raised(int status);

inline void check(int status) {
  if (status != 0) [[unlikely]] {
    throw_raised(status);
  }
}

/// A value, with a strong reference if it is an object. It needs no GIL.
class OwnedValue : public Value {
 public:
  OwnedValue() = default;
  OwnedValue(OwnedValue&& other) noexcept : Value(std::exchange<Value>(other, Value{})) {}
  OwnedValue& operator=(OwnedValue other) noexcept {
    std::swap<Value>(*this, other);
    return *this;
  }
  ~OwnedValue() {
    if (tag >= Tag::object) runtime.release(object);
  }

  /// Takes over a reference.
  static OwnedValue steal(Object* object);
  static OwnedValue borrow(Object* object);

  template <class Cell>
  [[nodiscard]] const Cell& as() const {
    return *reinterpret_cast<const Cell*>(object);
  }
};

inline OwnedValue call(Object* function, std::span<const Value> arguments) {
  OwnedValue result;
  check(runtime.call(function, arguments.data(), std::int32_t(arguments.size()), &result));
  return result;
}

/// For messages, in tvm-ffi's words: "float", "ffi.Map".
std::string_view name_of(Tag tag);

}  // namespace dlspan::tvm_ffi
