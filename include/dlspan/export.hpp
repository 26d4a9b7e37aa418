// DLSPAN_EXPORT, and the entry point of a kernel library.
#pragma once

#include <dlspan/macros/begin.h>

#include <dlspan/abi.h>

#include <cstddef>
#include <dlspan/config.hpp>
#include <dlspan/function.hpp>

namespace dlspan {

struct KeepGil {};

/// Pass this to an export to make `release_gil` false by default, which suits very short kernels.
DLSPAN_HIDDEN inline constexpr KeepGil keep_gil;

namespace detail {

DLSPAN_HIDDEN inline DlsLibrary this_library{sizeof(DlsLibrary), DLS_ABI_VERSION, nullptr};

/// Adds itself to this library's exports.
template <std::size_t Capacity>
class DLSPAN_HIDDEN DlspanExport {
 public:
  // Inlined, all the exports of a file form one function, whose optimisation takes quadratic time.
  template <class... Items>
  [[gnu::noinline]] DlspanExport(const char* file, unsigned line, const char* name,
                                 const char* signature, Items... items) noexcept
      : entry_{sizeof(DlsExport), 0, this_library.exports, name, signature, nullptr, file, line, 0,
               pointers_} {
    (add(items), ...);
    this_library.exports = &entry_;
  }
  DlspanExport(const DlspanExport&) = delete;
  DlspanExport& operator=(const DlspanExport&) = delete;

 private:
  void add(const char* doc) { entry_.doc = doc; }
  void add(KeepGil /*option*/) { entry_.flags |= DLS_EXPORT_KEEPS_GIL; }

  template <class Function>
  void add(Function function) {
    const auto index = entry_.function_count++;
    functions_[index] = describe(+function);
    pointers_[index] = &functions_[index];
  }

  DlsFunction functions_[Capacity]{};
  const DlsFunction* pointers_[Capacity]{};
  DlsExport entry_;
};

template <class... Items>
DlspanExport(const char*, unsigned, const char*, const char*, Items...)
    -> DlspanExport<sizeof...(Items)>;

}  // namespace detail

// What a macro expands to meets the user's own macros, so it has a name that nobody would choose.
using detail::DlspanExport;

}  // namespace dlspan

// Weak, so that every source file of a library may define it.
// NOLINTNEXTLINE(misc-definitions-in-headers)
extern "C" __attribute__((weak, visibility("default"))) const DlsLibrary* dlspan_library() {
  return &dlspan::detail::this_library;
}

#define DLSPAN_DETAIL_JOIN(a, b) a##b
#define DLSPAN_DETAIL_UNIQUE(counter) DLSPAN_DETAIL_JOIN(dlspan_export_, counter)

/// Exports one or more functions under one name and signature, as an overload set. A docstring and
/// `dlspan::keep_gil` may stand among them.
#define DLSPAN_EXPORT_AS(name, signature, ...)                                              \
  static ::dlspan::DlspanExport DLSPAN_DETAIL_UNIQUE(__COUNTER__)(__FILE__, __LINE__, name, \
                                                                  signature, __VA_ARGS__)

/// Exports a function under its own name. A docstring and `dlspan::keep_gil` may follow.
#define DLSPAN_EXPORT(function, signature, ...) \
  DLSPAN_EXPORT_AS(#function, signature, function __VA_OPT__(, ) __VA_ARGS__)

#include <dlspan/macros/end.h>
