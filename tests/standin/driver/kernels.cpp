// The stand-in's own kernels: host functions that take real mdspans from the bytes of a launch.
//
//   nothing()
//   fill(float* data, int64_t count, float value)
//   scale_LAYOUT_INDEX(mdspan<const float, 2> x, float factor, mdspan<float, 2> y): y = factor * x,
//     for LAYOUT right, left, stride or relaxed, and INDEX int32 or int64
#include <algorithm>
#include <array>
#include <cstdint>
#include <cuda/mdspan>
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

[[gnu::constructor]] void add_kernels() {
  add<nothing>("nothing");
  add<fill>("fill");
  add_scale<cuda::std::layout_right>("right");
  add_scale<cuda::std::layout_left>("left");
  add_scale<cuda::std::layout_stride>("stride");
  add_scale<cuda::layout_stride_relaxed>("relaxed");
}

}  // namespace
