// The kernels behind the stand-in's handles.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "standin.hpp"

namespace standin {

/// A host function that runs in place of device code.
struct Twin {
  void (*body)(void**);
  std::vector<std::size_t> sizes;
};

/// What a kernel may use on one device.
struct Limits {
  std::optional<int> dynamic_shared_bytes;
  int allows_large_clusters = 0;
};

struct Kernel {
  std::string name;
  /// Of its parameters, where its image tells them. Otherwise they are its twin's.
  std::optional<std::vector<std::size_t>> sizes = {};
  int static_shared_bytes = 0;
  std::array<Limits, device_count> limits = {};

  /// Fails if it has none, or if that takes other parameters.
  [[nodiscard]] const Twin& twin() const;

  [[nodiscard]] int dynamic_shared_bytes(int device) const {
    return limits[device].dynamic_shared_bytes.value_or(default_shared_bytes - static_shared_bytes);
  }
};

/// The kernel behind either kind of handle. Fails unless it can run in `context`.
Kernel& kernel_to_launch(CUfunction handle, CUcontext context);

/// The kernels of a cubin, which is the only kind of image that loads.
std::vector<Kernel> read_cubin(const void* image);

}  // namespace standin
