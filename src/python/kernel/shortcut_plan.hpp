// What the shortcut of shortcut.hpp decides once, at load.
#pragma once

#include <dlspan/abi.h>

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "core/signature/kernel.hpp"

namespace dlspan::python {

/// For one overload. It takes host tensors, numbers and bools, and gives at most one result.
struct Shortcut {
  static constexpr int max_parameters = 24;
  static constexpr int max_rank = 5;
  static constexpr int max_slots = 128;

  /// A number goes into slot `store`, and must then equal slot `compare`. Its first mention has
  /// the two the same; later ones store to a slot that nothing reads. So binding needs no branch.
  struct Match {
    std::uint8_t store;
    std::uint8_t compare;
  };

  struct Step {
    std::uint64_t kind;  ///< The `kind_of` the tensor that it takes.
    std::uint32_t misalignment;
    std::uint32_t item_bytes;
    std::int64_t fixed_rank;  ///< -1 with `...`, where the next four apply instead.
    std::uint8_t low_rank;
    std::uint8_t top_rank;
    std::uint8_t named;  ///< How many axes follow `...`.
    Match grouped;       ///< Of the number of axes in `...`.
    std::uint8_t parameter;
    bool written;
    /// From the last axis backwards, which gives `...` fixed places too.
    std::array<Match, max_rank> axes;
  };

  /// Two steps, counting the required ones first, that may not overlap.
  struct Pair {
    std::size_t a;
    std::size_t b;
  };

  /// It has no state, so all calls share it. It turns a kernel's failure into a Python exception.
  struct Context : DlsContext {
    const Kernel* kernel;
  };

  /// Nothing if the overload needs more than the shortcut does.
  static std::optional<Shortcut> plan(const Kernel& kernel, const Overload& overload);

  const Overload* overload;
  const DlsFunction* function;
  std::vector<Step> required;
  std::vector<Step> optional;  ///< The optional inputs, then the output.
  std::vector<Pair> pairs;
  std::vector<std::uint8_t> written;
  /// Whether there is more to do than match the required tensors' extents.
  bool has_scalars = false;
  bool has_relations = false;
  bool has_result = false;
  mutable Context context;
};

struct Shortcuts {
  explicit Shortcuts(const Kernel& kernel);

  /// The parameter whose reader makes the call. Past any parameter if no overload has a shortcut.
  int first_tensor = std::numeric_limits<int>::max();
  std::vector<std::optional<Shortcut>> by_overload;
};

}  // namespace dlspan::python
