// A failed `<<<>>>` returns nothing. Its error waits in the library's own CUDA runtime, which is
// usually static, so only code inside the library can see it.
#pragma once

#include <dlspan/macros/begin.h>

#include <dlfcn.h>
#include <dlspan/abi.h>

#include <dlspan/config.hpp>
#include <dlspan/error.hpp>

namespace dlspan::detail {

// Null where there is none, so that a library need link to nothing. They take no header of CUDA's,
// and so also serve an export in a C++ file whose launches are in another.
[[maybe_unused, gnu::weakref("cudaGetLastError")]] static int take_cuda_error();
[[maybe_unused, gnu::weakref("cudaGetErrorName")]] static const char* cuda_error_name(int error);
[[maybe_unused, gnu::weakref("cudaGetErrorString")]] static const char* cuda_error_text(int error);
[[maybe_unused, gnu::weakref("dladdr")]] static int find_file(const void* address, Dl_info* file);
[[maybe_unused, gnu::weakref("dlopen")]] static void* open_file(const char* path, int mode);
[[maybe_unused, gnu::weakref("dlsym")]] static void* find_symbol(void* file, const char* name);
[[maybe_unused, gnu::weakref("dlclose")]] static int close_file(void* file);

/// Watches one call of a function. One that cannot have a device is not watched.
template <bool UsesDevice>
struct DLSPAN_HIDDEN LaunchWatch {
  static void begin(const DlsContext* /*context*/) {}
  static void check(const DlsContext* /*context*/) {}
};

template <bool UsesDevice>
  requires UsesDevice
struct DLSPAN_HIDDEN LaunchWatch<UsesDevice> {
  /// Drops an error from before the call, which is not this function's.
  static void begin(const DlsContext* context) { take(context); }

  /// Throws an error from since then.
  static void check(const DlsContext* context) {
    if (const int error = take(context); error != 0 && error != not_ready) [[unlikely]] {
      fail(error == out_of_memory ? DLS_MEMORY_ERROR : DLS_RUNTIME_ERROR,
           is_lasting(error) ? "work on this device, which may be from before this call, has "
                             : "a launch or another CUDA call ",
           "failed with ", cuda_error_name(error), ": ", cuda_error_text(error));
    }
  }

 private:
  // Values of cudaError_t. A query's "not ready" is an answer.
  static constexpr int out_of_memory = 2;
  static constexpr int not_ready = 600;

  /// A library with no runtime may still see PyTorch's, whose errors are none of its business.
  static bool links_runtime() noexcept {
    Dl_info own{};
    Dl_info runtime{};
    if (take_cuda_error == nullptr || find_file == nullptr) return false;
    find_file(&has_runtime, &own);
    find_file(reinterpret_cast<const void*>(take_cuda_error), &runtime);
    if (own.dli_fbase == runtime.dli_fbase) return true;
    void* library = open_file(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) return true;  // It is the program itself.
    const bool is_dependency = find_symbol(library, "cudaGetLastError") != nullptr;
    close_file(library);
    return is_dependency;
  }

  static inline const bool has_runtime = links_runtime();

  static int take(const DlsContext* context) {
    return has_runtime && context->device.type != DLS_CPU ? take_cuda_error() : 0;
  }

  /// A fault of the hardware or of running device code, which every later call reports again.
  static bool is_lasting(int error) {
    return error == 214 || error == 220 || error == 226 || error == 700 || error == 702 ||
           error == 710 || (error >= 714 && error <= 719) || error == 721;
  }
};

}  // namespace dlspan::detail

#include <dlspan/macros/end.h>
