// Also runs under ThreadSanitizer.
#include <gtest/gtest.h>

#include <atomic>
#include <cfenv>
#include <cstring>
#include <dlspan/call.hpp>
#include <dlspan/function.hpp>
#include <functional>
#include <latch>
#include <numeric>
#include <thread>
#include <vector>

#include "core/copy/copy.hpp"
#include "tensors.hpp"

namespace dlspan {
namespace {

using std::int64_t;
using Work = std::function<void(Context&)>;

constexpr int width = 4;

/// Runs `work` as a kernel.
void in_kernel(const Work& work) {
  static const DlsFunction function = detail::describe(+[](Context& ctx, std::uintptr_t address) {
    (*reinterpret_cast<const Work*>(address))(ctx);
  });
  static const DlsFunction* const functions[] = {&function};
  static const DlsExport entry{
      sizeof(DlsExport), 0, nullptr, "run",  "work", nullptr, nullptr, 0, 1,
      functions,         0, nullptr, nullptr};
  static const LoadedLibrary library(DlsLibrary{sizeof(DlsLibrary), 1, &entry});
  library["run"](reinterpret_cast<std::uintptr_t>(&work));
}

/// Calls `body(index)` once on each thread of the pool, which must all be there at once.
void on_each_thread(const Context& ctx, const std::function<void(int64_t)>& body) {
  std::latch all(width);
  ctx.parallel_for(width, 1, [&](int64_t begin, int64_t /*end*/) {
    all.arrive_and_wait();
    body(begin);
  });
}

class Parallel : public ::testing::Test {
  void SetUp() override { set_num_threads(width); }
  void TearDown() override { set_num_threads(before_); }
  int before_ = get_num_threads();
};

TEST_F(Parallel, RangesCoverTheLoopOnceAndRespectTheGrain) {
  in_kernel([](Context& ctx) {
    for (const int64_t count : {-1, 0, 1, 2, 7, 199, 200, 1001}) {
      for (const int64_t grain : {-1, 0, 1, 3, 100, 5000}) {
        std::vector<int> visits(std::max<int64_t>(count, 0));
        ctx.parallel_for(count, grain, [&](int64_t begin, int64_t end) {
          EXPECT_GE(end - begin, std::clamp<int64_t>(grain, 1, count));
          for (int64_t i = begin; i < end; ++i) ++visits.at(i);
        });
        EXPECT_EQ(visits, std::vector(visits.size(), 1));
      }
    }
    std::atomic<int64_t> total = 0;
    ctx.parallel_for(INT64_MAX, 1, [&](int64_t begin, int64_t end) { total += end - begin; });
    EXPECT_EQ(total, INT64_MAX);
  });
}

TEST_F(Parallel, ElementsAndRowsAreVisitedOnceAndBySeveralThreads) {
  in_kernel([](Context& ctx) {
    for (const int64_t rows : {0, 3, 701}) {
      constexpr int64_t columns = 101;
      std::vector<int> source(rows * columns);
      std::iota(source.begin(), source.end(), 0);
      std::vector<int> target(source.size());
      const int64_t shape[] = {rows, columns};
      const int64_t strides[] = {1, rows};
      const Span<const int, 2> x(source.data(), 2, shape, strides);
      const auto y = make_span(target.data(), rows, columns);
      // The first element and the last wait for each other.
      std::latch elements(2);
      std::latch lines(2);
      const auto meet = [&](std::latch& latch, bool is_at_an_end) {
        if (is_at_an_end && rows > 3) latch.arrive_and_wait();
      };
      ctx.for_each(
          [&](int from, int& to) {
            meet(elements, from == 0 || from == source.back());
            to += from;
          },
          x, y);
      ctx.for_each_row(
          [&](auto from, auto to) {
            meet(lines, from[0] == 0 || from[0] == rows - 1);
            for (int64_t j = 0; j < columns; ++j) to[j] += from[j];
          },
          x, y);
      for (int64_t i = 0; i < rows * columns; ++i) {
        ASSERT_EQ(target[i], 2 * (i % columns * rows + i / columns));
      }
    }
  });
}

TEST_F(Parallel, ExceptionKeepsItsClassAndStopsTheOtherRanges) {
  struct Own : std::exception {};
  in_kernel([](Context& ctx) {
    for (int thrower = 0; thrower < width; ++thrower) {
      const auto body = [&](int64_t index) {
        if (index == thrower) throw Own();
        for (;; std::this_thread::yield()) ctx.check_interrupt();
      };
      EXPECT_THROW(on_each_thread(ctx, body), Own);
      on_each_thread(ctx, [&](int64_t) { ctx.check_interrupt(); });
    }
  });
  EXPECT_REFUSED(DLS_INDEX_ERROR, in_kernel([](Context& ctx) {
                   on_each_thread(ctx, [](int64_t) { throw std::out_of_range("all at once"); });
                 }));
}

TEST_F(Parallel, NestedLoopStaysOnItsThread) {
  const Work inner = [](Context& ctx) {
    ctx.parallel_for(1000, 1, [](int64_t begin, int64_t end) { EXPECT_EQ(end - begin, 1000); });
  };
  in_kernel([&](Context& ctx) {
    on_each_thread(ctx, [&](int64_t) {
      inner(ctx);
      in_kernel(inner);
    });
  });
}

TEST_F(Parallel, NoWorkerJoinsWhileCallersFillThePool) {
  set_num_threads(2);
  std::latch held(2);
  std::latch finished(1);
  const std::jthread first([&] {
    in_kernel([&](Context& ctx) {
      ctx.parallel_for(2, 1, [&](int64_t, int64_t) {
        held.count_down();
        finished.wait();
      });
    });
  });
  held.wait();
  // Room for two workers, but with this thread three are running already.
  set_num_threads(3);
  in_kernel([](Context& ctx) {
    ctx.parallel_for(20, 1, [caller = std::this_thread::get_id()](int64_t, int64_t) {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    });
  });
  finished.count_down();
}

TEST_F(Parallel, ConcurrentLoopsAllFinish) {
  std::vector<std::jthread> callers(8);
  for (std::jthread& caller : callers) {
    caller = std::jthread(in_kernel, [](Context& ctx) {
      std::vector<int> visits(100);
      for (int round = 0; round < 200; ++round) {
        ctx.parallel_for(100, 1, [&](int64_t begin, int64_t end) {
          ctx.check_interrupt();
          for (int64_t i = begin; i < end; ++i) ++visits[i];
        });
      }
      EXPECT_EQ(visits, std::vector(100, 200));
    });
  }
}

TEST_F(Parallel, WorkersAllocateAndFailToAllocate) {
  in_kernel([](Context& ctx) {
    on_each_thread(ctx, [&](int64_t index) { EXPECT_EQ(ctx.empty<int>(index).size(), index); });
  });
  EXPECT_REFUSED(DLS_VALUE_ERROR, in_kernel([](Context& ctx) {
                   on_each_thread(ctx, [&](int64_t) { static_cast<void>(ctx.empty<int>(-1)); });
                 }));
}

TEST_F(Parallel, WorkersRoundAsTheCallerDoes) {
  in_kernel([](Context& ctx) {
    for (const int mode : {FE_TONEAREST, FE_UPWARD, FE_TONEAREST}) {
      std::fesetround(mode);
      on_each_thread(ctx, [&](int64_t) { EXPECT_EQ(std::fegetround(), mode); });
    }
  });
}

TEST_F(Parallel, CallerThatLendsNoThreadsGetsOneRange) {
  DlsContext first_release;
  std::memset(&first_release, 0xff, sizeof first_release);
  first_release.size = offsetof(DlsContext, parallel_for);
  const Context ctx(&first_release);
  std::vector<int64_t> bounds;
  ctx.parallel_for(1000, 1, [&](int64_t begin, int64_t end) {
    ctx.check_interrupt();
    bounds.insert(bounds.end(), {begin, end});
  });
  EXPECT_EQ(bounds, (std::vector<int64_t>{0, 1000}));
}

TEST_F(Parallel, LargeCopyIsCutAlongAnyAxis) {
  constexpr int64_t count = 3 * 7 * 25013;
  std::vector<int64_t> source(count);
  std::iota(source.begin(), source.end(), 0);
  for (const int64_t rows : {int64_t{1}, int64_t{3}, int64_t{25013}, count / 3}) {
    const int64_t columns = count / rows;
    std::vector<int64_t> target(count);
    copy(testing::tensor_at(target.data(), dtype_of<int64_t>, {rows, columns}, {columns, 1}),
         testing::tensor_at(source.data(), dtype_of<int64_t>, {rows, columns}, {1, rows}));
    int64_t wrong = 0;
    for (int64_t i = 0; i < count; ++i) wrong += target[i] != i % columns * rows + i / columns;
    EXPECT_EQ(wrong, 0) << rows;
  }
}

}  // namespace
}  // namespace dlspan
