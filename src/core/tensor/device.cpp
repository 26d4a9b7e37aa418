#include "core/tensor/device.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <dlspan/error.hpp>
#include <iterator>

namespace dlspan {
namespace {

// Indexed by DLPack's device type, whose numbering has gaps.
constexpr std::array<std::string_view, 22> names{
    "",    "cpu",  "cuda",      "cuda_host", "opencl",       "",       "",       "vulkan",  "metal",
    "vpi", "rocm", "rocm_host", "ext_dev",   "cuda_managed", "oneapi", "webgpu", "hexagon", "maia",
    "trn", "tpu",  "tpu_host",  "ascend"};

}  // namespace

bool is_known(Device device) {
  return device.type > 0 && device.type < std::ssize(names) && !names[device.type].empty();
}

std::string to_string(Device device) {
  if (!is_known(device)) return concat("device(type=", device.type, ", id=", device.id, ")");
  return device == cpu ? "cpu" : concat(names[device.type], ":", device.id);
}

std::optional<Device> parse_device(std::string_view name) {
  const std::size_t colon = name.find(':');
  const auto* found = std::ranges::find(names, name.substr(0, colon));
  Device device{static_cast<std::int32_t>(found - names.begin()), 0};
  if (!is_known(device)) return {};
  if (colon != std::string_view::npos) {
    const auto [end, error] = std::from_chars(name.begin() + colon + 1, name.end(), device.id);
    if (error != std::errc{} || end != name.end() || device.id < 0) return {};
  }
  return device;
}

}  // namespace dlspan
