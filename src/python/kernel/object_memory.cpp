#include "python/kernel/object_memory.hpp"

#include <algorithm>
#include <memory>

#include "core/call/results.hpp"
#include "python/interop/registry.hpp"
#include "python/kernel/keeping.hpp"

namespace dlspan::python {
namespace {

/// The objects keep an empty tensor, which overlaps nothing and is bumped as any other.
class ObjectMemory final : public KeptArgument {
 public:
  explicit ObjectMemory(const Ref& version)
      : KeptArgument(empty_tensor, "state", false,
                     {version, Tracking(version, reader_for(Py_TYPE(version.get())), Pin())},
                     ObjectUse::changes) {}

  std::weak_ptr<DlsManagedTensor> lifetime;  ///< From `tensor_of`, for the results to hold.
};

/// A record and what keeps it live.
struct Counter {
  std::shared_ptr<ObjectMemory> record;
  std::shared_ptr<DlsManagedTensor> lifetime;
};

/// That of a result.
struct CountedKeeper {
  Owned tensor;
  const ObjectMemory* record;
  std::shared_ptr<DlsManagedTensor> lifetime;
};

Counter find_counter(const ObjectLocks& locks) {
  for (const ObjectLocks::Held& held : locks) {
    for (const auto& each : held.instance->kept.live()) {
      const auto record = std::dynamic_pointer_cast<ObjectMemory>(each);
      if (auto lifetime = record ? record->lifetime.lock() : nullptr) return {record, lifetime};
    }
  }
  return {};
}

/// It has no record if the results would have no counter either.
Counter counter_for(const Call& call, const Framework& framework, CallEnvironment& environment) {
  Counter counter = find_counter(*environment.locks);
  if (!counter.record) {
    if (!framework.gives_versions_now()) return {};
    counter.record =
        std::make_shared<ObjectMemory>(framework.wrap(manage(empty_tensor, nullptr), {}));
    counter.record->lifetime = counter.lifetime = tensor_of(counter.record);
  }
  for (const ObjectLocks::Held& held : *environment.locks) {
    if (std::ranges::count(held.instance->kept.live(), counter.record.get(),
                           &std::shared_ptr<Kept>::get) == 0) {
      held.instance->kept.add(*held.instance, counter.record);
    }
  }
  environment.keep_for_results(call, counter.record);
  return counter;
}

}  // namespace

void count_object_memory(const Call& call, DlsValue* returned, const PythonCaller& caller) {
  CallEnvironment& environment = *caller.environment;
  Counter counter;
  for_each_tensor(call.plan.results, returned, [&](int index, const DlsValue& value) {
    ReturnedTensor& result = returned_tensor(value);
    if (!result.is_shared || result.readonly) return;
    const Framework& framework =
        caller.framework_for(has(call.plan.results[index], DLS_TYPE_ON_DEVICE));
    if (!framework.has_versions() || tracked_around(*environment.locks, *result.owner)) return;
    if (!counter.record) counter = counter_for(call, framework, environment);
    if (!counter.record) return;
    const TensorRef described = dlspan::describe(*result.owner);
    result.owner = manage(
        described, CountedKeeper{std::move(result.owner), counter.record.get(), counter.lifetime});
  });
}

Ref version_of_object_memory(const DlsManagedTensor& tensor) {
  const auto* keeper = keeper_of<CountedKeeper>(tensor);
  return keeper != nullptr ? keeper->record->hold() : Ref();
}

}  // namespace dlspan::python
