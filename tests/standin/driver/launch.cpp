// The stand-in's kernel handles and launches.
#include <algorithm>
#include <map>
#include <string>

#include "standin.hpp"

namespace standin {
namespace {

struct Kernel {
  void (*body)(void**);
  std::vector<std::size_t> sizes;
  // The addresses of these two are its handles.
  char as_function = 0;
  char as_kernel = 0;
};

// A function, since kernels.cpp registers during static initialisation.
std::map<std::string, Kernel>& kernels() {
  static auto* const instance = new std::map<std::string, Kernel>;
  return *instance;
}

StandinLaunch last_launch;

std::pair<const std::string, Kernel>& find(CUfunction function, CUkernel kernel) {
  const auto found = std::ranges::find_if(kernels(), [&](auto& entry) {
    return static_cast<void*>(function) == &entry.second.as_function ||
           static_cast<void*>(kernel) == &entry.second.as_kernel;
  });
  require(found != kernels().end(), CUDA_ERROR_INVALID_HANDLE);
  return *found;
}

void* handle_of(const char* name, char Kernel::* member) {
  const std::scoped_lock lock(mutex());
  const auto found = kernels().find(name);
  return found == kernels().end() ? nullptr : &(found->second.*member);
}

/// Each parameter gets whole 16-byte slots, which suits any alignment.
std::size_t offset_of(const Kernel& kernel, std::size_t index) {
  std::size_t offset = 0;
  for (std::size_t i = 0; i < index; ++i) offset += (kernel.sizes[i] + 15) / 16 * 16;
  return offset;
}

void describe(const Kernel& kernel, std::size_t index, std::size_t* offset, std::size_t* size) {
  require(index < kernel.sizes.size(), CUDA_ERROR_INVALID_VALUE);
  *offset = offset_of(kernel, index);
  if (size != nullptr) *size = kernel.sizes[index];
}

StandinLaunch decode(const CUlaunchConfig& c) {
  StandinLaunch launch{current_context()->device,
                       {c.gridDimX, c.gridDimY, c.gridDimZ},
                       {c.blockDimX, c.blockDimY, c.blockDimZ},
                       c.sharedMemBytes,
                       {-1, -1, -1},
                       -1,
                       -1,
                       -1,
                       -1};
  for (unsigned i = 0; i < c.numAttrs; ++i) {
    const CUlaunchAttributeValue& value = c.attrs[i].value;
    switch (c.attrs[i].id) {
      case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
        launch.cluster[0] = static_cast<int>(value.clusterDim.x);
        launch.cluster[1] = static_cast<int>(value.clusterDim.y);
        launch.cluster[2] = static_cast<int>(value.clusterDim.z);
        break;
      case CU_LAUNCH_ATTRIBUTE_COOPERATIVE: launch.cooperative = value.cooperative; break;
      case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
        launch.programmatic_serialization = value.programmaticStreamSerializationAllowed;
        break;
      case CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
        launch.cluster_scheduling = value.clusterSchedulingPolicyPreference;
        break;
      case CU_LAUNCH_ATTRIBUTE_PRIORITY: launch.priority = value.priority; break;
      default: throw Refusal(CUDA_ERROR_NOT_SUPPORTED);
    }
  }
  const double threads = 1.0 * c.blockDimX * c.blockDimY * c.blockDimZ;
  require(std::ranges::min(launch.grid) > 0 && threads > 0 && threads <= 1024 &&
              c.sharedMemBytes <= 48 * 1024,
          CUDA_ERROR_INVALID_VALUE);
  return launch;
}

}  // namespace
}  // namespace standin

using namespace standin;

void standin_add_kernel(const char* name, void (*body)(void** arguments), const size_t* sizes,
                        size_t count) {
  const std::scoped_lock lock(mutex());
  kernels()[name] = {body, {sizes, sizes + count}};
}

CUfunction standin_function(const char* name) {
  return static_cast<CUfunction>(handle_of(name, &Kernel::as_function));
}

CUkernel standin_kernel(const char* name) {
  return static_cast<CUkernel>(handle_of(name, &Kernel::as_kernel));
}

StandinLaunch standin_last_launch() {
  const std::scoped_lock lock(mutex());
  return last_launch;
}

CUresult cuKernelGetFunction(CUfunction* pFunc, CUkernel kernel) {
  return enter(__func__, [&] {
    current_context();
    *pFunc = standin_function(find(nullptr, kernel).first.c_str());
  });
}

CUresult cuKernelGetName(const char** name, CUkernel hfunc) {
  return enter(__func__, [&] { *name = find(nullptr, hfunc).first.c_str(); });
}

CUresult cuFuncGetName(const char** name, CUfunction hfunc) {
  return enter(__func__, [&] { *name = find(hfunc, nullptr).first.c_str(); });
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t paramIndex, size_t* paramOffset,
                              size_t* paramSize) {
  return enter(__func__,
               [&] { describe(find(nullptr, kernel).second, paramIndex, paramOffset, paramSize); });
}

CUresult cuFuncGetParamInfo(CUfunction func, size_t paramIndex, size_t* paramOffset,
                            size_t* paramSize) {
  return enter(__func__,
               [&] { describe(find(func, nullptr).second, paramIndex, paramOffset, paramSize); });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction f, void** kernelParams,
                          void** extra) {
  return enter(__func__, [&] {
    require(extra == nullptr, CUDA_ERROR_NOT_SUPPORTED);
    CUstream stream = resolve(config->hStream);
    const Kernel& kernel = find(f, reinterpret_cast<CUkernel>(f)).second;
    last_launch = decode(*config);
    const std::size_t count = kernel.sizes.size();
    std::vector<char> bytes(offset_of(kernel, count));
    for (std::size_t i = 0; i < count; ++i) {
      std::copy_n(static_cast<char*>(kernelParams[i]), kernel.sizes[i],
                  &bytes[offset_of(kernel, i)]);
    }
    enqueue(stream, [kernel, count, bytes]() mutable {
      std::vector<void*> arguments(count);
      for (std::size_t i = 0; i < count; ++i) arguments[i] = &bytes[offset_of(kernel, i)];
      kernel.body(arguments.data());
    });
  });
}
