// What each of DLPack's devices allows, and their names.
#pragma once

#include <dlspan/dtype.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace dlspan {

inline constexpr Device cpu{DLS_CPU, 0};

/// Host memory that some device's driver has pinned.
constexpr bool is_pinned(Device device) {
  return device.type == DLS_CUDA_HOST || device.type == DLS_ROCM_HOST ||
         device.type == DLS_TPU_HOST;
}

constexpr bool is_host_accessible(Device device) {
  return device.type == DLS_CPU || is_pinned(device) || device.type == DLS_CUDA_MANAGED;
}

/// Whether a DeviceSpan takes this memory, and CUDA streams order the work on it.
constexpr bool is_cuda_memory(Device device) {
  return device.type == DLS_CUDA || device.type == DLS_CUDA_MANAGED;
}

/// Whether a tensor's `data` is an address, and not a handle that an offset cannot be added to.
constexpr bool is_addressable(Device device) {
  return is_host_accessible(device) || device.type == DLS_CUDA || device.type == DLS_ROCM ||
         device.type == DLS_ONEAPI;
}

/// Whether DLPack 1.4 defines this device.
bool is_known(Device device);

/// "cpu", "cuda:0", "metal:1".
std::string to_string(Device device);

/// The inverse of `to_string`. A missing number is 0.
std::optional<Device> parse_device(std::string_view name);

}  // namespace dlspan
