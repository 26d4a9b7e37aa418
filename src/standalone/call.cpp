#include <dlspan/call.hpp>

#include "core/call/invocation.hpp"
#include "core/signature/library.hpp"
#include "standalone/arguments.hpp"
#include "standalone/results.hpp"

namespace dlspan {

const std::string& LoadedKernel::name() const { return kernel_->name; }
const std::string& LoadedKernel::signature() const { return kernel_->signature; }

Results LoadedKernel::call(std::span<const Argument> arguments) const {
  const Kernel& kernel = *kernel_;
  auto state = std::make_shared<Results::State>(kernel_);
  Arena& arena = state->arena;
  const auto [overload, values] =
      read_arguments(kernel, arguments, placement_.device.value_or(0), arena);
  const Binding binding(kernel, overload, values, arena);
  Invocation invocation(kernel, overload, binding, placement_, arena);
  try {
    for (NewOutput* output = binding.new_outputs(); output != nullptr; output = output->next) {
      state->owners.emplace_back(output,
                                 invocation.allocate_for(*output, *output->type, output->needed));
    }
  } catch (const std::exception&) {
    const Failure failure = current_failure();
    fail(failure.status, kernel.name, "(): the result: ", failure.message);
  }
  state->function = overload.function;
  state->outputs = values + kernel.input_count;
  state->adopt(invocation(values));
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
