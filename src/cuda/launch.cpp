#include "cuda/launch.hpp"

#include <dlspan/error.hpp>

namespace dlspan::cuda {
namespace {

std::string to_string(const Dim3& dim) {
  return concat("(", dim[0], ", ", dim[1], ", ", dim[2], ")");
}

[[noreturn]] void fail_config(const std::string& kernel, const LaunchConfig& config) {
  fail(DLS_VALUE_ERROR, "cannot launch ", kernel, " with grid ", to_string(config.grid),
       config.cluster ? ", cluster " + to_string(*config.cluster) : "", ", block ",
       to_string(config.block), " and ", config.shmem_size,
       " bytes of shared memory: each extent must be positive, and everything within the limits of "
       "the device and the kernel");
}

}  // namespace

Kernel::Kernel(void* handle, HandleKind kind, int device) : handle_(handle) {
  if (handle == nullptr) fail(DLS_VALUE_ERROR, "the kernel's handle is null");
  const Driver& calls = driver();
  const ContextScope scope(device);
  // The queries may load the kernel's code.
  const OutsideCapture outside;
  void* function = nullptr;
  const bool is_kernel = kind == HandleKind::unknown
                             ? calls.kernel_function.attempt(&function, handle) == cu::success
                             : kind == HandleKind::kernel;

  // The parameter past the last is an invalid value. So is a bad handle, but it has no name.
  const auto& parameter = is_kernel ? calls.kernel_parameter : calls.function_parameter;
  for (std::size_t offset = 0, size = 0;; sizes_.push_back(size)) {
    const cu::Result result = parameter.attempt(handle, sizes_.size(), &offset, &size);
    if (result == cu::invalid_value) break;
    parameter.check(result);
  }
  const char* name = nullptr;
  (is_kernel ? calls.kernel_name : calls.function_name)(&name, handle);
  name_ = name;
}

void Kernel::check(std::span<const Argument> arguments) const {
  if (arguments.size() != sizes_.size()) [[unlikely]] {
    fail(DLS_TYPE_ERROR, name_, " takes ", sizes_.size(),
         sizes_.size() == 1 ? " argument" : " arguments", ", but got ", arguments.size());
  }
  for (std::size_t i = 0; i < sizes_.size(); ++i) {
    if (arguments[i].size != sizes_[i]) [[unlikely]] {
      fail(DLS_TYPE_ERROR, name_, " takes ", sizes_[i], " bytes as argument ", i + 1, ", but got ",
           arguments[i].size);
    }
  }
}

void Kernel::launch(Stream stream, const LaunchConfig& config,
                    std::span<const Argument> arguments) const {
  check(arguments);
  std::array<void*, 32> few;
  std::vector<void*> many(arguments.size() > few.size() ? arguments.size() : 0);
  void** const pointers = many.empty() ? few.data() : many.data();
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    pointers[i] = const_cast<void*>(arguments[i].data);
  }

  std::array<cu::LaunchAttribute, 5> attributes;
  cu::Launch native{config.grid, config.block, config.shmem_size, stream.handle, nullptr, 0};
  const auto add = [&](int id, auto... values) {
    attributes[native.attribute_count++] = {id, {static_cast<std::uint32_t>(values)...}};
    native.attributes = attributes.data();
  };
  if (config.cluster) {
    const Dim3& cluster = *config.cluster;
    add(cu::launch_cluster, cluster[0], cluster[1], cluster[2]);
    for (std::size_t axis = 0; axis < cluster.size(); ++axis) {
      if (__builtin_mul_overflow(config.grid[axis], cluster[axis], &native.grid[axis])) {
        fail_config(name_, config);
      }
    }
  }
  if (config.is_cooperative) add(cu::launch_cooperative, 1);
  if (config.programmatic_stream_serialization) add(cu::launch_programmatic_serialization, 1);
  if (config.cluster_scheduling_policy_preference) {
    add(cu::launch_cluster_scheduling, *config.cluster_scheduling_policy_preference);
  }
  if (config.priority != 0) add(cu::launch_priority, config.priority);

  const ContextScope scope(stream);
  const auto& call = driver().launch;
  const cu::Result result = call.attempt(&native, handle_, pointers, nullptr);
  if (result == cu::invalid_value) [[unlikely]] {
    fail_config(name_, config);
  }
  call.check(result);
}

}  // namespace dlspan::cuda
