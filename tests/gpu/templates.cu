// Kernels for NVRTC, to be instantiated with an mdspan's cpp_type.
#include <cuda/mdspan>

__device__ long long thread_index() { return blockIdx.x * (long long)blockDim.x + threadIdx.x; }

/// Element `flat` in row-major order.
template <class Mdspan>
__device__ typename Mdspan::reference element(const Mdspan& x, long long flat) {
  cuda::std::array<typename Mdspan::index_type, Mdspan::rank()> index{};
  for (int axis = static_cast<int>(Mdspan::rank()) - 1; axis >= 0; --axis) {
    index[axis] = flat % x.extents().extent(axis);
    flat /= x.extents().extent(axis);
  }
  return x[index];
}

template <class X, class Y>
__global__ void scale(X x, float factor, Y y) {
  const long long i = thread_index();
  if (i < static_cast<long long>(y.size())) element(y, i) = factor * element(x, i);
}

/// Fills after about `cycles` clock cycles, so that a consumer which does not wait comes first.
extern "C" __global__ void slow_fill(float* data, int count, float value, long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
  if (thread_index() < count) data[thread_index()] = value;
}

struct Affine {
  float factor;
  double shift;
};

extern "C" __global__ void affine(float* data, int count, Affine by) {
  const long long i = thread_index();
  if (i < count) data[i] = data[i] * by.factor + by.shift;
}
