#include "core/tensor/managed.hpp"

namespace dlspan {
namespace {

template <class Outer, class Inner>
void delete_both(Outer* outer) {
  const std::unique_ptr<Outer> shell(outer);
  CallDeleter{}(static_cast<Inner*>(outer->manager));
}

}  // namespace

OwnedLegacy to_legacy(Owned owned) {
  OwnedLegacy legacy(
      new DlsLegacyTensor{owned->tensor, nullptr, delete_both<DlsLegacyTensor, DlsManagedTensor>});
  legacy->manager = owned.release();
  return legacy;
}

Owned from_legacy(OwnedLegacy legacy) {
  Owned owned(new DlsManagedTensor{
      dlpack_version, nullptr, delete_both<DlsManagedTensor, DlsLegacyTensor>, 0, legacy->tensor});
  owned->manager = legacy.release();
  return owned;
}

}  // namespace dlspan
