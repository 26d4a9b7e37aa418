// A memory resource written in C++.
#pragma once

#include <dlspan/macros/begin.h>

#include <dlspan/abi.h>

#include <cstddef>
#include <cstdio>
#include <dlspan/dtype.hpp>
#include <dlspan/error.hpp>

namespace dlspan {

/// Derive from this and return a reference to an instance from an exported function: Python gets a
/// `dlspan.MemoryResource`. The instance must outlive its memory, and be safe on any thread.
class MemoryResource : private DlsResource {
 public:
  explicit MemoryResource(Device where = {DLS_CPU, 0})
      : DlsResource{sizeof(DlsResource), where, allocate_from_c, deallocate_from_c} {}
  MemoryResource(const MemoryResource&) = delete;
  MemoryResource& operator=(const MemoryResource&) = delete;
  virtual ~MemoryResource() = default;

  /// Returns `bytes` of memory that work on `stream` may use, or throws.
  virtual void* allocate(std::size_t bytes, void* stream) = 0;

  /// Takes memory back once the work now on `stream` is done with it.
  virtual void deallocate(void* data, std::size_t bytes, void* stream) noexcept = 0;

  [[nodiscard]] Device device() const noexcept { return DlsResource::device; }

  /// This resource as the C ABI passes it.
  DlsResource* handle() noexcept { return this; }

 private:
  static int allocate_from_c(DlsResource* self, std::size_t bytes, void* stream, void** out,
                             char* message, std::size_t message_capacity) noexcept {
    try {
      *out = static_cast<MemoryResource*>(self)->allocate(bytes, stream);
      return DLS_OK;
    } catch (...) {
      const Failure failure = current_failure();
      std::snprintf(message, message_capacity, "%s", failure.message);
      return failure.status;
    }
  }

  static void deallocate_from_c(DlsResource* self, void* data, std::size_t bytes,
                                void* stream) noexcept {
    static_cast<MemoryResource*>(self)->deallocate(data, bytes, stream);
  }
};

}  // namespace dlspan

#include <dlspan/macros/end.h>
