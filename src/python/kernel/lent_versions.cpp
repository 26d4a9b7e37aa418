#include "python/kernel/lent_versions.hpp"

#include <algorithm>
#include <cstdint>

#include "python/interop/registry.hpp"

namespace dlspan::python {
namespace {

const Reader& reader_of(PyObject* tensor) { return reader_for(Py_TYPE(tensor)); }

void bump_version(PyObject* tensor) { reader_of(tensor).mark_written(tensor, nullptr); }

bool has_history(PyObject* tensor) { return reader_of(tensor).framework->has_history(tensor); }

}  // namespace

Ref LentVersions::version_for(const Owner& owner, const WeakOwner& in_kernel,
                              const Framework& framework) {
  if (Ref known = find_version(in_kernel)) return known;
  std::int64_t zero = 0;
  const TensorRef empty{{nullptr, cpu, 1, dtype_of<float>, &zero, &zero, 0}, false};
  const Ref made = framework.wrap(manage(empty, nullptr), {});
  const std::scoped_lock lock(mutex_);
  return allocated_.try_emplace(in_kernel, Allocated{owner, made}).first->second.version;
}

Ref LentVersions::find_version(const WeakOwner& in_kernel) const {
  const std::scoped_lock lock(mutex_);
  const auto found = allocated_.find(in_kernel);
  return found != allocated_.end() ? found->second.version : Ref();
}

void LentVersions::leave_callable(bool has_stored) {
  if (has_stored) has_stored_ = true;
  // A callable on another thread may be between its forward and its backward pass. So the bump is
  // left to the last of them, unless a graph can reach a tensor of a callable that has ended.
  if (--running_ != 0 && !has_stored_) return;
  std::ranges::for_each(written_, bump_version);
  std::ranges::for_each(allocated_versions(), bump_version);
}

std::vector<Ref> LentVersions::allocated_versions() {
  std::vector<Ref> live;
  std::vector<Ref> ended;
  const std::scoped_lock lock(mutex_);
  std::erase_if(allocated_, [&](const auto& each) {
    const bool has_ended = each.first.expired() || each.second.owner.use_count() == 1;
    (has_ended ? ended : live).push_back(each.second.version);
    return has_ended;
  });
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

}  // namespace dlspan::python
