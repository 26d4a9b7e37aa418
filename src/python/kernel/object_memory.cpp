#include "python/kernel/object_memory.hpp"

#include <memory>
#include <optional>

#include "core/call/results.hpp"
#include "python/cpython/entered.hpp"
#include "python/interop/registry.hpp"
#include "python/kernel/keeping.hpp"

namespace dlspan::python {
namespace {

/// An empty tensor, which is bumped as a kept one is. A family has no other kind of record.
class Counter final : public KeptArgument {
 public:
  Counter(const Ref& version, ObjectUse written_by)
      : KeptArgument(empty_tensor, "state", false,
                     {version, Tracking(version, reader_for(Py_TYPE(version.get())), Pin())},
                     written_by),
        writes_from(written_by) {}

  const ObjectUse writes_from;
  std::weak_ptr<DlsManagedTensor> lifetime;  ///< From `tensor_of`, for the results to hold.
};

/// That of a result.
struct CountedKeeper {
  Owned tensor;
  const Counter* counter;
  std::shared_ptr<DlsManagedTensor> lifetime;
};

/// An inference tensor has no counter, so nobody would notice a write through it.
class WithVersions {
 public:
  explicit WithVersions(const Framework& framework) {
    if (Ref manager = framework.outside_inference()) entered_.emplace(std::move(manager));
  }

 private:
  std::optional<Entered> entered_;
};

CountedKeeper keeper_for(Owned tensor, Family& family, ObjectUse writes_from,
                         const Framework& framework) {
  for (const auto& each : family.live()) {
    const auto& counter = static_cast<const Counter&>(*each);
    if (counter.writes_from != writes_from) continue;
    if (auto lifetime = counter.lifetime.lock()) return {std::move(tensor), &counter, lifetime};
  }
  const WithVersions scope(framework);
  const auto counter =
      std::make_shared<Counter>(framework.wrap(manage(empty_tensor, nullptr), {}), writes_from);
  const std::shared_ptr<DlsManagedTensor> lifetime = tensor_of(counter);
  counter->lifetime = lifetime;
  family.add(counter);
  return {std::move(tensor), counter.get(), lifetime};
}

}  // namespace

void count_object_memory(const Call& call, DlsValue* returned, const PythonCaller& caller) {
  CallEnvironment& environment = *caller.environment;
  for_each_tensor(call.plan.results, returned, [&](int index, const DlsValue& value) {
    ReturnedTensor& result = returned_tensor(value);
    if (!result.is_shared || result.readonly) return;
    const Framework& framework =
        caller.framework_for(has(call.plan.results[index], DLS_TYPE_ON_DEVICE));
    if (!framework.has_versions()) return;
    const auto kept = writable_around(*environment.locks, *result.owner);
    if (kept && kept->is_tracked_output()) return;
    const TensorRef described = dlspan::describe(*result.owner);
    result.owner =
        manage(described, keeper_for(std::move(result.owner), environment.family_of(call),
                                     kept ? ObjectUse::reads : ObjectUse::changes, framework));
  });
}

Ref wrap_object_memory(Owned& tensor, const Framework& framework, const PythonCaller& caller) {
  const auto* keeper = keeper_of<CountedKeeper>(*tensor);
  if (keeper == nullptr) return {};
  const Ref version = keeper->counter->hold();
  const WithVersions scope(framework);
  return framework.without_recorded_writes(
      framework.share_version(caller.wrap(tensor, framework), version));
}

std::vector<Ref> versions_written(const Family& family, ObjectUse use) {
  std::vector<Ref> versions;
  for (const auto& each : family.live()) {
    const auto& counter = static_cast<const Counter&>(*each);
    if (Ref version = use >= counter.writes_from ? counter.hold() : Ref())
      versions.push_back(std::move(version));
  }
  return versions;
}

}  // namespace dlspan::python
