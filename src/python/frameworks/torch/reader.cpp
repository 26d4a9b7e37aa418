// Torch tensors: what their exports leave out, and what autograd must know about a write.
#include <optional>

#include "core/tensor/validate.hpp"
#include "python/cpython/entered.hpp"
#include "python/frameworks/torch/autograd.hpp"
#include "python/frameworks/torch/dispatch_modes.hpp"
#include "python/frameworks/torch/layout.hpp"
#include "python/frameworks/torch/torch.hpp"
#include "python/interop/native_reader.hpp"
#include "python/interop/protocols.hpp"
#include "python/interop/registry.hpp"

namespace dlspan::python {
namespace {

constinit const Constant is_conj("torch", "Tensor.is_conj");
constinit const Constant is_neg("torch", "Tensor.is_neg");
constinit const Constant get_dtype("torch", "Tensor.dtype.__get__");
constinit const Constant int8_dtype("torch", "int8");
constinit const Constant uint8_dtype("torch", "uint8");
constinit const Constant untyped_storage("torch", "Tensor.untyped_storage");
constinit const Constant storage_offset("torch", "Tensor.storage_offset");
constinit const Constant no_hook("torch", "nn.Parameter.__torch_function__");
constinit const Hook no_hooks("torch_no_hooks");
constinit const Hook increment_version("torch_increment_version");
constinit const Hook to_capsule("torch_to_capsule");
constinit const Hook storage_to_hold("torch_storage_to_hold");
constinit const Hook objection_to_write("torch_objection_to_write");
constinit const Hook explain("torch_explain");
constinit const Hook torch_adapter("torch_adapter");

/// Runs its scope with no subclass's `__torch_function__`.
struct WithoutHooks : Entered {
  WithoutHooks() : Entered(call(no_hooks)) {}
};

bool may_be_in_transform() { return TorchThread::active_modes(dispatch_mode::tracer) != 0; }

void check_not_captured(PyObject* object) {
  if (!may_be_in_transform()) return;
  const Ref reason = call(objection_to_write, object);
  if (is_given(reason)) fail(DLS_VALUE_ERROR, to_text(reason));
}

void check_not_negated(PyObject* object) {
  if (!is_true(call(is_neg, object))) return;
  fail(DLS_BUFFER_ERROR,
       "the tensor is lazily negated, so its memory has the other sign; pass "
       "x.resolve_neg(), and copy that back if it is written");
}

void check_not_conjugated(PyObject* object) {
  if (!is_true(call(is_conj, object))) return;
  fail(DLS_BUFFER_ERROR,
       "the tensor is lazily conjugated, so its memory has other values; pass "
       "x.resolve_conj(), and copy that back if it is written");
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

/// PyTorch gives each of its sub-byte integers a whole byte. Some versions export them as 8-bit
/// integers, and the others as packed.
void correct_dtype(PyObject* object, TensorRef& tensor) {
  if (is_packed(tensor.dtype)) tensor.dtype.code |= DLS_PADDED;
  if (tensor.dtype != dtype_of<std::int8_t> && tensor.dtype != dtype_of<std::uint8_t>) return;
  const Ref own = call(get_dtype, object);
  if (own == int8_dtype || own == uint8_dtype) return;
  // An override may have exported the bytes of any dtype.
  const Ref name = Ref::own(PyObject_Str(own));
  const auto named = parse_dtype(to_text(name).substr(std::string_view("torch.").size()));
  if (named && named->code == (tensor.dtype.code | DLS_PADDED)) tensor.dtype = *named;
}

/// The checks that need the description.
void check_exported(PyObject* object, TensorRef& tensor) {
  if (is_complex(tensor.dtype)) check_not_conjugated(object);
  check_has_memory(object, tensor);
  correct_dtype(object, tensor);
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
  /// The tables and `layout` may be null.
  TorchReader(Route route, const DlsExchangeTable* table, const DlsExchangeTable* reading_table,
              const TorchLayout* layout, const Framework* owner)
      : NativeReader(name_of(route, table, layout), owner, true),
        route_(route),
        table_(table),
        reading_table_(reading_table != nullptr ? reading_table : table),
        layout_(layout),
        direct_(route <= Route::hooked ? layout : nullptr),
        of_class_(route == Route::hooked || route == Route::intercepted ? dispatch_mode::subclass
                                                                        : 0) {}

  [[gnu::always_inline]] bool peek(PyObject* object, RawTensor& seen) const {
    return direct_ != nullptr && direct_->peek(object, seen);
  }

  [[gnu::always_inline]] bool peek_usual(PyObject* object, RawTensor& seen) const {
    return direct_ != nullptr && direct_->peek_usual(object, seen);
  }

  [[nodiscard, gnu::always_inline]] bool is_thread_in_mode(ModeMask mode_mask) const {
    return (TorchThread::active_modes(mode_mask) | (of_class_ & mode_mask)) != 0;
  }

  [[gnu::always_inline]] bool admits(PyObject* object, bool& is_cleared) const {
    if (!direct_->has_autograd_data(object) || is_cleared) [[likely]] {
      return true;
    }
    if (!direct_->knows_autograd() || in_dual_level()) return false;
    if (!direct_->requires_grad(object)) return true;
    return is_cleared = !direct_->is_grad_enabled();
  }

  [[nodiscard]] ModeMask active_modes(std::span<PyObject* const> objects,
                                      ModeMask mode_mask) const override {
    std::optional<WithoutHooks> plain;
    if (route_ != Route::plain && (layout_ == nullptr || !layout_->knows_autograd()))
      plain.emplace();
    return TorchThread::active_modes(mode_mask) | (of_class_ & mode_mask) |
           active_modes_of(objects, layout_, mode_mask);
  }

  [[nodiscard]] PyObject* adapter() const override { return torch_adapter; }

  bool borrow(PyObject* object, TensorRef& tensor, Arena& arena, bool writes) const override {
    if (writes && may_be_in_transform()) return false;
    if (NativeReader::borrow(object, tensor, arena, false)) [[likely]] {
      if (!writes || !direct_->has_autograd_data(object)) return true;
    } else if (!borrow_public(object, tensor, arena, writes)) {
      return false;
    }
    if (route_ != Route::plain) return false;
    if (writes) check_no_grad(object);
    return true;
  }

  void read(PyObject* object, TensorRef& tensor, ImportState& imported,
            const Request& request) const override {
    if (request.writes) check_not_captured(object);
    if (route_ == Route::overridden) return read_override(object, tensor, imported, request);
    if (request.writes && (direct_ == nullptr || direct_->has_autograd_data(object))) {
      check_no_grad(object);
    }
    // An export holds only the tensor, and t.set_() or t.data = u frees the memory under it.
    const bool direct = NativeReader::borrow(object, tensor, request.arena, false);
    if (direct) imported.owner.object = direct_->storage_object(object);
    if (!imported.owner.object) read_public(object, tensor, imported.owner, request, direct);
    imported.owner.is_sufficient = true;
    if (request.lasts && layout_ != nullptr) imported.owner.pin = layout_->pin(object);
    if (is_cuda_memory(tensor.device))
      imported.producer.stream.handle =
          framework->current_stream(tensor.device.id).handle.value_or(nullptr);
  }

  // A view is as if detached. A backward pass notices its writes by the version; a tangent cannot.
  void check_view_writable(PyObject* object) const override {
    check_not_captured(object);
    if (layout_ == nullptr || layout_->has_autograd_data(object)) check_no_tangent(object);
    if (layout_ != nullptr && layout_->is_copy_on_write(object)) {
      fail(DLS_VALUE_ERROR, "the tensor has been lazily cloned since, and the clone would change ",
           "too; make this anew from the tensor");
    }
  }

  const void* mark_written(PyObject* object, const void* told) const override {
    if (layout_ != nullptr) return layout_->bump_version(object, told);
    call(increment_version, make_tuple(object));
    return nullptr;
  }

 private:
  /// The ordinary table gives a copy-on-write tensor memory of its own first.
  [[nodiscard]] const DlsExchangeTable* table_for(bool may_write) const {
    return may_write ? table_ : reading_table_;
  }

  static std::string_view name_of(Route route, const DlsExchangeTable* table,
                                  const TorchLayout* layout) {
    if (route == Route::refused) return "PyTorch (refused)";
    if (route == Route::overridden) return "PyTorch (__dlpack__)";
    if (layout != nullptr && route != Route::intercepted) return "PyTorch (native)";
    return table != nullptr ? "PyTorch (exchange table)" : "PyTorch (capsule)";
  }

  [[gnu::noinline]] bool borrow_public(PyObject* object, TensorRef& tensor, Arena& arena,
                                       bool writes) const {
    const DlsExchangeTable* table = table_for(writes);
    if (route_ != Route::plain || table == nullptr || table->borrow_tensor == nullptr) return false;
    check_not_negated(object);
    DlsTensor borrowed{};
    if (table->borrow_tensor(object, &borrowed) != 0) fail_export(object);
    import_tensor(borrowed, 0, tensor, arena);
    check_exported(object, tensor);
    if (direct_ != nullptr) direct_->learn(object, tensor);
    return true;
  }

  void read_public(PyObject* object, TensorRef& tensor, Owner& owner, const Request& request,
                   bool described) const {
    if (described && route_ == Route::plain) {
      owner.object = call(untyped_storage, object);
      return;
    }
    // A subclass's hooks may run in any of these, so all come before the export.
    if (route_ != Route::plain) check_is_plain(object);
    check_not_negated(object);
    check_not_conjugated(object);
    try {
      owner.object = call(untyped_storage, object);
      Owner brief;
      const DlsExchangeTable* table = table_for(request.writes || request.lasts);
      table != nullptr ? read_table(*table, object, tensor, brief, request.arena)
                       : read_capsule(call(to_capsule, object), tensor, brief, request.arena);
    } catch (const PythonError&) {
      fail_export(object);
    }
    check_exported(object, tensor);
    if (direct_ != nullptr) direct_->learn(object, tensor);
  }

  // The override decides what is exported, and may come with a hook that refuses all else, as
  // ReadOnlyTensorWrapper's does.
  void read_override(PyObject* object, TensorRef& tensor, ImportState& imported,
                     const Request& request) const {
    {
      const WithoutHooks plain;
      if (request.writes) check_no_grad(object);
      check_not_negated(object);
      check_not_conjugated(object);
    }
    read_dlpack(object, tensor, imported, request);
    const WithoutHooks plain;
    check_has_memory(object, tensor);
    correct_dtype(object, tensor);
    imported.owner.object = Ref::steal(PyObject_CallOneArg(storage_to_hold, object));
    // A wrapper subclass has no storage of its own to hold.
    if (!imported.owner.object) return ignore_refusal();
    if (request.lasts && layout_ != nullptr) imported.owner.pin = layout_->pin(object);
  }

  Route route_;
  const DlsExchangeTable* table_;
  const DlsExchangeTable* reading_table_;
  const TorchLayout* layout_;
  const TorchLayout* direct_;  // the layout, where this route may read by it
  ModeMask of_class_;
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
  if (!base || PyType_IsSubtype(type, as_type(base)) == 0) {
    return tracer_reader(type, "torch.fx.proxy", "Proxy", torch_adapter);
  }
  prepare_dispatch_modes();
  const Ref wrapper = imported_type("torch.utils.dlpack", "ReadOnlyTensorWrapper");
  const TorchLayout* layout = native_readers ? TorchLayout::find() : nullptr;
  return &interned<TorchReader>(route_for(type, base), inherited_table(as_type(base)),
                                wrapper ? inherited_table(as_type(wrapper)) : nullptr, layout,
                                &torch_framework());
}

}  // namespace dlspan::python
