// What the driver says of a device.
#pragma once

#include "cuda/driver.hpp"

namespace dlspan::cuda {

/// The CUdevice of an ordinal.
inline int device_handle(int device) {
  int handle = 0;
  driver().device_get(&handle, device);
  return handle;
}

/// Takes an attribute such as `cu::device_major`. It needs no context.
inline int device_attribute(int device, int attribute) {
  int value = 0;
  driver().device_attribute(&value, attribute, device_handle(device));
  return value;
}

}  // namespace dlspan::cuda
