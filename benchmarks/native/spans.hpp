// The functions that nanobind and pybind11 bind through dlspan's casters.
#pragma once

#include <dlspan/casters.hpp>

#include "arithmetic.h"

using In = dlspan::Span<const float, 1, dlspan::Contiguous>;
using Out = dlspan::Span<float, 1, dlspan::Contiguous>;

inline void add(In a, In b, Out out) {
  DLSPAN_CHECK(a.size() == out.size() && b.size() == out.size(), "lengths differ");
  add_floats(a.data_handle(), b.data_handle(), out.data_handle(), out.size());
}

inline dlspan::Tensor<float, 1> negate(In x) {
  const dlspan::PythonContext ctx;
  auto y = ctx.empty<float>(x.size());
  negate_floats(x.data_handle(), y.data_handle(), x.size());
  return y;
}
