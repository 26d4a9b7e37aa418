// Exported functions that launch kernels over spans, mdspans and scratch memory.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cuda/std/mdspan>
#include <dlspan/dlspan.hpp>
#include <dlspan/mdspan.hpp>
#include <vector>

namespace {

using dlspan::Context;
using dlspan::DeviceSpan;

constexpr int block = 128;

unsigned blocks_for(std::int64_t count) { return static_cast<unsigned>(count / block + 1); }

__device__ std::int64_t thread_index() { return std::int64_t{blockIdx.x} * block + threadIdx.x; }

template <class T>
__global__ void twice_kernel(DeviceSpan<const T> x, DeviceSpan<T> y) {
  if (const std::int64_t i = thread_index(); i < y.size()) y.flat(i) = x.flat(i) + x.flat(i);
}

template <class T>
void twice(Context& ctx, DeviceSpan<const T> x, DeviceSpan<T> y) {
  twice_kernel<<<blocks_for(y.size()), block, 0, ctx.stream()>>>(x, y);
}

dlspan::DeviceTensor<float> quadruple(Context& ctx, DeviceSpan<const float> x) {
  const auto scratch = ctx.empty_like(x);
  auto y = ctx.empty_like(x);
  twice<float>(ctx, x, scratch);
  twice<float>(ctx, scratch, y);
  return y;
}

/// The launch fails with more than 1024 threads.
void twice_with(Context& ctx, DeviceSpan<const float> x, int threads, DeviceSpan<float> y) {
  twice_kernel<<<1, threads, 0, ctx.stream()>>>(x, y);
}

dlspan::DeviceTensor<float> returned_with(Context& ctx, DeviceSpan<const float> x, int threads) {
  auto y = ctx.empty_like(x);
  twice_with(ctx, x, threads, y);
  return y;
}

/// Leaves an error in the runtime. With no device tensor, its own call does not look.
int leave_error() { return cudaSetDevice(-1); }

template <class T>
using Matrix = cuda::std::mdspan<T, cuda::std::dextents<int, 2>, cuda::std::layout_stride>;

__global__ void transpose_kernel(Matrix<const float> x, Matrix<float> y) {
  const auto i = static_cast<int>(thread_index());
  for (int j = 0; i < x.extent(0) && j < x.extent(1); ++j) y(j, i) = x(i, j);
}

void transpose(Context& ctx, dlspan::OnDevice<Matrix<const float>> x, DeviceSpan<float, 2> y) {
  transpose_kernel<<<blocks_for(x.extent(0)), block, 0, ctx.stream()>>>(
      x, dlspan::to_mdspan<Matrix<float>>(y));
}

/// A pool of pages that knows nothing of captures. It serves one thread.
struct Pages : dlspan::MemoryResource {
  Pages() : MemoryResource({DLS_CUDA, 0}) {}

  void* allocate(std::size_t bytes, void* /*stream*/) override {
    void* page = nullptr;
    if (bytes > 4096) return page;
    if (unused.empty()) return cudaMalloc(&page, 4096) == cudaSuccess ? page : nullptr;
    page = unused.back();
    unused.pop_back();
    return page;
  }

  void deallocate(void* page, std::size_t /*bytes*/, void* /*stream*/) noexcept override {
    unused.push_back(page);
  }

  std::vector<void*> unused;
};

struct StreamOrdered : dlspan::MemoryResource {
  StreamOrdered() : MemoryResource({DLS_CUDA, 0}) {}

  void* allocate(std::size_t bytes, void* stream) override {
    void* data = nullptr;
    return cudaMallocAsync(&data, bytes, cudaStream_t(stream)) == cudaSuccess ? data : nullptr;
  }

  void deallocate(void* data, std::size_t /*bytes*/, void* stream) noexcept override {
    cudaFreeAsync(data, cudaStream_t(stream));
  }
};

template <class Resource>
dlspan::MemoryResource& instance() {
  static auto& resource = *new Resource;
  return resource;
}

}  // namespace

DLSPAN_EXPORT_AS("twice", "x[...] -> y[...]", twice<float>, twice<__half>, twice<__nv_bfloat16>);
DLSPAN_EXPORT(quadruple, "x[...]");
DLSPAN_EXPORT(twice_with, "x[...], threads -> y[...]");
DLSPAN_EXPORT(returned_with, "x[...], threads");
DLSPAN_EXPORT(leave_error, "");
DLSPAN_EXPORT_AS("pages", "", instance<Pages>);
DLSPAN_EXPORT_AS("stream_ordered", "", instance<StreamOrdered>);
DLSPAN_EXPORT(transpose, "x[m, n] -> y[n, m]");
