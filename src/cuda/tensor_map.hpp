// A tensor as the Tensor Memory Accelerator's tiled descriptor, a CUtensorMap.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "core/tensor/tensor_ref.hpp"

namespace dlspan::cuda {

// cuda.core's names for the driver's enums, in the order of their values.
inline constexpr auto tma_data_types = std::to_array<std::string_view>(
    {"UINT8", "UINT16", "UINT32", "INT32", "UINT64", "INT64", "FLOAT16", "FLOAT32", "FLOAT64",
     "BFLOAT16", "FLOAT32_FTZ", "TFLOAT32", "TFLOAT32_FTZ"});
inline constexpr auto tma_interleaves =
    std::to_array<std::string_view>({"NONE", "INTERLEAVE_16B", "INTERLEAVE_32B"});
inline constexpr auto tma_swizzles = std::to_array<std::string_view>(
    {"NONE", "SWIZZLE_32B", "SWIZZLE_64B", "SWIZZLE_128B", "SWIZZLE_128B_ATOM_32B",
     "SWIZZLE_128B_ATOM_32B_FLIP_8B", "SWIZZLE_128B_ATOM_64B"});
inline constexpr auto tma_promotions =
    std::to_array<std::string_view>({"NONE", "L2_64B", "L2_128B", "L2_256B"});
inline constexpr auto tma_fills = std::to_array<std::string_view>({"NONE", "NAN_REQUEST_ZERO_FMA"});

/// The axes are in the tensor's order, and each `int` is an index into a list above.
struct TensorMapOptions {
  std::vector<std::int64_t> box_dim;
  std::optional<std::vector<std::int64_t>> element_strides;
  std::optional<int> data_type;
  int interleave = 0;
  int swizzle = 0;
  int l2_promotion = 0;
  int oob_fill = 0;
};

using TensorMapBytes = std::array<std::byte, 128>;

/// The index in `tma_data_types` that moves `dtype` unchanged, or a ValueError.
int tma_data_type(DType dtype);

/// Throws a ValueError that names the rule, if TMA cannot describe the tensor.
TensorMapBytes encode_tensor_map(const TensorRef& tensor, const TensorMapOptions& options);

}  // namespace dlspan::cuda
