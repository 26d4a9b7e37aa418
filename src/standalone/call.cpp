#include <algorithm>
#include <dlspan/call.hpp>

#include "core/signature/library.hpp"
#include "standalone/arguments.hpp"
#include "standalone/callbacks.hpp"
#include "standalone/placement.hpp"
#include "standalone/results.hpp"

namespace dlspan {
namespace {

/// For a function that takes only host tensors and scalars, and no context.
class PlainCaller final : public Invocation {
 public:
  explicit PlainCaller(const Checker& call) : Invocation(&call) {}

 private:
  Owned allocate(const TensorRef& tensor, AllocationSize needed, bool /*may_return*/) override {
    return allocate_host(tensor, needed);
  }

  void issue_warning(const std::string& /*message*/) override {}  // Only a context can warn.
};

/// A caller whose tensors may have owners.
class KeepingCaller final : public PlacedCaller {
 public:
  KeepingCaller(const Checker& call, const Placement& placement, const ObjectLocks& locks,
                std::vector<std::string>& warnings)
      : PlacedCaller(call, placement), locks_(locks), issued_(warnings) {}

  std::vector<std::shared_ptr<Instance>> take_objects(DlsValue* results,
                                                      std::span<const Argument> arguments) const {
    const DlsFunction& function = *call_->plan.function;
    std::vector<std::shared_ptr<Instance>> objects(function.result_count);
    for (int i = 0; i < function.result_count; ++i) {
      if (function.results[i].kind != DLS_KIND_OBJECT || results[i].size == DLS_ABSENT) continue;
      const DlsClass* type = class_of_result(function, i);
      if (type == nullptr) {
        objects[i] = owner_of(results[i].integer, arguments);
        continue;
      }
      objects[i] = std::make_shared<Instance>(*type, results[i]);
      inherit_kept(*objects[i], locks_, kept_);
    }
    return objects;
  }

 private:
  void issue_warning(const std::string& message) override { issued_.push_back(message); }

  /// That of a parameter's object.
  [[nodiscard]] std::shared_ptr<Instance> owner_of(std::int64_t parameter,
                                                   std::span<const Argument> arguments) const {
    const auto* held = std::ranges::find(locks_, parameter, &ObjectLocks::Held::parameter);
    for (const Argument& argument : arguments) {
      const auto* owner = std::get_if<std::shared_ptr<Instance>>(&argument.value);
      if (owner != nullptr && owner->get() == held->instance) return *owner;
    }
    return nullptr;
  }

  Owned hold(const Operand& argument, const TensorRef& part) override {
    const std::shared_ptr<const void> owner =
        argument.is_new ? dlspan::owner_of(argument)
                        : *static_cast<const GivenTensor&>(argument).owner;
    const std::string& name = call_->kernel.parameters[argument.rule->parameter].name;
    if (owner.use_count() == 0) {
      fail(DLS_TYPE_ERROR, name, " has no owner to keep; pass it through dlspan::with_owner");
    }
    const auto kept = kept_.emplace_back(std::make_shared<Kept>(part, name));
    Owned held =
        manage(part, std::shared_ptr<void>(nullptr, [kept, owner](void*) { kept->end(); }));
    add_kept(*call_, locks_, kept);
    return held;
  }

  const ObjectLocks& locks_;
  std::vector<std::string>& issued_;
  KeptList kept_;
};

/// Their owners live in the arena.
void allocate_outputs(const Checker& call, PlacedCaller& caller) try {
  for (NewOutput* output = call.new_outputs(); output != nullptr; output = output->next) {
    output->device = output->rule->on_device ? caller.device : cpu;
    auto& owner = call.arena.make<SharedTensor>(caller.allocate(*output, output->needed, true));
    output->data = owner->tensor.data;
    output->device = owner->tensor.device;
    output->owner = &owner;
  }
} catch (const std::exception&) {
  const Failure failure = current_failure();
  fail(failure.status, call.kernel.name, "(): the result: ", failure.message);
}

DlsValue* run_with_callbacks(Invocation& caller) {
  LentCallbacks callbacks(caller);
  lend_callbacks(caller, callbacks);
  return caller.run([&] { callbacks.close(); });
}

}  // namespace

Argument::Argument(const LoadedKernel& kernel) : value(kernel.kernel_) {}

const std::string& LoadedKernel::name() const { return kernel_->name; }
const std::string& LoadedKernel::signature() const { return kernel_->signature; }

void Results::State::run(const Checker& checked, std::span<const Argument> arguments,
                         const Placement& placement) {
  const Kernel& kernel = checked.kernel;
  plan = &checked.plan;
  const ObjectLocks locks(checked, std::in_place_type<Waiting>);
  KeepingCaller caller(checked, placement, locks, warnings);
  allocate_outputs(checked, caller);
  DlsValue* returned = plan->has_callbacks ? run_with_callbacks(caller) : caller.run();
  // The results may last, and scratch must not.
  for (NewOutput* output = checked.new_outputs(); output != nullptr; output = output->next) {
    if (output->rule->parameter >= kernel.first_scratch) owner_of(*output).reset();
  }
  if (returned != nullptr) tensors = arena.take<const SharedTensor*>(plan->results.size());
  for (std::size_t i = 0; i < plan->results.size(); ++i) {
    if (plan->results[i].kind != DLS_KIND_TENSOR || returned[i].size == DLS_ABSENT) continue;
    tensors[i] = &arena.make<SharedTensor>(std::move(returned_tensor(returned[i]).owner));
  }
  if (plan->has_objects && returned != nullptr) objects = caller.take_objects(returned, arguments);
  outputs = checked.values + kernel.input_count;
  values = returned;
}

Results LoadedKernel::call(std::span<const Argument> arguments) const {
  const int device = placement_.device.value_or(0);
  // The overloads agree on this. Without results, a call needs nothing from the heap.
  if (kernel_->plans.front().has_results) {
    auto state = std::make_shared<Results::State>();
    state->run(check_arguments(*kernel_, arguments, device, state->arena), arguments, placement_);
    return {kernel_, std::move(state)};
  }
  Arena arena;
  const Checker& checked = check_arguments(*kernel_, arguments, device, arena);
  if (checked.plan.is_plain && checked.plan.function->takes_context == 0) {
    PlainCaller(checked).run();
    return {kernel_, nullptr};
  }
  Results::State passing;
  passing.run(checked, arguments, placement_);
  if (passing.warnings.empty()) return {kernel_, nullptr};
  auto state = std::make_shared<Results::State>();
  state->warnings = std::move(passing.warnings);
  return {kernel_, std::move(state)};
}

// A library from a file is never unloaded, so it has no owner.
LoadedLibrary::LoadedLibrary(const std::filesystem::path& path)
    : library_(std::shared_ptr<void>(), &Library::load(path)) {}

LoadedLibrary::LoadedLibrary(const DlsLibrary& table)
    : library_(std::make_shared<Library>(table)) {}

std::vector<std::string> LoadedLibrary::names() const {
  std::vector<std::string> names;
  for (const Kernel& kernel : library_->kernels()) names.push_back(kernel.name);
  return names;
}

LoadedKernel LoadedLibrary::operator[](std::string_view name) const {
  if (const Kernel* kernel = library_->find(name)) return {{library_, kernel}, {}};
  std::string offered;
  for (const std::string& each : names()) offered += concat(offered.empty() ? "" : ", ", each);
  fail(DLS_INDEX_ERROR, "the library has no kernel named '", name, "'; it has ",
       offered.empty() ? "none" : offered);
}

}  // namespace dlspan
