#include "core/call/kept.hpp"

#include <algorithm>
#include <unordered_set>

#include "core/call/gather.hpp"
#include "core/call/objects.hpp"
#include "core/platform/fork_safe_mutex.hpp"
#include "core/tensor/overlap_sweep.hpp"

namespace dlspan {
namespace {

constinit ForkSafeMutex<KeptSet> mutex;

/// A tensor of a call: an argument, or one that an argument keeps.
struct Place {
  int parameter;
  std::int64_t index;  ///< In a list.
  const Kept* kept;
};

[[noreturn]] void fail_overlap(const Kernel& kernel, const Place& written, const Place& other) {
  const auto label = [&](const Place& place) {
    const std::string name = kernel.parameters[place.parameter].label(place.index);
    return place.kept != nullptr ? concat("the ", place.kept->name, " that ", name, " keeps")
                                 : name;
  };
  const Place& given = written.kept == nullptr ? written : other;
  fail(DLS_VALUE_ERROR, kernel.name, "(): ", label(written),
       written.kept != nullptr ? " is writable, and overlaps " : " is written, but overlaps ",
       label(other), "; ",
       given.kept != nullptr ? "give each object memory of its own"
       : &given == &written  ? "pass a separate tensor"
                             : concat("pass a copy of ", label(other)));
}

void check_overlap(const Call& call, const ObjectLocks& locks, std::span<const KeptList> lists) {
  std::size_t count = 0;
  for_each_tensor(call.plan.parameters, call.values, [&](int, const DlsValue&) { ++count; });
  for (const KeptList& list : lists) count += list.size();
  auto* accesses = call.arena.take<Access>(count);
  auto* places = call.arena.take<Place>(count);
  count = 0;
  for_each_tensor(call.plan.parameters, call.values, [&](int i, const DlsValue& value) {
    const Operand& tensor = operand_of(value);
    if (tensor.is_new) return;
    const Param& parameter = call.kernel.parameters[i];
    accesses[count] = {&tensor, tensor.byte_range, parameter.written};
    places[count++] = {i, parameter.is_list() ? &value - call.values[i].items : -1, nullptr};
  });
  if (count == 0 && lists.size() == 1) return;
  for (std::size_t i = 0; i < lists.size(); ++i) {
    for (const auto& kept : lists[i]) {
      accesses[count] = {&kept->tensor, kept->byte_range, !kept->tensor.readonly};
      places[count++] = {locks.begin()[i].parameter, -1, kept.get()};
    }
  }
  const auto holds = [&](int parameter, const Kept* kept) {
    const auto* held = std::ranges::find(locks, parameter, &ObjectLocks::Held::parameter);
    return std::ranges::count(lists[held - locks.begin()], kept, &std::shared_ptr<Kept>::get) > 0;
  };
  // The checker has seen to the arguments, and an object's own tensors met as they were kept.
  const auto found = find_overlap({accesses, count}, [&](std::size_t i, std::size_t j) {
    const Place& a = places[i];
    const Place& b = places[j];
    if (a.kept == nullptr || b.kept == nullptr) return a.kept == b.kept;
    return a.parameter == b.parameter || holds(a.parameter, b.kept) || holds(b.parameter, a.kept);
  });
  if (!found) return;
  auto [a, b] = *found;
  if (!accesses[a].written) std::swap(a, b);
  fail_overlap(call.kernel, places[a], places[b]);
}

/// Makes `holder` one of all that the other objects keep.
void share(Instance& holder, const ObjectLocks& locks) {
  std::unordered_set<const Kept*> known;
  for (const ObjectLocks::Held& held : locks) {
    if (held.instance == &holder || held.instance->kept.is_empty()) continue;
    if (known.empty()) {
      for (const auto& each : holder.kept.live()) known.insert(each.get());
    }
    for (const auto& each : held.instance->kept.live()) {
      if (known.insert(each.get()).second) holder.kept.add(holder, each);
    }
  }
}

}  // namespace

void KeptSet::add(Instance& holder, const std::shared_ptr<Kept>& kept) {
  kept->add_holder(holder);
  try {
    const std::scoped_lock lock(mutex);
    if (items_.size() == items_.capacity()) {
      std::erase_if(items_, [](const auto& each) { return !each->is_live(); });
      items_.reserve(2 * items_.size());
    }
    items_.push_back(kept);
    const State if_read_only = kept->needs_care() ? State::needs_care : State::read_only;
    state_ = std::max(state_.load(), kept->tensor.readonly ? if_read_only : State::writable);
  } catch (const std::bad_alloc&) {
    kept->remove_holder();
    throw;
  }
}

KeptList KeptSet::live() const {
  KeptList found;
  const std::scoped_lock lock(mutex);
  std::ranges::copy_if(items_, std::back_inserter(found), &Kept::is_live);
  return found;
}

void check_kept(const Call& call, const ObjectLocks& locks) {
  std::vector<KeptList> lists;
  bool writes = call.kernel.first_written != call.kernel.parameter_count;
  for (const ObjectLocks::Held& held : locks) {
    lists.push_back(held.instance->kept.live());
    writes |= held.instance->kept.has_writable();
  }
  if (writes) check_overlap(call, locks, lists);
  for (const ObjectLocks::Held& held : locks) {
    try {
      const ObjectUse use = held.use(call.kernel);
      for (const auto& kept : lists[&held - locks.begin()]) kept->prepare(use);
      for (const auto& record : held.instance->family.live()) record->prepare(use);
    } catch (const Error&) {
      rethrow_error_at(place_of(call.kernel, held.parameter, -1));
    }
    if (held.changes()) share(*held.instance, locks);
  }
}

void add_kept(const Call& call, const ObjectLocks& locks, const std::shared_ptr<Kept>& kept) {
  // With nowhere else to put it, the kernel may have a mutable member.
  const bool any =
      !call.plan.returns_objects && std::ranges::none_of(locks, &ObjectLocks::Held::changes);
  for (const ObjectLocks::Held& held : locks) {
    if (any || held.changes()) held.instance->kept.add(*held.instance, kept);
  }
}

void inherit_kept(Instance& made, const ObjectLocks& locks, KeptSpan kept) {
  for (const auto& each : kept) {
    if (each->is_live()) made.kept.add(made, each);
  }
  if (locks.begin() != locks.end()) share(made, locks);
}

}  // namespace dlspan
