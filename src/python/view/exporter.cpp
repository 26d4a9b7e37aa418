#include "python/interop/framework.hpp"
#include "python/view/memory.hpp"
#include "python/view/view.hpp"

namespace dlspan::python {
namespace {

class ViewFramework final : public Framework {
 public:
  [[nodiscard]] Ref wrap(Owned tensor, const StreamRef& ready) const override {
    Keep keep;
    keep.managed = std::move(tensor);
    Ref object = new_view(view_type);
    View& view = view_of(object);
    view.describe(describe(*keep.managed));
    view.keep = std::move(keep);
    if (is_cuda_memory(view.tensor.device)) view.stream = ready;
    return object;
  }

  [[nodiscard]] Owned allocate(const TensorRef& tensor, Requirement needed,
                               const StreamRef& work) const override {
    const Ref resource = active_resource(tensor.device);
    if (!resource) return Framework::allocate(tensor, needed, work);
    return allocate_from(resource, tensor, needed, work);
  }

  [[nodiscard]] bool allocation_needs_gil() const override { return true; }
};

}  // namespace

const Framework& view_framework() {
  static constexpr ViewFramework framework;
  return framework;
}

}  // namespace dlspan::python
