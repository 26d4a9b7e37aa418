// Our own views.
#include "core/tensor/validate.hpp"
#include "python/interop/framework.hpp"
#include "python/interop/registry.hpp"
#include "python/kernel/shortcut.hpp"
#include "python/view/view.hpp"

namespace dlspan::python {
namespace {

class ViewReader final : public Reader {
 public:
  ViewReader() noexcept : Reader("dlspan view", &view_framework(), true) {}

  PyObject* call_kernel(const KernelState& state, Objects objects) const override {
    return take_shortcut<&ViewReader::glimpse>(*this, state, objects);
  }

  [[gnu::always_inline]] bool glimpse(PyObject* object, Glimpse& tensor, bool /*writes*/) const {
    const TensorRef& own = view_of(object).tensor;
    tensor = {own.data,    own.shape, own.strides, own.rank, kind_of(own.dtype, own.device),
              own.readonly};
    return true;
  }

  bool borrow(PyObject* object, TensorRef& tensor, Arena& arena, bool /*writes*/) const override {
    copy_description(view_of(object).tensor, tensor, arena);
    return true;
  }

  void read(PyObject* object, TensorRef& tensor, Claim& claim,
            const Request& request) const override {
    borrow(object, tensor, request.arena, false);
    claim.home = home(object, tensor.device.id);
  }

  // The view itself does any holding, when it is released.
  [[nodiscard]] Home home(PyObject* object, int /*device*/) const override {
    return {view_of(object).stream};
  }

  void mark_written(PyObject* object) const override { view_of(object).mark_written(); }
};

}  // namespace

const Reader* view_reader(PyTypeObject* type) {
  if (PyType_IsSubtype(type, view_type) == 0) return nullptr;
  return overrides(type, as_object(view_type), "__dlpack__") ? nullptr : &interned<ViewReader>();
}

}  // namespace dlspan::python
