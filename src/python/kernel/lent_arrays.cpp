#include "python/kernel/lent_arrays.hpp"

#include <algorithm>
#include <iterator>

#include "core/copy/bools.hpp"
#include "core/tensor/record.hpp"
#include "core/tensor/validate.hpp"
#include "python/cpython/gil.hpp"
#include "python/interop/registry.hpp"
#include "python/kernel/keeping.hpp"
#include "python/kernel/results.hpp"
#include "python/kernel/source.hpp"
#include "python/view/view.hpp"

namespace dlspan::python {
namespace {

/// Null for no tensor, and for one whose framework has no versions.
Ref if_versioned(PyObject* tensor) {
  const Framework* framework = tensor != nullptr ? reader_for(Py_TYPE(tensor)).framework : nullptr;
  return framework != nullptr && framework->has_versions() ? Ref::borrow(tensor) : Ref();
}

Ref versioned_behind(const Operand& tensor) {
  PyObject* object = nullptr;
  if (tensor.is_new) {
    object = array_of(static_cast<const NewOutput&>(tensor)).array;
  } else {
    const auto& argument = static_cast<const Reading&>(tensor);
    const bool is_inside = argument.imported != nullptr && argument.imported->tracked != nullptr;
    object = is_inside ? argument.imported->tracked : argument.object;
  }
  return if_versioned(object != nullptr && is_view(object) ? view_of(object).tracking.tensor
                                                           : object);
}

/// Whether a callable could have or get a tensor over state that the call writes to. It cannot ask
/// an object that the call has for itself.
bool may_show_writes(const ObjectLocks::Held& held) {
  const Instance& object = *held.instance;
  if (held.share == users::sole_writer) return !object.family.is_unused();
  return held.changes() || object.kept.has_writable();
}

[[noreturn]] void fail_recorded_write(const char* target) {
  fail(DLS_VALUE_ERROR, "autograd has recorded a write to ", target, ", and would not see the ",
       "kernel use the values; write x.detach() if it needs no gradient through the kernel");
}

}  // namespace

LentArrays::LentArrays(const PythonCaller& caller)
    : caller_(caller),
      framework_(caller.framework_for(false)),
      has_objects_(caller.current_call().plan.has_objects) {
  const Call& call = caller.current_call();
  const bool takes_spans = std::ranges::any_of(call.plan.callbacks, [](const Plan::Callback& each) {
    return std::ranges::any_of(each.type.parameters, holds_tensors);
  });
  for_each_tensor(call.plan.parameters, call.values, [&](int parameter, const DlsValue& value) {
    try {
      add(operand_of(value), takes_spans);
    } catch (const std::exception&) {
      rethrow_at(place_of(call.kernel, parameter, -1));
    }
  });
  if (const ObjectLocks* locks = caller.environment->locks) add_kept(*locks, takes_spans);
  has_versions_ = versions_.has_written() || (takes_spans && framework_.has_versions());
  if (!takes_spans) return;
  shares_nothing_ = framework_.ignores_versions_now();
  std::ranges::sort(tensors_, {}, [](const Held& each) { return each.bytes.begin; });
  for (const Held& each : tensors_) {
    farthest_ends_.push_back(
        std::max(each.bytes.end, farthest_ends_.empty() ? 0 : farthest_ends_.back()));
  }
}

void LentArrays::add(const Operand& tensor, bool takes_spans) {
  // A callable can reach a new output only as a span.
  if (tensor.size() == 0 || (tensor.is_new && !takes_spans)) return;
  Ref versioned = versioned_behind(tensor);
  const auto* argument = tensor.is_new ? nullptr : static_cast<const Reading*>(&tensor);
  if (versioned && tensor.rule->written) versions_.add_written(versioned);
  // A view is as if detached, and the call has seen to a history that an argument came with.
  if (argument != nullptr && versioned && argument->object == versioned &&
      !argument->framework()->has_history(versioned)) {
    versions_.watch(versioned);
  }
  if (tensor.device != cpu) return;
  Held& held = tensors_.emplace_back(Held{
      std::make_shared<DetachedRef>(hold_memory(tensor)), byte_range_of(tensor), tensor.readonly,
      argument != nullptr ? argument->framework() : nullptr, std::move(versioned)});
  if (tensor.is_new && !held.versioned && framework_.has_versions() && !has_objects_)
    held.in_kernel = outputs_in_kernel_.emplace_back(std::make_shared<char>());
}

void LentArrays::add_kept(const ObjectLocks& locks, bool takes_spans) {
  for (const ObjectLocks::Held& held : locks) {
    const ObjectUse use = held.use(caller_.current_call().kernel);
    if (may_show_writes(held)) versions_.add_family(held.instance->family, use);
    for (const auto& each : held.instance->kept.live()) {
      const auto& kept = static_cast<const KeptArgument&>(*each);
      Ref owner = kept.hold();
      if (!owner) continue;
      Ref versioned = if_versioned(kept.tracking().tensor);
      if (versioned && kept.is_written_by(use)) versions_.add_written(versioned);
      if (Ref watched = kept.watched()) versions_.watch(std::move(watched));
      if (!takes_spans || kept.tensor.device != cpu) continue;
      tensors_.push_back({.owner = std::make_shared<DetachedRef>(std::move(owner)),
                          .bytes = kept.byte_range,
                          .readonly = kept.tensor.readonly,
                          .versioned = std::move(versioned),
                          .is_kept = true});
    }
  }
}

Owned LentArrays::share(Owned tensor) {
  const TensorRef described = dlspan::describe(*tensor);
  const ByteRange bytes = byte_range_of(described);
  if (described.device != cpu || bytes.empty()) return tensor;
  const auto in_kernel = std::make_shared<const LentVersions::Owner>(std::move(tensor));
  Owned shared = manage(described, in_kernel);
  const std::scoped_lock lock(mutex_);
  // Whatever started in these bytes has been freed.
  allocations_.erase(allocations_.lower_bound(bytes.begin), allocations_.lower_bound(bytes.end));
  allocations_.emplace(bytes.begin, Allocation{in_kernel, bytes.end});
  has_allocations_.store(true, std::memory_order_relaxed);
  return shared;
}

LentArrays::Held LentArrays::find(const ByteRange& bytes) const {
  const Held* tensor = find_tensor(bytes);
  return tensor != nullptr ? *tensor : find_allocation(bytes);
}

LentArrays::Held LentArrays::find_allocation(const ByteRange& bytes) const {
  const std::scoped_lock lock(mutex_);
  const auto after = allocations_.upper_bound(bytes.begin);
  if (after == allocations_.begin()) return {};
  const auto& [begin, allocation] = *std::prev(after);
  const ByteRange whole{begin, allocation.end, true};
  const auto in_kernel = lies_in(bytes, whole) ? allocation.in_kernel.lock() : nullptr;
  if (!in_kernel) return {};
  return {.owner = *in_kernel, .bytes = whole, .in_kernel = has_objects_ ? nullptr : in_kernel};
}

bool LentArrays::may_share(const Loan& loan) const {
  const Held& memory = loan.memory;
  if (!memory.owner || shares_nothing_ || !loan.framework->takes(loan.shown)) return false;
  if (framework_.writes() == Framework::Writes::never)
    return loan.span.readonly && memory.framework == &framework_;
  if (framework_.has_versions() && !memory.versioned && memory.in_kernel.expired()) return false;
  return loan.shown.readonly || !memory.readonly;
}

void LentArrays::lend_anew(const TensorRef& span, Loan& loan) {
  using Writes = Framework::Writes;
  validate(span);
  const ByteRange bytes = byte_range_of(span);
  loan.array = {};
  loan.memory = find(bytes);
  loan.axes.resize(3 * std::size_t(span.rank));
  loan.span = span;
  loan.span.shape = loan.axes.data();
  loan.span.strides = std::ranges::copy(span.extents(), loan.span.shape).out;
  std::int64_t* const copys_strides = std::ranges::copy(span.steps(), loan.span.strides).out;
  loan.span_bytes = {bytes.begin - span.address(), bytes.end - span.address(), true};
  loan.is_row_major = !bytes.empty() && is_row_major(span);

  const bool is_immutable = framework_.writes() == Writes::never;
  const Framework& framework =
      is_immutable && !span.readonly ? PythonCaller::find_numpy() : framework_;
  loan.framework = &framework;
  TensorRef& shown = loan.shown = loan.span;
  shown.readonly = span.readonly && framework.writes() != Writes::always;
  loan.is_copy = !may_share(loan);
  if (loan.is_copy) {
    shown.strides = copys_strides;
    const AllocationSize needed = lay_out(shown);
    const std::shared_ptr<DlsManagedTensor> made = allocate_host(shown, needed);
    shown.data = made->tensor.data;
    framework.check(shown);
    loan.memory = {made, {shown.address(), shown.address() + needed.bytes, true}};
    copy_in(span, loan);
  }
  if (framework.has_versions() && !loan.is_copy) return lend_versioned(loan);
  Owned owned = manage(shown, loan.memory.owner);
  // A view passes the version on to its `to("torch")`.
  PyObject* source = loan.memory.versioned;
  const Tracking tracking =
      source != nullptr ? Tracking(source, reader_for(Py_TYPE(source)), Pin()) : Tracking();
  loan.array = caller_.wrap(owned, framework, &tracking);
}

void LentArrays::lend_versioned(Loan& loan) {
  const Held& memory = loan.memory;
  const Ref source = memory.versioned
                         ? memory.versioned
                         : versions_.version_for(memory.owner, memory.in_kernel, framework_);
  const auto in_tensors = std::make_shared<const LentVersions::Owner>(memory.owner);
  loan.in_tensors = in_tensors;
  Owned owned = manage(loan.shown, in_tensors);
  loan.array = framework_.share_version(caller_.wrap(owned, framework_), source);
  // A later call could not tell that one which is stored has a history.
  if (memory.is_kept) loan.array = framework_.without_recorded_writes(std::move(loan.array));
  if (std::cmp_not_equal(size_in_bytes(loan.shown), memory.bytes.end - memory.bytes.begin)) return;
  versions_.lend_whole(source);
  loan.whole_of = source;
}

void LentArrays::leave_callable(std::span<Loan> loans) {
  bool has_stored = false;
  for (Loan& loan : loans) {
    if (!loan.array) continue;
    if (!framework_.has_versions()) {
      has_stored = true;  // Nothing tells whether a torch tensor was made from such an array.
      continue;
    }
    Ref array = std::move(loan.array);
    if (loan.is_copy) continue;
    loan.memory = {};
    if (const Ref version = std::move(loan.whole_of)) versions_.take_whole_back(version);
    if (!loan.span.readonly && framework_.is_held_elsewhere(array)) versions_.watch(array);
    array = {};
    has_stored |= !loan.in_tensors.expired();
  }
  versions_.leave_callable(has_stored);
}

Ref LentArrays::wrap_result(Owned& tensor, const Framework& framework, const Tracking* tracking) {
  const TensorRef described = dlspan::describe(*tensor);
  const bool is_shared = framework.has_versions() && described.device == cpu && !described.readonly;
  const Ref source =
      is_shared ? versions_.hand_over(find(byte_range_of(described)).in_kernel) : Ref();
  Ref array = caller_.wrap(tensor, framework, tracking);
  return source ? framework.share_version(std::move(array), source) : array;
}

void LentArrays::finish() try {
  if (versions_.has_recorded_write())
    fail_recorded_write("a tensor that a callback stored or closed over");
  outputs_in_kernel_.clear();
  if (!versions_.has_memory_left_behind()) return;
  fail(DLS_VALUE_ERROR, "a callback has stored a torch tensor over memory that the kernel keeps ",
       "past the call, where autograd would not see its writes; store x.clone()");
} catch (const std::exception&) {
  rethrow_at(caller_.current_call().kernel.name + "()");
}

void LentArrays::copy_back(const TensorRef& span, const Loan& loan) {
  const auto* written = static_cast<const std::byte*>(loan.shown.data);
  const std::size_t size = loan.as_lent.size();
  if (size == 0) return;
  if (loan.is_row_major && std::memcmp(span.data, loan.as_lent.data(), size) == 0) {
    std::memcpy(span.data, written, size);
    return;
  }
  std::vector<std::byte> now(size);
  TensorRef merged = loan.shown;
  merged.data = now.data();
  copy_into_new(merged, span);
  if (now == loan.as_lent) return copy(span, loan.shown);
  // The callable has also written through another span or a closure, which must not be undone.
  const auto item = static_cast<std::size_t>(itemsize(span.dtype));
  for (std::size_t at = 0; at < size; at += item) {
    if (std::memcmp(written + at, &loan.as_lent[at], item) == 0) continue;
    if (std::memcmp(&now[at], &loan.as_lent[at], item) != 0) {
      fail(DLS_VALUE_ERROR, "it is a copy, and an element was written both there and through ",
           "another array over the same memory; write through one of them");
    }
    std::memcpy(&now[at], written + at, item);
  }
  copy(span, merged);
}

void LentArrays::take_back(const TensorRef& span, const Loan& loan) {
  if (loan.framework->has_history(loan.array)) fail_recorded_write("it");
  if (loan.framework->has_moved(loan.array, loan.shown)) {
    fail(DLS_VALUE_ERROR, "it was given other memory, as by `x.data = y`, which the kernel cannot ",
         "see; write to it in place, as by `x.copy_(y)`");
  }
  if (loan.is_copy) copy_back(span, loan);
  // An array may store any byte in a bool.
  if (holds_bools(span.dtype) && !has_only_zeros_and_ones(span)) {
    normalise_bools(span, span.data);
  }
}

}  // namespace dlspan::python
