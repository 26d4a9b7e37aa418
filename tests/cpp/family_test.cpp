#include "core/call/family.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#include "tensors.hpp"

namespace dlspan {
namespace {

std::shared_ptr<Kept> new_record() {
  return std::make_shared<Kept>(testing::tensor_at(nullptr, testing::bytes_dtype(1), {0}), "state");
}

TEST(Family, HasTheLiveRecordsOfEveryRelative) {
  constexpr int count = 40;
  testing::Random random;
  std::array<Family, count> members;
  std::array<int, count> labels{};
  std::iota(labels.begin(), labels.end(), 0);
  std::array<std::shared_ptr<Kept>, count> records;
  for (int step = 0; step < 200; ++step) {
    const auto one = random.between(0, count - 1);
    if (random.one_in(3)) {
      const auto other = random.between(0, count - 1);
      members[one].join(members[other]);
      std::ranges::replace(labels, int(labels[other]), int(labels[one]));
    } else if (records[one]) {
      std::exchange(records[one], nullptr)->end();
    } else {
      members[one].add(records[one] = new_record());
    }
    for (int each = 0; each < count; ++each) {
      KeptList expected;
      for (int other = 0; other < count; ++other) {
        if (records[other] && labels[other] == labels[each]) expected.push_back(records[other]);
      }
      ASSERT_TRUE(std::ranges::is_permutation(members[each].live(), expected)) << step;
    }
  }
}

TEST(Family, KeepsItsRecordsUntilTheLastMemberGoes) {
  auto first = std::make_unique<Family>();
  auto second = std::make_unique<Family>();
  first->add(new_record());
  second->add(new_record());
  first->join(*second);
  const std::weak_ptr<Kept> record = second->live().at(0);
  first.reset();
  EXPECT_EQ(second->live().size(), 2);
  second.reset();
  EXPECT_TRUE(record.expired());
}

TEST(Family, LosesNoRecordWhileOtherThreadsJoin) {
  std::array<Family, 256> members;
  const auto work = [&](std::size_t first) {
    for (std::size_t i = first; i < members.size(); i += 2) {
      members[i].add(new_record());
      members[i].join(members[i / 2]);
      EXPECT_TRUE(members[i].has_records());
    }
  };
  std::thread other(work, 1);
  work(0);
  other.join();
  for (const Family& each : members) EXPECT_EQ(each.live().size(), members.size());
}

}  // namespace
}  // namespace dlspan
