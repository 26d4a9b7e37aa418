// The stand-in's libraries, modules and the handles of their kernels.
#include "modules.hpp"

#include <cxxabi.h>
#include <fnmatch.h>

#include <cstdlib>
#include <map>

/// A CUkernel, or a CUfunction, which belongs to a context unless a test registered it.
struct CUfunc_st {
  standin::Kernel* kernel;
  CUlibrary library;
  bool is_function;
  CUcontext context;

  auto operator<=>(const CUfunc_st&) const = default;
};

/// A module is a library that was loaded into one context.
struct CUlib_st {
  std::vector<standin::Kernel> kernels;
  CUcontext context;
  bool is_loaded = true;
};

namespace standin {
namespace {

/// Nothing here is ever freed, so that a stale handle is an error and not a crash.
struct Registry {
  std::map<std::string, Twin> twins;
  std::map<std::string, Kernel> declared;
  std::vector<std::unique_ptr<CUlib_st>> libraries;
  std::map<CUfunc_st, std::unique_ptr<CUfunc_st>> handles;
};

// A function, since kernels.cpp registers during static initialisation.
Registry& registry() {
  static auto& instance = immortal<Registry>();
  return instance;
}

CUfunction handle_of(const CUfunc_st& wanted) {
  auto& handle = registry().handles[wanted];
  if (!handle) handle = std::make_unique<CUfunc_st>(wanted);
  return handle.get();
}

CUfunction declare(const char* name, bool is_function) {
  Kernel& kernel = registry().declared.try_emplace(name, Kernel{name}).first->second;
  return handle_of({&kernel, nullptr, is_function, nullptr});
}

const CUfunc_st& find_either(const void* handle) {
  for (const auto& [found, address] : registry().handles) {
    if (address.get() == handle && (!found.library || found.library->is_loaded)) return found;
  }
  throw Refusal(CUDA_ERROR_INVALID_HANDLE);
}

template <class Handle>
Kernel& find(Handle handle) {
  const CUfunc_st& found = find_either(handle);
  require(found.is_function == std::is_same_v<Handle, CUfunction>, CUDA_ERROR_INVALID_HANDLE);
  return *found.kernel;
}

CUlibrary load(const void* image, CUcontext context) {
  return registry().libraries.emplace_back(new CUlib_st{read_cubin(image), context}).get();
}

CUfunction look_up(CUlibrary library, std::string_view name) {
  require(library->is_loaded, CUDA_ERROR_INVALID_HANDLE);
  for (Kernel& kernel : library->kernels) {
    if (kernel.name == name) {
      return handle_of({&kernel, library, library->context != nullptr, library->context});
    }
  }
  throw Refusal(CUDA_ERROR_NOT_FOUND);
}

std::string demangle(const std::string& name) {
  if (!name.starts_with("_Z")) return name;
  const std::unique_ptr<char, void (*)(void*)> text(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  return text ? text.get() : name;
}

void describe(const Kernel& kernel, std::size_t index, std::size_t* offset, std::size_t* size) {
  const std::vector<std::size_t>& sizes = kernel.sizes ? *kernel.sizes : kernel.twin().sizes;
  require(index < sizes.size(), CUDA_ERROR_INVALID_VALUE);
  *offset = 0;
  for (std::size_t i = 0; i < index; ++i) *offset += (sizes[i] + 15) / 16 * 16;
  if (size != nullptr) *size = sizes[index];
}

int get_attribute(const Kernel& kernel, CUfunction_attribute attribute, int device) {
  require_device(device);
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return kernel.static_shared_bytes;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return kernel.dynamic_shared_bytes(device);
    case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED:
      return kernel.limits[device].allows_large_clusters;
    default: throw Refusal(CUDA_ERROR_NOT_SUPPORTED);
  }
}

void set_attribute(Kernel& kernel, CUfunction_attribute attribute, int value, int device) {
  require_device(device);
  if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) {
    kernel.limits[device].allows_large_clusters = value;
    return;
  }
  require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_NOT_SUPPORTED);
  require(value >= 0 && value <= most_shared_bytes - kernel.static_shared_bytes,
          CUDA_ERROR_INVALID_VALUE);
  kernel.limits[device].dynamic_shared_bytes = value;
}

int device_of(CUfunction function) {
  CUcontext context = find_either(function).context;
  return (context != nullptr ? context : current_context())->device;
}

}  // namespace

const Twin& Kernel::twin() const {
  const std::string readable = demangle(name);
  for (const auto& [pattern, found] : registry().twins) {
    if (pattern != name && fnmatch(pattern.c_str(), readable.c_str(), 0) != 0) continue;
    if (!sizes || *sizes == found.sizes) return found;
  }
  throw Refusal(CUDA_ERROR_NO_BINARY_FOR_GPU);
}

Kernel& kernel_to_launch(CUfunction handle, CUcontext context) {
  const CUfunc_st& found = find_either(handle);
  require(found.context == nullptr || found.context == context->parent, CUDA_ERROR_INVALID_HANDLE);
  return *found.kernel;
}

CUkernel declare_kernel(const char* name) {
  const std::scoped_lock lock(mutex());
  return reinterpret_cast<CUkernel>(declare(name, false));
}

}  // namespace standin

using namespace standin;

void standin_add_kernel(const char* name, void (*body)(void** arguments), const size_t* sizes,
                        size_t count) {
  const std::scoped_lock lock(mutex());
  registry().twins[name] = {body, {sizes, sizes + count}};
}

CUfunction standin_function(const char* name) {
  const std::scoped_lock lock(mutex());
  return registry().twins.contains(name) ? declare(name, true) : nullptr;
}

CUkernel standin_kernel(const char* name) {
  return standin_function(name) != nullptr ? declare_kernel(name) : nullptr;
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* code, CUjit_option*, void**, unsigned,
                           CUlibraryOption*, void**, unsigned) {
  return enter(__func__, [&] { *library = load(code, nullptr); });
}

CUresult cuLibraryUnload(CUlibrary library) {
  return enter(__func__, [&] { library->is_loaded = false; });
}

CUresult cuLibraryGetKernel(CUkernel* pKernel, CUlibrary library, const char* name) {
  return enter(__func__, [&] { *pKernel = reinterpret_cast<CUkernel>(look_up(library, name)); });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return enter(__func__, [&] {
    *module = reinterpret_cast<CUmodule>(load(image, current_context()->parent));
  });
}

CUresult cuModuleUnload(CUmodule hmod) {
  return cuLibraryUnload(reinterpret_cast<CUlibrary>(hmod));
}

CUresult cuModuleGetFunction(CUfunction* hfunc, CUmodule hmod, const char* name) {
  return enter(__func__, [&] { *hfunc = look_up(reinterpret_cast<CUlibrary>(hmod), name); });
}

CUresult cuKernelGetFunction(CUfunction* pFunc, CUkernel kernel) {
  return enter(__func__, [&] {
    *pFunc =
        handle_of({&find(kernel), find_either(kernel).library, true, current_context()->parent});
  });
}

CUresult cuKernelGetName(const char** name, CUkernel hfunc) {
  return enter(__func__, [&] { *name = find(hfunc).name.c_str(); });
}

CUresult cuFuncGetName(const char** name, CUfunction hfunc) {
  return enter(__func__, [&] { *name = find(hfunc).name.c_str(); });
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t paramIndex, size_t* paramOffset,
                              size_t* paramSize) {
  return enter(__func__, [&] { describe(find(kernel), paramIndex, paramOffset, paramSize); });
}

CUresult cuFuncGetParamInfo(CUfunction func, size_t paramIndex, size_t* paramOffset,
                            size_t* paramSize) {
  return enter(__func__, [&] { describe(find(func), paramIndex, paramOffset, paramSize); });
}

CUresult cuKernelGetAttribute(int* pi, CUfunction_attribute attrib, CUkernel kernel, CUdevice dev) {
  return enter(__func__, [&] { *pi = get_attribute(find(kernel), attrib, dev); });
}

CUresult cuFuncGetAttribute(int* pi, CUfunction_attribute attrib, CUfunction hfunc) {
  return enter(__func__, [&] { *pi = get_attribute(find(hfunc), attrib, device_of(hfunc)); });
}

CUresult cuKernelSetAttribute(CUfunction_attribute attrib, int val, CUkernel kernel, CUdevice dev) {
  return enter(__func__, [&] { set_attribute(find(kernel), attrib, val, dev); });
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
  return enter(__func__, [&] { set_attribute(find(hfunc), attrib, value, device_of(hfunc)); });
}
