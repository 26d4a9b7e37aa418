// Torch tensors: what their exports leave out, and what autograd must know about a write.
#include "core/tensor/validate.hpp"
#include "python/frameworks/torch/layout.hpp"
#include "python/frameworks/torch/torch.hpp"
#include "python/interop/native_reader.hpp"
#include "python/interop/protocols.hpp"
#include "python/interop/registry.hpp"

namespace dlspan::python {
namespace {

constinit const Constant is_conj("torch", "Tensor.is_conj");
constinit const Constant is_neg("torch", "Tensor.is_neg");
constinit const Constant requires_grad("torch", "Tensor.requires_grad");
constinit const Constant untyped_storage("torch", "_C.TensorBase.untyped_storage");
constinit const Constant storage_offset("torch", "Tensor.storage_offset");
constinit const Constant no_hook("torch", "_C._disabled_torch_function_impl");
constinit const Constant is_grad_enabled("torch", "is_grad_enabled");
constinit const Constant increment_version("torch", "_C._increment_version");
constinit const Constant to_capsule("dlspan.torch._exchange", "to_capsule");
constinit const Constant explain("dlspan.torch._exchange", "explain");

bool is_recording_grad(PyObject* object) {
  PyObject* getter = requires_grad;
  return is_true(Ref::own(Py_TYPE(getter)->tp_descr_get(getter, object, nullptr))) &&
         is_true(call(is_grad_enabled));
}

void check_no_grad(PyObject* object) {
  if (!is_recording_grad(object)) return;
  fail(DLS_VALUE_ERROR,
       "the tensor requires grad, and autograd would not see the kernel's write; call the kernel "
       "under torch.no_grad(), or pass x.detach()");
}

void check_not_negated(PyObject* object) {
  if (!is_true(call(is_neg, object))) return;
  fail(DLS_BUFFER_ERROR,
       "the tensor is lazily negated, so its memory has the other sign; pass "
       "x.resolve_neg()");
}

void check_not_conjugated(PyObject* object) {
  if (!is_true(call(is_conj, object))) return;
  fail(DLS_BUFFER_ERROR,
       "the tensor is lazily conjugated, so its memory has other values; pass "
       "x.resolve_conj()");
}

/// Throws a BufferError if the tensor is not dense memory.
void check_is_plain(PyObject* object) {
  const Ref reason = call(explain, object);
  if (is_given(reason)) fail(DLS_BUFFER_ERROR, to_text(reason));
}

/// For a failed export, whose own message is a page of C++ trace.
[[noreturn]] void fail_export(PyObject* object) {
  Ref original = take_exception();
  check_is_plain(object);
  restore_exception(std::move(original));
  fail_exchange("PyTorch cannot export this tensor");
}

/// A tensor with no memory exports its storage offset as an address. Real memory is this low only
/// in the heap of a position-dependent executable.
bool may_have_no_memory(const void* data) {
  return reinterpret_cast<std::uintptr_t>(data) >> 40 == 0;
}

void check_has_memory(PyObject* object, const TensorRef& tensor) {
  if (!may_have_no_memory(tensor.data) || tensor.size() == 0) return;
  const auto offset = static_cast<std::uintptr_t>(to_integer(call(storage_offset, object)));
  if (tensor.address() != offset * itemsize(tensor.dtype)) return;
  check_is_plain(object);
  fail(DLS_BUFFER_ERROR, "PyTorch exported the tensor with no memory behind it");
}

/// The checks that need the description.
void check_exported(PyObject* object, TensorRef& tensor) {
  if (tensor.dtype.code == DLS_COMPLEX) check_not_conjugated(object);
  check_has_memory(object, tensor);
  // PyTorch gives each of its sub-byte integers a whole byte, and does not say so.
  if (is_packed(tensor.dtype)) tensor.dtype.code |= DLS_PADDED;
}

/// What a class does about `__torch_function__`, `__dlpack__` and `__torch_dispatch__`.
enum class Route {
  plain,        // has no hook
  hooked,       // inherits Tensor's hook, which runs Python code but changes no answer
  intercepted,  // has its own hook, which may refuse, so it is asked every time
  overridden,
  refused
};

class TorchReader final : public NativeReader<TorchReader> {
 public:
  /// `table` and `layout` may be null.
  TorchReader(Route route, const DlsExchangeTable* table, const TorchLayout* layout,
              const Framework* owner)
      : NativeReader(name_of(route, table, layout), owner, true),
        route_(route),
        table_(table),
        layout_(layout),
        direct_(route <= Route::hooked ? layout : nullptr) {}

  [[gnu::always_inline]] bool glimpse(PyObject* object, Glimpse& seen, bool writes) const {
    return direct_ != nullptr && !(writes && direct_->may_record(object)) &&
           direct_->glimpse(object, seen);
  }

  bool borrow(PyObject* object, TensorRef& tensor, Arena& arena, bool writes) const override {
    if (NativeReader::borrow(object, tensor, arena, false)) [[likely]] {
      if (!writes || !direct_->has_autograd_data(object)) return true;
    } else if (!borrow_public(object, tensor, arena)) {
      return false;
    }
    if (route_ != Route::plain) return false;
    if (writes) check_no_grad(object);
    return true;
  }

  void read(PyObject* object, TensorRef& tensor, Claim& claim,
            const Request& request) const override {
    if (request.writes && (direct_ == nullptr || direct_->has_autograd_data(object))) {
      check_no_grad(object);
    }
    if (route_ == Route::overridden) return read_override(object, tensor, claim, request);
    // An export holds only the tensor, and t.set_() or t.data = u frees the memory under it.
    const bool direct = NativeReader::borrow(object, tensor, request.arena, false);
    if (direct) claim.keep.object = direct_->storage_object(object);
    if (!claim.keep.object) read_public(object, tensor, claim.keep, request.arena, direct);
    if (is_cuda_memory(tensor.device))
      claim.home.stream.handle =
          framework->current_stream(tensor.device.id).handle.value_or(nullptr);
  }

  const void* mark_written(PyObject* object, const void* told) const override {
    if (layout_ != nullptr) return layout_->bump_version(object, told);
    call(increment_version, make_tuple(object));
    return nullptr;
  }

 private:
  static std::string_view name_of(Route route, const DlsExchangeTable* table,
                                  const TorchLayout* layout) {
    if (route == Route::refused) return "PyTorch (refused)";
    if (route == Route::overridden) return "PyTorch (__dlpack__)";
    if (layout != nullptr && route != Route::intercepted) return "PyTorch (native)";
    return table != nullptr ? "PyTorch (exchange table)" : "PyTorch (capsule)";
  }

  [[gnu::noinline]] bool borrow_public(PyObject* object, TensorRef& tensor, Arena& arena) const {
    if (route_ != Route::plain || table_ == nullptr || table_->borrow_tensor == nullptr)
      return false;
    check_not_negated(object);
    DlsTensor borrowed{};
    if (table_->borrow_tensor(object, &borrowed) != 0) fail_export(object);
    import_tensor(borrowed, 0, tensor, arena);
    check_exported(object, tensor);
    if (direct_ != nullptr) direct_->learn(object, tensor);
    return true;
  }

  void read_public(PyObject* object, TensorRef& tensor, Keep& keep, Arena& arena,
                   bool described) const {
    if (described && route_ == Route::plain) {
      keep.object = call(untyped_storage, object);
      return;
    }
    // A subclass's hooks may run in any of these, so all come before the export.
    if (route_ != Route::plain) check_is_plain(object);
    check_not_negated(object);
    check_not_conjugated(object);
    try {
      keep.object = call(untyped_storage, object);
      Keep brief;
      table_ != nullptr ? read_table(*table_, object, tensor, brief, arena)
                        : read_capsule(call(to_capsule, object), tensor, brief, arena);
    } catch (const PythonError&) {
      fail_export(object);
    }
    check_exported(object, tensor);
    if (direct_ != nullptr) direct_->learn(object, tensor);
  }

  static void read_override(PyObject* object, TensorRef& tensor, Claim& claim,
                            const Request& request) {
    check_not_negated(object);
    check_not_conjugated(object);
    read_dlpack(object, tensor, claim, request);
    check_has_memory(object, tensor);
    claim.keep.object = Ref::steal(PyObject_CallOneArg(untyped_storage, object));
    // A wrapper subclass has no storage of its own to hold.
    if (!claim.keep.object) ignore_refusal();
  }

  Route route_;
  const DlsExchangeTable* table_;
  const TorchLayout* layout_;
  const TorchLayout* direct_;  // the layout, where this route may read by it
};

Route route_for(PyTypeObject* type, PyObject* base) {
  if (overrides(type, base, "__dlpack__")) return Route::overridden;
  if (overrides(type, base, "__torch_dispatch__")) return Route::refused;
  if (!overrides(type, base, "__torch_function__")) {
    return as_object(type) == base ? Route::plain : Route::hooked;
  }
  return attribute(as_object(type), "__torch_function__") == no_hook ? Route::plain
                                                                     : Route::intercepted;
}

}  // namespace

const Reader* torch_reader(PyTypeObject* type) {
  const Ref base = imported_type("torch", "Tensor");
  if (!base || PyType_IsSubtype(type, as_type(base)) == 0) return nullptr;
  return &interned<TorchReader>(route_for(type, base), inherited_table(as_type(base)),
                                native_readers ? TorchLayout::find() : nullptr, &torch_framework());
}

}  // namespace dlspan::python
