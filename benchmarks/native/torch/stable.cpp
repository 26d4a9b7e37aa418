// Operators on PyTorch's stable ABI, with the checks that dlspan's signatures make.
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

namespace {

using torch::stable::Tensor;

int64_t length(const Tensor& vector) {
  STD_TORCH_CHECK(vector.is_cpu() && vector.dim() == 1 &&
                      vector.scalar_type() == torch::headeronly::ScalarType::Float,
                  "expected a vector of float32 on the host");
  return vector.size(0);
}

void scale_into(const Tensor& x, double factor, const Tensor& y) {
  const int64_t n = length(x);
  STD_TORCH_CHECK(length(y) == n, "lengths differ");
  const auto* in = static_cast<const float*>(x.data_ptr());
  auto* out = static_cast<float*>(y.data_ptr());
  const int64_t in_step = x.stride(0);
  const int64_t out_step = y.stride(0);
  for (int64_t i = 0; i < n; ++i) out[i * out_step] = float(factor) * in[i * in_step];
}

Tensor scale(const Tensor& x, double factor) {
  Tensor y = torch::stable::empty_like(x);
  scale_into(x, factor, y);
  return y;
}

}  // namespace

STABLE_TORCH_LIBRARY(stable, library) {
  library.def("scale(Tensor x, float factor) -> Tensor");
  library.def("scale_into(Tensor x, float factor, Tensor(a!) y) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(stable, CPU, library) {
  library.impl("scale", TORCH_BOX(&scale));
  library.impl("scale_into", TORCH_BOX(&scale_into));
}
