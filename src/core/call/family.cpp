#include "core/call/family.hpp"

#include <utility>

#include "core/platform/fork_safe_mutex.hpp"

namespace dlspan {
namespace {

constinit ForkSafeMutex<Family> family_mutex;

}  // namespace

/// Of a union-find forest. Joining by rank keeps the way to a root short.
struct Family::Node {
  Family parent;
  int rank = 0;
  std::atomic<bool> has_records = false;
  KeptList records;
};

const Family& Family::root() const {
  const Family* found = this;
  while (!found->owner_->parent.is_unused()) found = &found->owner_->parent;
  return *found;
}

bool Family::root_has_records() const { return root().owner_->has_records; }

void Family::set(std::shared_ptr<Node> node) {
  owner_ = std::move(node);
  node_.store(owner_.get(), std::memory_order_release);
}

void Family::join(Family& other) {
  const std::scoped_lock lock(family_mutex);
  if (is_unused()) set(other.is_unused() ? std::make_shared<Node>() : other.root().owner_);
  if (other.is_unused()) return other.set(root().owner_);
  const Family* greater = &root();
  const Family* lesser = &other.root();
  if (greater->owner_ == lesser->owner_) return;
  if (greater->owner_->rank < lesser->owner_->rank) std::swap(greater, lesser);
  Node& to = *greater->owner_;
  Node& from = *lesser->owner_;
  to.records.insert(to.records.end(), from.records.begin(), from.records.end());
  to.has_records = !to.records.empty();
  if (to.rank == from.rank) ++to.rank;
  from.parent.set(greater->owner_);
  from.records.clear();
}

void Family::add(std::shared_ptr<Kept> record) {
  const std::scoped_lock lock(family_mutex);
  if (is_unused()) set(std::make_shared<Node>());
  Node& node = *root().owner_;
  node.records.push_back(std::move(record));
  node.has_records = true;
}

KeptList Family::live() const {
  if (!has_records()) return {};
  const std::scoped_lock lock(family_mutex);
  Node& node = *root().owner_;
  std::erase_if(node.records, [](const auto& each) { return !each->is_live(); });
  node.has_records = !node.records.empty();
  return node.records;
}

}  // namespace dlspan
