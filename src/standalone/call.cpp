#include <dlspan/call.hpp>

#include "core/signature/library.hpp"
#include "standalone/arguments.hpp"
#include "standalone/placement.hpp"
#include "standalone/results.hpp"

namespace dlspan {

const std::string& LoadedKernel::name() const { return kernel_->name; }
const std::string& LoadedKernel::signature() const { return kernel_->signature; }

Results LoadedKernel::call(std::span<const Argument> arguments) const {
  const Kernel& kernel = *kernel_;
  auto state = std::make_shared<Results::State>(kernel_);
  Checker checked(gather_arguments(kernel, arguments, placement_.device.value_or(0), state->arena));
  checked.check();
  const Plan& plan = checked.plan;
  PlacedCaller caller(checked, placement_);
  try {
    for (NewOutput* output = checked.new_outputs(); output != nullptr; output = output->next) {
      output->device = output->rule->on_device ? caller.device : cpu;
      Owned memory = caller.allocate(*output, output->needed, true);
      output->data = memory->tensor.data;
      output->device = memory->tensor.device;
      state->owners.emplace_back(output, std::move(memory));
    }
  } catch (const std::exception&) {
    const Failure failure = current_failure();
    fail(failure.status, kernel.name, "(): the result: ", failure.message);
  }
  DlsValue* returned = caller.run();
  for_each_tensor(plan.results, returned, [&](int, const DlsValue& value) {
    state->owners.emplace_back(value.tensor, std::move(returned_tensor(value).owner));
  });
  state->plan = &plan;
  state->outputs = checked.values + kernel.input_count;
  state->values = returned;
  return Results(std::move(state));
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
