// Softmax over the last axis, for any leading shape and any strides, in three dtypes.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <dlspan/dlspan.hpp>

using dlspan::DeviceSpan;

namespace {

constexpr int warp_size = 32;
constexpr int rows_per_block = 8;

template <class Combine>
__device__ float across_warp(float value, Combine combine) {
  for (int step = warp_size / 2; step > 0; step /= 2) {
    value = combine(value, __shfl_xor_sync(0xffffffff, value, step));
  }
  return value;
}

/// One warp to a row. The spans arrive by value, with their extents and strides.
template <class T>
__global__ void softmax_rows(DeviceSpan<const T> x, float scale, DeviceSpan<T> y) {
  const std::int64_t row = std::int64_t{blockIdx.x} * rows_per_block + threadIdx.y;
  if (row >= x.row_count()) return;
  const auto in = x.row(row);
  const auto out = y.row(row);
  const auto logit = [&](std::int64_t i) { return scale * static_cast<float>(in(i)); };

  float top = -INFINITY;
  for (std::int64_t i = threadIdx.x; i < in.size(); i += warp_size) top = fmaxf(top, logit(i));
  top = across_warp(top, [](float a, float b) { return fmaxf(a, b); });
  float sum = 0;
  for (std::int64_t i = threadIdx.x; i < in.size(); i += warp_size) sum += expf(logit(i) - top);
  sum = across_warp(sum, [](float a, float b) { return a + b; });
  for (std::int64_t i = threadIdx.x; i < in.size(); i += warp_size) {
    out(i) = static_cast<T>(expf(logit(i) - top) / sum);
  }
}

template <class T>
void softmax(dlspan::Context& ctx, DeviceSpan<const T> x, float scale, DeviceSpan<T> y) {
  if (x.empty()) return;
  const auto blocks = static_cast<unsigned>((x.row_count() + rows_per_block - 1) / rows_per_block);
  softmax_rows<<<blocks, dim3(warp_size, rows_per_block), 0, ctx.stream()>>>(x, scale, y);
}

}  // namespace

DLSPAN_EXPORT_AS("softmax", "x[..., d], scale = 1.0 -> y[..., d]", softmax<float>, softmax<__half>,
                 softmax<__nv_bfloat16>);
