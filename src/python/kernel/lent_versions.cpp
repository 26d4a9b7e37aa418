#include "python/kernel/lent_versions.hpp"

#include <algorithm>

#include "python/interop/registry.hpp"
#include "python/kernel/object_memory.hpp"

namespace dlspan::python {
namespace {

const Reader& reader_of(PyObject* tensor) { return reader_for(Py_TYPE(tensor)); }

bool has_history(PyObject* tensor) { return reader_of(tensor).framework->has_history(tensor); }

}  // namespace

LentVersions::Allocated* LentVersions::find(const WeakOwner& in_kernel) {
  const auto found = std::find_if(allocated_.rbegin(), allocated_.rend(), [&](const auto& each) {
    return !each.in_kernel.owner_before(in_kernel) && !in_kernel.owner_before(each.in_kernel);
  });
  return found != allocated_.rend() ? &*found : nullptr;
}

Ref LentVersions::version_for(const Owner& owner, const WeakOwner& in_kernel,
                              const Framework& framework) {
  Ref made;
  std::unique_lock lock(mutex_);
  if (find(in_kernel) == nullptr) {
    lock.unlock();
    made = framework.wrap(manage(empty_tensor, nullptr), {});
    lock.lock();
  }
  Allocated* known = find(in_kernel);  // Another thread may have added it meanwhile.
  if (known == nullptr) known = &allocated_.emplace_back(Allocated{in_kernel, owner, made});
  known->is_just_lent = true;
  return known->version;
}

Ref LentVersions::hand_over(const WeakOwner& in_kernel) {
  const std::scoped_lock lock(mutex_);
  Allocated* known = find(in_kernel);
  if (known == nullptr) return {};
  known->is_result = true;
  return known->version;
}

void LentVersions::lend_whole(PyObject* version) {
  const std::scoped_lock lock(mutex_);
  lent_whole_.push_back(version);
}

void LentVersions::take_whole_back(PyObject* version) {
  const std::scoped_lock lock(mutex_);
  lent_whole_.erase(std::ranges::find(lent_whole_, version));
}

void LentVersions::leave_callable(bool has_stored) {
  if (has_stored) has_stored_ = true;
  // A callable on another thread may be between its forward and its backward pass. So the bump is
  // left to the last of them, unless a graph can reach a tensor of a callable that has ended.
  if (--running_ != 0 && !has_stored_) return;
  const std::vector<Ref> allocated = allocated_versions();
  std::unique_lock lock(mutex_);
  const std::vector<PyObject*> spared = lent_whole_;
  lock.unlock();
  const auto bump = [&](PyObject* tensor) {
    if (std::ranges::count(spared, tensor) == 0) reader_of(tensor).mark_written(tensor, nullptr);
  };
  std::ranges::for_each(written_, bump);
  std::ranges::for_each(allocated, bump);
  for (const auto& [family, use] : families_)
    std::ranges::for_each(versions_written(*family, use), bump);
}

std::vector<Ref> LentVersions::allocated_versions() {
  std::vector<Ref> live;
  std::vector<Ref> ended;
  const std::scoped_lock lock(mutex_);
  live.reserve(allocated_.size());
  for (Allocated& each : allocated_) {
    const bool is_in_use = std::exchange(each.is_just_lent, false) || each.is_stored();
    if (is_in_use && !each.in_kernel.expired()) {
      live.push_back(each.version);
    } else {
      ended.push_back(std::move(each.version));
    }
  }
  if (!ended.empty())
    std::erase_if(allocated_, [](const Allocated& each) { return !each.version; });
  return live;
}

void LentVersions::watch(Ref tensor) {
  std::vector<Ref> tensors;
  std::unique_lock lock(mutex_);
  watched_.push_back(std::move(tensor));
  if (watched_.size() <= watch_limit_) return;
  tensors.swap(watched_);
  lock.unlock();
  // Holding each until the kernel returns would hold its memory too.
  std::erase_if(tensors, [&](const Ref& each) {
    if (reader_of(each).framework->is_held_elsewhere(each)) return false;
    if (has_history(each)) has_dropped_history_ = true;
    return true;
  });
  lock.lock();
  watched_.insert(watched_.end(), tensors.begin(), tensors.end());
  watch_limit_ = 2 * watched_.size();
}

bool LentVersions::has_recorded_write() const {
  return has_dropped_history_ || std::ranges::any_of(watched_, has_history);
}

bool LentVersions::has_memory_left_behind() const {
  return std::ranges::any_of(allocated_, [](const Allocated& each) {
    return !each.is_result && !each.in_kernel.expired() && each.is_stored();
  });
}

}  // namespace dlspan::python
