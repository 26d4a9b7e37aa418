// Between C++ exceptions and Python's.
#pragma once

#include <dlspan/error.hpp>
#include <string>
#include <type_traits>

#include "python/cpython/ref.hpp"
#include "python/cpython/stack.hpp"

namespace dlspan::python {

/// The Python class for a status of the ABI.
PyObject* exception_class(int status) noexcept;

/// Sets the Python exception for the C++ one that is being handled.
void raise_current(const std::exception& error) noexcept;

/// A function's result as C takes it: an owner gives up its pointer, and no result is 0.
[[gnu::always_inline]] inline auto result_for_c(const auto& body) {
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    return 0;
  } else if constexpr (requires { body().release(); }) {
    return body().release();
  } else {
    return +body();  // A bool becomes an int.
  }
}

/// Runs `body` at an entry point from Python. If it throws, the result is null or -1.
[[gnu::always_inline]] inline auto guarded(const auto& body) {
  using Result = decltype(result_for_c(body));
  try {
    if (Stack::has_room()) [[likely]] {
      return result_for_c(body);
    }
  } catch (const std::exception& error) {
    raise_current(error);
  }
  if constexpr (std::is_pointer_v<Result>) {
    return Result{nullptr};
  } else {
    return Result{-1};
  }
}

/// Clears the Python exception that is set, and returns it.
Ref take_exception() noexcept;

/// The inverse. Null does nothing.
void restore_exception(Ref exception) noexcept;

/// Clears the Python exception that is set, and throws a C++ one that carries it to the entry
/// point. That one may be kept, or dropped, without the GIL.
[[noreturn]] void throw_detached();

/// Rethrows the exception that is being handled with `place` before its message. An exception of
/// another library's own class gets a note instead.
[[noreturn]] void rethrow_at(const std::string& place);

/// Clears the Python exception that is set, if any. An interrupt, a MemoryError or a
/// RecursionError is thrown instead.
void ignore_refusal();

/// Replaces the Python exception that is set with a BufferError: `what`, then the first line of its
/// message, since some libraries append a C++ trace. What is no refusal passes through.
[[noreturn]] void fail_exchange(std::string_view what);

/// Sets a pending exception aside while foreign code, such as a deleter, runs.
class ExceptionScope {
 public:
  ExceptionScope() : pending_(PyErr_Occurred() != nullptr ? take_exception() : Ref()) {}
  ExceptionScope(const ExceptionScope&) = delete;
  ExceptionScope& operator=(const ExceptionScope&) = delete;
  ~ExceptionScope() { restore_exception(std::move(pending_)); }

 private:
  Ref pending_;
};

void add_errors(PyObject* module);

}  // namespace dlspan::python
