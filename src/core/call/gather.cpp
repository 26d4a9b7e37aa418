#include "core/call/gather.hpp"

namespace dlspan {

std::string place_of(const Kernel& kernel, int parameter, std::int64_t index) {
  return concat(kernel.name, "(): ", kernel.parameters[parameter].label(index));
}

void rethrow_error_at(const std::string& place) {
  try {
    throw;
  } catch (const Error& error) {
    fail(error.status(), place, ": ", error.what());
  }
}

}  // namespace dlspan
