#include "python/frameworks/jax/jax.hpp"
#include "python/interop/capsule.hpp"
#include "python/interop/registry.hpp"
#include "python/view/interop.hpp"
#include "python/view/view.hpp"

namespace dlspan::python {
namespace {

constinit const Constant check_dtype("dlspan.jax._exchange", "check_dtype");
constinit const Constant from_view("dlspan.jax._exchange", "from_view");
constinit const Constant from_capsule("dlspan.jax._exchange", "from_host_capsule");

class JaxFramework final : public Framework {
 public:
  void check(const TensorRef& tensor) const override {
    // Only a wide dtype depends on its settings.
    const DType dtype = tensor.dtype;
    if (dtype.bits >= 64 || dtype.lanes != 1 || is_padded(dtype))
      call(check_dtype, to_python(dtype));
    if (!is_dense(tensor)) fail_needs_copy("JAX cannot take gaps, repeats or negative strides");
    if (tensor.size() != 0 && is_host_accessible(tensor.device) &&
        tensor.address() % host_alignment != 0) {
      fail_needs_copy("JAX would copy host memory that is not 64-byte aligned");
    }
  }

  [[nodiscard]] Ref wrap(Owned tensor, const StreamRef& ready) const override {
    // JAX asks for a legacy capsule, which has no read-only flag. Its arrays are all immutable.
    tensor->flags &= ~std::uint64_t{DLS_FLAG_READ_ONLY};
    if (tensor->tensor.device == cpu && is_row_major(describe(*tensor)) && native_readers &&
        from_capsule != Py_None) {
      return call(from_capsule, legacy_capsule(std::move(tensor)));
    }
    return call(from_view, view_framework().wrap(std::move(tensor), ready));
  }
};

}  // namespace

const Framework& jax_framework() {
  static constexpr JaxFramework framework;
  return framework;
}

}  // namespace dlspan::python
