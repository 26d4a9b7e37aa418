#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <thread>

#include "core/platform/fork_safe_mutex.hpp"

namespace dlspan {
namespace {

TEST(ForkSafeMutex, ChildGetsTheLockAndTheWholeOfAnotherThreadsChange) {
  struct State {
    ForkSafeMutex<State> mutex;
    bool is_whole = false;
  } state;
  std::latch locked(1);
  const std::jthread holder([&] {
    const std::scoped_lock lock(state.mutex);
    locked.count_down();
    usleep(50'000);
    state.is_whole = true;
  });
  locked.wait();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const std::scoped_lock lock(state.mutex);
    _exit(state.is_whole ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace dlspan
