// Device memory that an object lets go of in the middle of a call.
#pragma once

#include <vector>

#include "core/tensor/managed.hpp"

namespace dlspan::python {

/// An object's memory is freed in the order of its own stream, which waits for a call on another
/// stream only once that call ends. So while one of these lives, it takes the postponable tensors
/// that its thread drops. It is made and destroyed with the GIL.
class Postponement {
 public:
  Postponement() noexcept;
  Postponement(const Postponement&) = delete;
  Postponement& operator=(const Postponement&) = delete;
  ~Postponement();

  /// An equal tensor whose release can be postponed.
  static Owned allow_for(Owned tensor);

  /// Undoes that for a tensor that leaves as a result, so that its framework knows it again.
  static void disallow_for(Owned& tensor);

 private:
  struct Keeper;

  Postponement* outer_;
  std::vector<Owned> dropped_;
};

}  // namespace dlspan::python
