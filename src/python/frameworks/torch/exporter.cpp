#include "core/platform/symbols.hpp"
#include "core/tensor/overlap.hpp"
#include "core/tensor/record.hpp"
#include "python/cpython/entered.hpp"
#include "python/cpython/gil.hpp"
#include "python/frameworks/torch/autograd.hpp"
#include "python/frameworks/torch/dispatch_modes.hpp"
#include "python/frameworks/torch/layout.hpp"
#include "python/frameworks/torch/threads.hpp"
#include "python/frameworks/torch/torch.hpp"
#include "python/interop/capsule.hpp"
#include "python/interop/protocols.hpp"
#include "python/interop/registry.hpp"
#include "python/interop/table_framework.hpp"
#include "python/view/result_copy.hpp"

namespace dlspan::python {
namespace {

constinit const Constant tensor_type("torch", "Tensor");
constinit const Constant plain_detach("torch", "Tensor.detach");
constinit const Constant as_strided("torch", "Tensor.as_strided");
constinit const Constant offset_in_storage("torch", "Tensor.storage_offset");
constinit const Constant data_ptr("torch", "Tensor.data_ptr");
constinit const Constant is_in_inference("torch", "is_inference_mode_enabled");
constinit const Hook from_capsule("torch_from_capsule");
constinit const Hook raw_stream("torch_raw_stream");
constinit const Hook share_version_publicly("torch_share_version");
constinit const Hook use_count("torch_use_count");
constinit const Hook current_modes("torch_current_modes");
constinit const Hook enter_modes("torch_in_modes");
constinit const Hook base_of("torch_base_of");
constinit const Hook inference_mode("torch_inference_mode");
constinit const Hook in_grad_transform("torch_in_grad_transform");
constinit const Hook no_modes("torch_no_modes");
constinit const Hook detached("torch_detach");

/// The type of a function in PyTorch's stable C interface.
using StreamGetter = std::int32_t(std::int32_t device, void** stream);

/// Whether no mode and no subclass would take part in making a view of the tensor.
bool is_left_alone(PyObject* tensor) {
  constexpr ModeMask meddling =
      dispatch_mode::tracer | dispatch_mode::stand_in | dispatch_mode::subclass;
  return reader_for(Py_TYPE(tensor)).active_modes({&tensor, 1}, meddling) == 0 &&
         !is_true(call(has_function_mode));
}

/// False if only PyTorch's public interface could tell.
bool has_resizable_storage(PyObject* tensor) {
  static constinit const Constant resizable("torch", "UntypedStorage.resizable");
  const TorchLayout* layout = TorchLayout::found();
  RawTensor seen;
  const Ref storage =
      layout != nullptr && layout->peek(tensor, seen) ? layout->storage_object(tensor) : Ref();
  return storage && is_true(call(resizable, storage));
}

/// False proves that it is no slice, and that autograd knows nothing of it.
bool may_have_autograd_data(PyObject* tensor) {
  const TorchLayout* layout = TorchLayout::found();
  return layout == nullptr || layout->has_autograd_data(tensor);
}

bool has_default_modes() {
  return is_grad_mode_on() && TorchThread::active_modes(dispatch_mode::autocast) == 0;
}

class TorchFramework final : public Framework {
 public:
  /// PyTorch has had a table since 2.10, and the null one stands for those before.
  explicit TorchFramework(const DlsExchangeTable* table) : table_(table) {}

  void check(const TensorRef& tensor) const override {
    check_not_record(tensor.dtype, "PyTorch");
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

  // It has no read-only tensors, and the user has no other way to a result.
  void receive(Owned& tensor) const override {
    if ((tensor->flags & DLS_FLAG_READ_ONLY) == 0) return Framework::receive(tensor);
    copy_later(tensor, *this);
  }

  [[nodiscard]] Ref wrap(Owned tensor, const StreamRef& ready) const override {
    tensor = copy_if_marked(std::move(tensor), ready);
    if (PyObject* array = array_behind(*tensor)) return Ref::borrow(array);
    // PyTorch has no names for these two kinds of memory.
    Device& device = tensor->tensor.device;
    if (device.type == DLS_CUDA_MANAGED) device.type = DLS_CUDA;
    if (is_pinned(device)) device = cpu;
    if (table_ != nullptr) return import_through(*table_, std::move(tensor), Release::at_once);
    const Ref capsule = legacy_capsule(std::move(tensor));
    try {
      return call(from_capsule, capsule);
    } catch (const PythonError&) {
      fail_exchange("PyTorch cannot take this tensor");
    }
  }

  [[nodiscard]] Ref wrap_tracked(Owned tensor, const StreamRef& ready,
                                 const Tracking& tracking) const override {
    const bool is_copied = (tensor->flags & DLS_FLAG_READ_ONLY) != 0;
    Ref array = wrap(std::move(tensor), ready);
    if (tracking.tensor == nullptr || is_copied) return array;
    // The public way also keeps the storages that dlspan makes from forming a chain.
    return has_resizable_storage(tracking.tensor)
               ? share_version(std::move(array), tracking.tensor)
               : call(share_version_publicly, tracking.tensor, array, Py_True);
  }

  [[nodiscard]] bool has_versions() const override { return true; }

  [[nodiscard]] Ref outside_inference() const override {
    return is_true(call(is_in_inference)) ? call(inference_mode, Py_False) : Ref();
  }

  [[nodiscard]] bool ignores_versions_now() const override {
    return TorchThread::active_modes(dispatch_mode::tracer) != 0 &&
           is_true(call(in_grad_transform));
  }

  [[nodiscard]] Ref share_version(Ref array, PyObject* source) const override {
    const TorchLayout* layout = TorchLayout::found();
    if (layout != nullptr && !layout->has_counter(source) && !layout->has_counter(array))
      return array;
    if (layout != nullptr && is_left_alone(source)) {
      const Ref donor = call(plain_detach, source);
      if (layout->pass_counter(source, donor, array)) return array;
    }
    return call(share_version_publicly, source, array);
  }

  [[nodiscard]] Writes writes() const override { return Writes::always; }

  [[nodiscard]] bool is_recorded(PyObject* tensor) const override {
    return is_recording_grad(tensor) || has_tangent(tensor);
  }

  [[nodiscard]] bool has_history(PyObject* tensor) const override {
    if (!may_have_autograd_data(tensor)) return false;
    return (is_recording_grad(tensor) && !is_true(attribute(tensor, "is_leaf"))) ||
           has_tangent(tensor);
  }

  [[nodiscard]] Ref gets_history_with(PyObject* tensor) const override {
    Ref base = may_have_autograd_data(tensor) ? call(base_of, tensor) : Ref::borrow(tensor);
    return is_given(base) ? std::move(base) : Ref();
  }

  [[nodiscard]] Ref without_recorded_writes(Ref array) const override {
    std::optional<Entered> plain;
    if (!is_left_alone(array)) plain.emplace(call(no_modes));
    return view_without_grad(array);
  }

  // Before 2.10, a slice holds its base without a reference to the Python object.
  [[nodiscard]] bool is_held_elsewhere(PyObject* tensor) const override {
    return Framework::is_held_elsewhere(tensor) || to_integer(call(use_count, tensor)) > 1;
  }

  [[nodiscard]] bool has_moved(PyObject* tensor, const TensorRef& made_for) const override {
    return made_for.size() != 0 && to_address(call(data_ptr, tensor)) != made_for.data;
  }

  [[nodiscard]] Ref thread_modes() const override {
    return has_default_modes() ? Ref() : call(current_modes);
  }

  [[nodiscard]] Ref in_modes(PyObject* modes) const override {
    if (modes != nullptr) return call(enter_modes, modes);
    return has_default_modes() ? Ref() : call(enter_modes);
  }

  [[nodiscard]] Ref detach(PyObject* tensor) const override { return call(detached, tensor); }

  [[nodiscard]] Owned alias(PyObject* tensor, const TensorRef& whole,
                            const TensorRef& part) const override {
    const auto bytes = static_cast<std::int64_t>(part.address() - whole.address());
    if (part.readonly || has_negative_stride(part) || bytes % itemsize(part.dtype) != 0 ||
        !is_left_alone(tensor)) {
      return {};
    }
    if (is_same_memory(part, whole)) return stand_in_for(call(plain_detach, tensor), part);
    const std::int64_t offset =
        to_integer(call(offset_in_storage, tensor)) + bytes / itemsize(part.dtype);
    const Ref view = call(as_strided, tensor, to_python(part.extents()), to_python(part.steps()),
                          to_python(offset));
    return stand_in_for(call(plain_detach, view), part);
  }

  [[nodiscard]] Owned allocate(const TensorRef& tensor, AllocationSize needed,
                               const StreamRef& /*work*/) const override {
    TensorRef result = tensor;
    if (Ref array = new_torch_tensor(result, needed)) return stand_in_for(std::move(array), result);
    // What it cannot make as a tensor still comes from its pool, as bytes.
    auto length = static_cast<std::int64_t>(needed.bytes + needed.alignment);
    std::int64_t stride = 1;
    TensorRef bytes{{nullptr, tensor.device, 1, dtype_of<std::byte>, &length, &stride, 0}, false};
    Ref array = new_torch_tensor(bytes, {std::size_t(length), 1});
    if (!array) fail(DLS_BUFFER_ERROR, "PyTorch did not allocate on ", to_string(tensor.device));
    result.data = align_up(bytes.data, needed.alignment);
    return manage(result, DetachedRef(std::move(array)));
  }

  [[nodiscard]] bool allocates_on_host(bool may_return) const override { return may_return; }

  Ref create(TensorRef& tensor, AllocationSize needed) const override {
    return new_torch_tensor(tensor, needed);
  }

  [[nodiscard]] const Threads* threads() const override { return &threads_; }

  [[nodiscard]] StreamRef current_stream(int device) const override {
    void* handle = nullptr;
    StreamGetter* getter = stream_getter_.load(std::memory_order_relaxed);
    if (getter != nullptr && getter(device, &handle) == 0) [[likely]] {
      return {handle, {}};
    }
    return public_stream(device);
  }

 private:
  /// The first answer also confirms the C function, which takes a third of the time.
  [[gnu::noinline]] StreamRef public_stream(int device) const {
    const bool is_first = !has_looked_.exchange(true);
    // PyTorch then sets up its streams, which would give the first device a context.
    std::optional<cuda::ContextScope> scope;
    if (is_first && cuda::has_driver_started()) scope.emplace(device);
    StreamRef stream = table_ != nullptr
                           ? stream_through(*table_, device)
                           : StreamRef{to_address(call(raw_stream, to_python(device))), {}};
    if (!native_readers || !is_first) return stream;
    auto* getter = find_loaded_function<StreamGetter>("libtorch_cuda.so",
                                                      "aoti_torch_get_current_cuda_stream");
    void* handle = nullptr;
    if (getter != nullptr && getter(device, &handle) == 0 && handle == stream.handle) {
      stream_getter_ = getter;
    }
    return stream;
  }

  const DlsExchangeTable* table_;
  TorchThreads threads_;
  mutable std::atomic<StreamGetter*> stream_getter_ = nullptr;
  mutable std::atomic<bool> has_looked_ = false;
};

}  // namespace

const Framework& torch_framework() {
  static std::atomic<const Framework*> framework = nullptr;
  if (framework == nullptr) {
    framework = &interned<TorchFramework>(inherited_table(as_type(tensor_type)));
  }
  return *framework;
}

bool torch_has_streams() {
  static constinit const Constant module_name("torch.cuda");
  static constinit std::atomic<bool> has_started = false;
  if (has_started) return true;
  const Ref ask = imported_attribute(module_name, "is_initialized");
  return has_started = ask && is_true(call(ask));
}

}  // namespace dlspan::python
