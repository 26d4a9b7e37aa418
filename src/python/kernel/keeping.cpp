#include "python/kernel/keeping.hpp"

#include <algorithm>

#include "core/copy/bools.hpp"
#include "core/platform/fork_safe_mutex.hpp"
#include "python/cpython/gil.hpp"
#include "python/interop/capsule.hpp"
#include "python/interop/registry.hpp"
#include "python/kernel/caller.hpp"
#include "python/kernel/intercepted.hpp"
#include "python/kernel/object.hpp"
#include "python/kernel/results.hpp"
#include "python/view/view.hpp"

namespace dlspan::python {
namespace {

using Holding = KeptArgument::Holding;

/// For the references to an owner. None that is dropped under it is the last.
constinit ForkSafeMutex<KeptArgument> mutex;

/// That of the kernel's tensor, which may go on any thread. `releaser` then goes with the GIL.
struct Keeper {
  DetachedRef releaser;
  KeptArgument* kept;
};

const Framework* framework_of(PyObject* object) { return reader_for(Py_TYPE(object)).framework; }

/// `view` holds the memory, and `tracking` borrows from the call.
Holding holding_of(PyObject* view, Tracking tracking, bool writes, const Ref& guard = {}) {
  const Ref& exporter = view_of(view).exporter;
  const bool is_tracked = writes && tracking.tensor != nullptr;
  const Ref alias = is_tracked ? tracking.reader->framework->detach(tracking.tensor) : Ref();
  tracking.tensor = alias;
  return {make_tuple(view, alias ? alias : none(), guard ? guard : none()), tracking,
          exporter && PyObject_IS_GC(exporter) != 0};
}

/// Takes over what the call holds, since a producer that is asked again may give other memory.
Ref view_of_import(const Reading& reading, const StreamRef* stream) {
  Ref object = new_view(view_type);
  View& view = view_of(object);
  view.describe(reading);
  if (!reading.imported->owner.is_sufficient) view.exporter = Ref::borrow(reading.object);
  std::swap(view.owner, reading.imported->owner);
  reading.imported->owner.object = object;
  reading.imported->owner.is_sufficient = true;
  if (is_cuda_memory(reading.device))
    view.order(ProducerStream(reading.imported->producer), stream);
  return object;
}

/// A view pins memory that its owner could resize, and needs no autograd graph.
Holding hold_anew(PyObject* object, const Operand& seen, bool writes, const StreamRef* stream) {
  const Ref view = make_view(object, stream);
  if (view_of(view).tensor.address() != seen.address()) {
    fail(DLS_BUFFER_ERROR, "its memory moved as it was kept, as a lazy clone's does; pass a copy");
  }
  const Framework* framework = framework_of(object);
  return holding_of(without_exporter(view), view_of(view).tracking, writes,
                    framework != nullptr ? framework->forbid_resize(object) : Ref());
}

void check_keepable(const Reading& reading) {
  for (PyObject* each :
       {reading.origin(), reading.imported != nullptr ? reading.imported->tracked : nullptr}) {
    const Framework* framework = each != nullptr ? framework_of(each) : nullptr;
    if (framework == nullptr || !framework->is_recorded(each)) continue;
    fail(DLS_VALUE_ERROR, "autograd is recording the tensor, and would not see the later uses of ",
         "what the kernel keeps; pass x.detach() if it needs no gradient through them");
  }
}

/// The record of the call that kept this argument and returned it, or null.
const KeptArgument* earlier_keep(const Reading& reading) {
  const Framework* framework = reading.device == cpu ? reading.reader->framework : nullptr;
  const auto* managed = framework != nullptr ? framework->managed_behind(reading.object) : nullptr;
  const KeptArgument* kept = managed != nullptr ? kept_behind(*managed) : nullptr;
  // A subclass may export other memory than its own.
  return kept != nullptr && kept->byte_range.meets(reading.byte_range) ? kept : nullptr;
}

Holding hold_given(const Reading& reading, bool writes, const StreamRef* stream) {
  // Holding the argument itself would make `x = k(x)` a chain of all the results so far.
  const KeptArgument* earlier = earlier_keep(reading);
  if (earlier != nullptr && !(writes && earlier->tensor.readonly)) return earlier->share(writes);
  const ImportState* imported = reading.imported;
  if (imported != nullptr && imported->borrower != nullptr && !imported->owner.is_sufficient) {
    Holding holding = hold_anew(imported->borrower, reading, writes, stream);
    holding.owner = make_tuple(holding.owner, reading.object);
    holding.may_cycle = true;
    return holding;
  }
  const bool holds = imported != nullptr && (imported->owner.object || imported->owner.managed) &&
                     imported->tracked == nullptr && !reading.reader->tracks_writes;
  return holds ? holding_of(view_of_import(reading, stream), {}, writes)
               : hold_anew(reading.object, reading, writes, stream);
}

Holding hold_output(const NewOutput& output, bool writes, const StreamRef* stream) {
  NewArray& made = array_of(output);
  if (made.array) return hold_anew(made.array, output, writes, stream);
  Ref owner = share(made.memory);
  // The kernel has it too now, as if it had returned it.
  if (writes) made.framework->receive(made.memory);
  return {std::move(owner)};
}

}  // namespace

Owned tensor_of(const std::shared_ptr<KeptArgument>& kept) {
  std::shared_ptr<void> ending(nullptr, [kept](void*) { kept->release(); });
  Ref releaser = owner_object(manage(kept->tensor, std::move(ending)));
  return manage(kept->tensor, Keeper{DetachedRef(std::move(releaser)), kept.get()});
}

Holding KeptArgument::share(bool writes) const {
  Holding shared = holding_;
  if (!writes) shared.tracking.tensor = nullptr;
  return shared;
}

Ref KeptArgument::hold() const {
  const std::scoped_lock lock(mutex);
  return is_live() ? holding_.owner : Ref();
}

void KeptArgument::watch(PyObject* argument) {
  const Framework* framework = framework_of(argument);
  if (const Ref whole = framework != nullptr ? framework->gets_history_with(argument) : Ref())
    watched_ = Ref::own(PyWeakref_NewRef(whole, nullptr));
}

Ref KeptArgument::watched() const {
  Ref found = watched_ ? call(watched_) : Ref();
  return is_given(found) ? std::move(found) : Ref();
}

const Tracking& KeptArgument::hand_over() noexcept {
  const std::scoped_lock lock(mutex);
  for (end(); holders_ > 1; --holders_) Py_DECREF(owner());
  return holding_.tracking;
}

void KeptArgument::release() noexcept {
  hand_over();
  holding_.owner = {};
}

bool KeptArgument::needs_care() const {
  return has_strict_bools_ || holding_.tracking.address_field != nullptr || watched_;
}

void KeptArgument::prepare(ObjectUse use) const {
  if (holding_.tracking.reader == nullptr && !has_strict_bools_ && !watched_) return;
  const Ref held = hold();  // Another holder may drop the tensor meanwhile.
  if (!held) return;
  holding_.tracking.check_not_freed();
  if (const Ref seen = watched(); seen && framework_of(seen)->has_history(seen)) {
    fail(DLS_VALUE_ERROR, "autograd has recorded a write to the ", name, " that it keeps, and ",
         "would not see the kernel use the values; call x.detach_(), and write under ",
         "torch.no_grad()");
  }
  if (is_written_by(use)) holding_.tracking.mark_written();
  if (!has_strict_bools_ || has_only_zeros_and_ones(tensor)) return;
  if (!tensor.readonly) return normalise_bools(tensor, tensor.data);
  // The kernel has the address, so no copy can take its place.
  fail(DLS_VALUE_ERROR, "the ", name, " that it keeps has been given bytes other than 0 and 1, ",
       "which a C++ bool cannot hold; store `x.view('uint8') != 0`, or keep a span of "
       "dlspan::bool8");
}

void KeptArgument::add_holder(Instance& holder) {
  if (holding_.may_cycle) attach_gc_proxy(static_cast<ObjectState&>(holder));
  const std::scoped_lock lock(mutex);
  if (is_live() && holders_++ > 0) Py_INCREF(owner());
}

void KeptArgument::remove_holder() noexcept {
  const std::scoped_lock lock(mutex);
  if (is_live() && --holders_ > 0) Py_DECREF(owner());
}

void check_nothing_recorded(const ObjectLocks& locks, const Kernel& kernel, Objects objects) {
  for (const ObjectLocks::Held& held : locks) {
    if (!held.instance->kept.has_writable()) continue;
    for (const auto& kept : held.instance->kept.live()) {
      if (!static_cast<const KeptArgument&>(*kept).is_tracked_output()) continue;
      if (find_active_modes(kernel, objects, dispatch_mode::gradient).active_modes == 0) return;
      fail(DLS_VALUE_ERROR, kernel.name, "(): an argument requires grad, and autograd would not ",
           "see a write to the ", kept->name, " that the object keeps; pass x.detach(), or keep a ",
           "Span<const T> if it is only read");
    }
  }
}

std::shared_ptr<const KeptArgument> writable_around(const ObjectLocks& locks,
                                                    const DlsManagedTensor& tensor) {
  std::shared_ptr<const KeptArgument> found;
  for (const ObjectLocks::Held& held : locks) {
    if (!held.instance->kept.has_writable()) continue;
    const ByteRange bytes = byte_range_of(dlspan::describe(tensor));
    for (const auto& each : held.instance->kept.live()) {
      if (each->tensor.readonly || !bytes.lies_in(each->byte_range)) continue;
      found = std::static_pointer_cast<const KeptArgument>(each);
      if (found->is_tracked_output()) return found;
    }
  }
  return found;
}

Ref hold_memory(const Operand& tensor) {
  return tensor.is_new ? hold_output(static_cast<const NewOutput&>(tensor), false, nullptr).owner
                       : hold_given(static_cast<const Reading&>(tensor), false, nullptr).owner;
}

KeptArgument* kept_behind(const DlsManagedTensor& tensor) {
  const auto* keeper = keeper_of<Keeper>(tensor);
  return keeper != nullptr ? keeper->kept : nullptr;
}

Owned PythonCaller::hold(const Operand& argument, const TensorRef& part) {
  const DeviceWork* queued = argument.rule->on_device && work ? &*work : nullptr;
  const StreamRef* stream = queued != nullptr ? &queued->work() : nullptr;
  const auto* made = argument.is_new ? static_cast<const NewOutput*>(&argument) : nullptr;
  const std::string& name = call_->kernel.parameters[argument.rule->parameter].name;
  return with_gil([&] {
    try {
      if (made == nullptr && !may_keep_recorded)
        check_keepable(static_cast<const Reading&>(argument));
      const bool writes = !part.readonly;
      const bool has_strict_bools =
          part.dtype == dtype_of<bool> && part.size() != 0 &&
          std::ranges::count(call_->plan.strict_bools, argument.rule->parameter) != 0;
      const auto kept = std::make_shared<KeptArgument>(
          part, name, has_strict_bools,
          made != nullptr ? hold_output(*made, writes, stream)
                          : hold_given(static_cast<const Reading&>(argument), writes, stream));
      Owned tensor = tensor_of(kept);
      if (work) work->reenter();
      if (!has_objects() || environment == nullptr) return tensor;
      PyObject* given = made != nullptr ? array_of(*made).array.get()
                                        : static_cast<const Reading&>(argument).object;
      if (given != nullptr) kept->watch(given);
      add_kept(*call_, *environment->locks, kept);
      if (call_->plan.returns_objects) {
        if (environment->kept == nullptr) environment->kept = &call_->arena.make<KeptList>();
        environment->kept->push_back(kept);
      }
      if (queued == nullptr) return tensor;
      return reside_on(made != nullptr ? queued->ready_for(*array_of(*made).framework) : *stream,
                       std::move(tensor));
    } catch (const std::exception&) {
      rethrow_at(name);
    }
  });
}

}  // namespace dlspan::python
