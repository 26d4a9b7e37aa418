#pragma once

/// The last element of q, k or v, which only the right extents and strides lead to.
float* last(const auto& heads) {
  return &heads(heads.extent(0) - 1, heads.extent(1) - 1, heads.extent(2) - 1);
}
