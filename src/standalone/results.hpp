// What a finished call leaves behind.
#pragma once

#include <dlspan/call.hpp>
#include <memory>
#include <span>
#include <vector>

#include "core/call/check.hpp"
#include "core/call/objects.hpp"
#include "core/signature/kernel.hpp"
#include "core/tensor/arena.hpp"

namespace dlspan {

using SharedTensor = std::shared_ptr<DlsManagedTensor>;

inline SharedTensor& owner_of(const Operand& new_output) {
  return *static_cast<SharedTensor*>(static_cast<const NewOutput&>(new_output).owner);
}

struct Results::State {
  // With the default one, the whole arena would be cleared.
  State() {}  // NOLINT(modernize-use-equals-default)

  /// Makes the call. If it has results, it must be in the arena.
  void run(const Checker& checked, std::span<const Argument> arguments, const Placement& placement);

  const Plan* plan = nullptr;
  const DlsValue* outputs = nullptr;
  const DlsValue* values = nullptr;  ///< That the function returned.
  /// By returned value. Only those of single tensors count.
  const SharedTensor** tensors = nullptr;
  std::vector<std::shared_ptr<Instance>> objects;  ///< By returned value, if any is an object.
  std::vector<std::string> warnings;
  Arena arena;
};

}  // namespace dlspan
