// Reading a torch tensor straight from PyTorch's private structs.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "core/platform/bytes.hpp"
#include "core/tensor/validate.hpp"
#include "python/frameworks/torch/kinds.hpp"
#include "python/frameworks/torch/pins.hpp"
#include "python/interop/reader.hpp"

namespace dlspan::python {

/// It assumes no offset: dlspan/torch/_probe.py finds each against PyTorch's own answers. Nor does
/// it know what any dispatch key, dtype or device code means. It reads a tensor only if one with
/// the very same codes has passed the public checks, and read the same both ways.
class TorchLayout {
 public:
  /// Null if this PyTorch's structs are not what the probe expects. Runs Python code at first.
  static const TorchLayout* find();

  /// What `find` gave, or null if it has not been called.
  static const TorchLayout* found() { return found_.load(std::memory_order_acquire); }

  /// Declines a tensor of a kind that it has not learnt, and any that is unusual.
  [[gnu::always_inline]] bool peek(PyObject* object, RawTensor& seen) const {
    const std::byte* impl = impl_of(object);
    const Kind* kind = kinds_.find(keys_of(impl), codes_of(impl));
    if (kind != nullptr && peek_as(*kind, impl, seen, at_.max_rank)) [[likely]] {
      return true;
    }
    kind = empty_kinds_.find(keys_of(impl), codes_of(impl));
    return kind != nullptr && peek_as_empty(*kind, impl, seen);
  }

  /// The same, but it also declines a tensor that is not contiguous, or has no memory or many axes.
  [[gnu::always_inline]] bool peek_usual(PyObject* object, RawTensor& seen) const {
    const std::byte* impl = impl_of(object);
    if ((load<std::uint8_t>(impl, at_.contiguous) & 1) == 0) return false;
    const Kind* kind = kinds_.find(keys_of(impl), codes_of(impl));
    return kind != nullptr && peek_as(*kind, impl, seen, inline_rank);
  }

  /// `expected` is what the public protocol gave for `object`, which passed every check.
  void learn(PyObject* object, const TensorRef& expected) const;

  /// False proves that the tensor does not require grad. A slice has such data too.
  bool has_autograd_data(PyObject* object) const {
    return load<void*>(impl_of(object), at_.autograd) != nullptr;
  }

  /// Whether the next two may be called.
  [[nodiscard]] bool knows_autograd() const { return requires_grad_ != nullptr; }
  [[nodiscard]] bool is_grad_enabled() const { return is_grad_enabled_(); }
  bool requires_grad(PyObject* object) const { return requires_grad_(impl_of(object)); }

  std::uint64_t dispatch_keys(PyObject* object) const { return keys_of(impl_of(object)); }

  /// An inference tensor has no version counter.
  bool has_counter(PyObject* object) const { return counter_of(object) != nullptr; }

  /// As `Reader::mark_written`. Slices of one tensor share a counter.
  const void* bump_version(PyObject* object, const void* told) const {
    std::byte* const counter = counter_of(object);
    if (counter != nullptr && counter != told) {
      std::atomic_ref(*reinterpret_cast<std::uint32_t*>(counter + at_.version))
          .fetch_add(1, std::memory_order_relaxed);
    }
    return counter;
  }

  /// Gives `to` the version counter of `source`, by trading with `donor`, which shares that and is
  /// about to go. So no reference is counted. False if it does not share it, or `to` has none.
  bool pass_counter(PyObject* source, PyObject* donor, PyObject* to) const {
    std::byte* const shared = counter_of(source);
    const bool can_trade = shared != nullptr && counter_of(donor) == shared && has_counter(to) &&
                           Py_REFCNT(donor) == 1;
    if (can_trade) std::swap(counter_of(donor), counter_of(to));
    return can_trade;
  }

  /// The storage's Python object, for a tensor that `peek` took. Null if PyTorch must be asked.
  Ref storage_object(PyObject* object) const;

  /// It may run Python code, the first time that it meets a storage.
  Pin pin(PyObject* object) const {
    auto* storage = load<std::byte*>(impl_of(object), at_.storage);
    if (storage == nullptr || load<void*>(storage, at_.data) == nullptr) return {};
    if (is_copy_on_write(object)) return {};
    // The probe has found that the CPU's code is 0.
    const bool on_host = load<std::uint8_t>(impl_of(object), at_.codes + 2) == 0;
    if (on_host && (TorchPins::is_plain(storage) || may_pin(object)))
      return TorchPins::pin(storage);
    return Pin::watching(reinterpret_cast<void* const*>(storage + at_.data));
  }

  bool is_copy_on_write(PyObject* object) const {
    const auto* storage = load<std::byte*>(impl_of(object), at_.storage);
    return storage != nullptr && load<std::uint8_t>(storage, at_.guarded) != 0;
  }

 private:
  /// The most axes that a TensorImpl holds in itself, which the probe confirms.
  static constexpr int inline_rank = 5;

  /// In bytes, and in the order of the probe's answer.
  struct Offsets {
    std::int32_t impl;  // in the Python object
    std::int32_t keys, codes, storage, rank, sizes, strides, storage_offset, autograd, counter;
    std::int32_t contiguous;                     // a byte whose lowest bit says so
    std::int32_t data, guarded, storage_object;  // in the storage
    std::int32_t version;                        // in the version counter
    std::int32_t max_rank;  // `inline_rank`, unless the probe has found where more axes are
  };

  using Kind = TorchKinds::Kind;

  TorchLayout(const Offsets& offsets, void* requires_grad, void* is_grad_enabled)
      : at_(offsets),
        requires_grad_(reinterpret_cast<bool (*)(const void*)>(requires_grad)),
        is_grad_enabled_(reinterpret_cast<bool (*)()>(is_grad_enabled)) {}

  const std::byte* impl_of(PyObject* object) const { return load<std::byte*>(object, at_.impl); }

  std::byte*& counter_of(PyObject* object) const {
    return *reinterpret_cast<std::byte**>(load<std::byte*>(object, at_.impl) + at_.counter);
  }

  /// For host memory that is not from the CPU's allocator.
  bool may_pin(PyObject* object) const;

  std::uint64_t keys_of(const std::byte* impl) const { return load<std::uint64_t>(impl, at_.keys); }
  std::uint32_t codes_of(const std::byte* impl) const {
    return load<std::uint32_t>(impl, at_.codes);
  }

  /// Sets all of `seen`, with the storage's address as its data. It may be null.
  [[gnu::always_inline]] bool peek_fields(const Kind& kind, const std::byte* impl, RawTensor& seen,
                                          int max_rank) const {
    const auto rank = load<std::int64_t>(impl, at_.rank);
    const auto* storage = load<std::byte*>(impl, at_.storage);
    if (rank > max_rank || storage == nullptr) return false;
    // A guarded storage is copy-on-write, or must not be touched.
    if (load<std::uint8_t>(storage, at_.guarded) != 0) return false;
    // Field by field, since copying a struct that was just built stalls on its stores.
    seen.data = load<void*>(storage, at_.data);
    seen.device = kind.device;
    seen.dtype = kind.dtype;
    seen.rank = rank;
    if (rank <= inline_rank) [[likely]] {
      seen.shape = reinterpret_cast<const std::int64_t*>(impl + at_.sizes);
      seen.strides = reinterpret_cast<const std::int64_t*>(impl + at_.strides);
    } else {
      seen.shape = load<const std::int64_t*>(impl, at_.sizes);
      seen.strides = seen.shape + rank;
    }
    seen.stride_shift = 0;
    seen.readonly = false;
    return true;
  }

  [[gnu::always_inline]] bool peek_as(const Kind& kind, const std::byte* impl, RawTensor& seen,
                                      int max_rank) const {
    if (!peek_fields(kind, impl, seen, max_rank) || seen.data == nullptr) return false;
    const std::int64_t offset = load<std::int64_t>(impl, at_.storage_offset) * kind.item_bytes;
    seen.data = static_cast<std::byte*>(seen.data) + offset;
    return true;
  }

  [[gnu::always_inline]] bool peek_as_empty(const Kind& kind, const std::byte* impl,
                                            RawTensor& seen) const {
    if (!peek_fields(kind, impl, seen, at_.max_rank)) return false;
    seen.data = nullptr;
    return std::find(seen.shape, seen.shape + seen.rank, 0) != seen.shape + seen.rank;
  }

  static constinit inline std::atomic<const TorchLayout*> found_ = nullptr;

  Offsets at_;
  bool (*requires_grad_)(const void* impl);  // Both are null if they were not found.
  bool (*is_grad_enabled_)();
  mutable TorchKinds kinds_;
  /// An empty tensor passes the public checks more easily, so it proves nothing about the others.
  mutable TorchKinds empty_kinds_;
};

}  // namespace dlspan::python
