#include "python/interop/framework.hpp"
#include "python/view/view.hpp"

namespace dlspan::python {
namespace {

constinit const Constant check_dtype("dlspan.jax._exchange", "check_dtype");
constinit const Constant from_view("dlspan.jax._exchange", "from_view");

class JaxFramework final : public Framework {
 public:
  void check(const TensorRef& tensor) const override {
    call(check_dtype, to_python(tensor.dtype));
    if (!is_dense(tensor)) fail_needs_copy("JAX cannot take gaps, repeats or negative strides");
    if (tensor.size() != 0 && is_host_accessible(tensor.device) &&
        tensor.address() % host_alignment != 0) {
      fail_needs_copy("JAX would copy host memory that is not 64-byte aligned");
    }
  }

  [[nodiscard]] Ref wrap(Owned tensor, const StreamRef& ready) const override {
    // JAX asks for a legacy capsule, which has no read-only flag. Its arrays are all immutable.
    tensor->flags &= ~std::uint64_t{DLS_FLAG_READ_ONLY};
    return call(from_view, view_framework().wrap(std::move(tensor), ready));
  }
};

}  // namespace

const Framework& jax_framework() {
  static constexpr JaxFramework framework;
  return framework;
}

}  // namespace dlspan::python
