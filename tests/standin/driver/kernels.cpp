// The stand-in's own kernels: host functions that take real mdspans from the bytes of a launch.
//
//   nothing()
//   fill(float* data, int64_t count, float value)
//   scale_LAYOUT_INDEX(mdspan<const float, 2> x, float factor, mdspan<float, 2> y): y = factor * x,
//     for LAYOUT right, left, stride or relaxed, and INDEX int32 or int64
//
// The rest are twins, which run in place of device code of tests/gpu and of PyTorch.
#include <algorithm>
#include <array>
#include <cstdint>
#include <cuda/mdspan>
#include <dlspan/span.hpp>
#include <string>
#include <utility>

#include "control.h"

namespace {

template <auto body, class... Parameters>
void add_with(const std::string& name, void (* /*body*/)(Parameters...)) {
  const auto unpack = [](void** arguments) {
    [&]<std::size_t... i>(std::index_sequence<i...>) {
      body(*static_cast<Parameters*>(arguments[i])...);
    }(std::index_sequence_for<Parameters...>{});
  };
  const std::array<std::size_t, sizeof...(Parameters)> sizes{sizeof(Parameters)...};
  standin_add_kernel(name.c_str(), unpack, sizes.data(), sizes.size());
}

template <auto body>
void add(const std::string& name) {
  add_with<body>(name, body);
}

void nothing() {}

void fill(float* data, std::int64_t count, float value) { std::fill_n(data, count, value); }

template <class Layout, class Index>
void scale(cuda::std::mdspan<const float, cuda::std::dextents<Index, 2>, Layout> x, float factor,
           cuda::std::mdspan<float, cuda::std::dextents<Index, 2>, Layout> y) {
  for (Index i = 0; i < y.extent(0); ++i) {
    for (Index j = 0; j < y.extent(1); ++j) y(i, j) = factor * x(i, j);
  }
}

template <class Layout>
void add_scale(const std::string& layout) {
  add<scale<Layout, std::int32_t>>("scale_" + layout + "_int32");
  add<scale<Layout, std::int64_t>>("scale_" + layout + "_int64");
}

void slow_fill(float* data, int count, float value, long long /*cycles*/) {
  fill(data, count, value);
}

struct Affine {
  float factor;
  double shift;
};

void affine(float* data, int count, Affine by) {
  for (int i = 0; i < count; ++i) data[i] = static_cast<float>(data[i] * by.factor + by.shift);
}

void twice(dlspan::DeviceSpan<const float> x, dlspan::DeviceSpan<float> y) {
  for (std::int64_t i = 0; i < y.size(); ++i) y.flat(i) = 2 * x.flat(i);
}

using Matrix = cuda::std::mdspan<float, cuda::std::dextents<int, 2>, cuda::std::layout_stride>;

void transpose(Matrix x, Matrix y) {
  for (int i = 0; i < x.extent(0); ++i) {
    for (int j = 0; j < x.extent(1); ++j) y(j, i) = x(i, j);
  }
}

template <class T>
void torch_fill(int count, T value, T* data) {
  std::fill_n(data, count, value);
}

[[gnu::constructor]] void add_kernels() {
  add<nothing>("nothing");
  add<fill>("fill");
  add_scale<cuda::std::layout_right>("right");
  add_scale<cuda::std::layout_left>("left");
  add_scale<cuda::std::layout_stride>("stride");
  add_scale<cuda::layout_stride_relaxed>("relaxed");

  add<slow_fill>("slow_fill");
  add<affine>("affine");
  add<scale<cuda::std::layout_stride, std::int64_t>>(
      "void scale<*extents<long**layout_stride,*extents<long**layout_stride,*");
  add<twice>("*::twice_kernel<float>(*");
  add<transpose>("*::transpose_kernel(*");
  add<torch_fill<float>>("*::vectorized_elementwise_kernel<?, at::native::FillFunctor<float>,*");
  add<torch_fill<long>>("*::vectorized_elementwise_kernel<?, at::native::FillFunctor<long>,*");
}

}  // namespace
