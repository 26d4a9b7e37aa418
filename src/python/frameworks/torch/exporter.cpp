#include "python/interop/capsule.hpp"
#include "python/interop/framework.hpp"
#include "python/interop/protocols.hpp"
#include "python/interop/registry.hpp"
#include "python/interop/table_framework.hpp"

namespace dlspan::python {
namespace {

constinit const Constant tensor_type("torch", "Tensor");
constinit const Constant from_capsule("torch", "_C._from_dlpack");
constinit const Constant raw_stream("torch", "_C._cuda_getCurrentRawStream");
constinit const Constant cuda_bytes("dlspan.torch._exchange", "cuda_bytes");

class TorchFramework final : public Framework {
 public:
  /// PyTorch has had a table since 2.10, and the null one stands for those before.
  explicit TorchFramework(const DlsExchangeTable* table) : table_(table) {}

  void check(const TensorRef& tensor) const override {
    // Some versions abort the process on a negative stride instead of raising.
    if (has_negative_stride(tensor)) fail_needs_copy("PyTorch cannot take negative strides");
    if (tensor.readonly) fail_needs_copy("PyTorch would write to this read-only memory unchecked");
    if (tensor.size() != 0 && tensor.address() % natural_alignment(tensor.dtype) != 0) {
      fail_needs_copy("PyTorch cannot take memory that is not aligned for its dtype");
    }
    // Some versions drop it.
    if (tensor.byte_offset != 0) {
      fail(DLS_BUFFER_ERROR, "PyTorch cannot take an offset into memory on ",
           to_string(tensor.device));
    }
    if (is_padded(tensor.dtype) || is_packed(tensor.dtype)) {
      fail(DLS_BUFFER_ERROR, "PyTorch cannot take dtype ", to_string(tensor.dtype));
    }
  }

  [[nodiscard]] Ref wrap(Owned tensor, const StreamRef& /*ready*/) const override {
    // PyTorch has no names for these two kinds of memory.
    Device& device = tensor->tensor.device;
    if (device.type == DLS_CUDA_MANAGED) device.type = DLS_CUDA;
    if (device.type == DLS_CUDA_HOST || device.type == DLS_ROCM_HOST) device = cpu;
    if (table_ != nullptr) return import_through(*table_, std::move(tensor));
    const Ref capsule = legacy_capsule(std::move(tensor));
    try {
      return call(from_capsule, capsule);
    } catch (const PythonError&) {
      fail_exchange("PyTorch cannot take this tensor");
    }
  }

  [[nodiscard]] Owned allocate(const TensorRef& tensor, Requirement needed,
                               const StreamRef& /*work*/) const override {
    // Wrapping our own host memory takes half the time of PyTorch's allocator.
    if (tensor.device == cpu) return allocate_host(tensor, needed);
    if (Owned owned = table_ != nullptr ? allocate_through(*table_, tensor, needed) : Owned()) {
      return owned;
    }
    Arena arena;
    Keep keep;
    TensorRef bytes;
    read_capsule(
        call(cuda_bytes, to_python(needed.bytes + needed.alignment), to_python(tensor.device.id)),
        bytes, keep, arena);
    TensorRef result = tensor;
    result.data = align_up(bytes.data, needed.alignment);
    return manage(result, std::move(keep.managed));
  }

  [[nodiscard]] StreamRef current_stream(int device) const override {
    if (table_ != nullptr) return stream_through(*table_, device);
    return {to_address(call(raw_stream, to_python(device))), {}};
  }

 private:
  const DlsExchangeTable* table_;
};

}  // namespace

const Framework& torch_framework() {
  static std::atomic<const Framework*> framework = nullptr;
  if (framework == nullptr) {
    framework = &interned<TorchFramework>(inherited_table(as_type(tensor_type)));
  }
  return *framework;
}

}  // namespace dlspan::python
