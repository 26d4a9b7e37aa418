#include "python/streams/ordering.hpp"

#include <algorithm>
#include <memory>
#include <tuple>

#include "cuda/hold.hpp"
#include "cuda/stream.hpp"
#include "python/cpython/gil.hpp"

namespace dlspan::python {
namespace {

struct Owner {
  Ref object;
  Keep keep;
};

void release_owner(void* owner) noexcept {
  if (!can_take_gil()) return;
  const GilAcquire gil;
  const ExceptionScope pending;
  delete static_cast<Owner*>(owner);
}

void wait_without_gil(cuda::Stream stream) {
  const GilRelease unlocked;
  cuda::wait_for_work(stream);
}

}  // namespace

void hold_until_done(cuda::Stream stream, Ref object, Keep keep) {
  if (!cuda::driver_state().problem.empty()) return;
  std::unique_ptr<Owner> owner;
  try {
    owner = std::make_unique<Owner>();
    *owner = {std::move(object), std::move(keep)};
    cuda::hold_until_done(stream, release_owner, owner.get());
    std::ignore = owner.release();
  } catch (const std::bad_alloc&) {
    wait_without_gil(stream);
  }
}

void give_back(cuda::Stream own, const Home& producer, Ref& object, Keep& keep) {
  const cuda::Remedy remedy =
      cuda::fence_release(own, {own.device, producer.stream.handle.value_or(nullptr)});
  if (remedy == cuda::Remedy::wait) {
    wait_without_gil(own);
  } else if (remedy == cuda::Remedy::hold || producer.needs_hold) {
    hold_until_done(own, std::move(object), std::move(keep));
  }
}

void wait_on_host(const StreamRef& stream, int device) {
  if (!stream.handle) return;
  const GilRelease unlocked;
  cuda::synchronize({device, *stream.handle});
}

void Ordering::finish_after_failure() noexcept {
  try {
    fence_and_hold();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first error is reported
  }
}

bool Ordering::join(const StreamRef& home, int device) {
  if (!home.handle) return false;
  const cuda::Stream other{device, *home.handle};
  if (other == stream_) return false;
  cuda::fence_before(stream_, other);
  if (std::ranges::count(joined_, other, &Joined::stream) == 0) {
    joined_.push_back({other, home.object});
  }
  return true;
}

void Ordering::join_once(const StreamRef& home, int device) {
  if (!home.handle) return;
  if (std::ranges::count(joined_, cuda::Stream{device, *home.handle}, &Joined::stream) == 0) {
    join(home, device);
  }
}

void Ordering::join(PyObject* object, Claim& claim, int device) {
  if (!claim.home.stream.handle) return;
  join_once(claim.home.stream, device);
  if (claim.home.needs_hold) held_.push_back({Ref::borrow(object), &claim});
}

void Ordering::fence_and_hold() {
  for (; !joined_.empty(); joined_.pop_back()) cuda::fence_after(stream_, joined_.back().stream);
  for (; !held_.empty(); held_.pop_back()) {
    auto& [object, claim] = held_.back();
    hold_until_done(stream_, std::move(object), claim != nullptr ? std::move(claim->keep) : Keep());
  }
}

}  // namespace dlspan::python
