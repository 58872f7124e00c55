#include "tests/support/stall_free_clock.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sched.h>

#include <fstream>

#include "client/remote/remote_backend.h"
#include "tests/client/test_store.h"
#include "tests/support/eventually.h"
#include "tests/support/leased_job.h"
#include "tests/support/process.h"

namespace hotrow::test {
namespace {

using std::chrono_literals::operator""ms;

void StallForASecond() {
  Process stopper({"sh", "-c", "kill -STOP $PPID; sleep 1; kill -CONT $PPID"});
  ASSERT_EQ(stopper.Wait(), 0);
}

TEST(StallFreeClock, RunsWhileAllSleepOrComputeButNoFasterThanTheRealOne) {
  const auto start = std::chrono::steady_clock::now();
  const StallFreeClock clock;
  Deadline::After(100ms).Sleep();
  for (const Deadline end = Deadline::After(20ms); !end.expired();) continue;
  EXPECT_GT(std::chrono::steady_clock::now() - start, 100ms);
}

TEST(StallFreeClock, StandsStillWhileThisProcessIsStopped) {
  const StallFreeClock clock;
  const Deadline deadline = Deadline::After(500ms);
  StallForASecond();
  EXPECT_FALSE(deadline.expired());
}

TEST(StallFreeClock, RunsUntilTheLastOfSeveralIsGone) {
  auto first = std::make_unique<StallFreeClock>();
  auto second = std::make_unique<StallFreeClock>();
  first.reset();
  Deadline::After(10ms).Sleep();
  EXPECT_TRUE(Deadline::Clock::is_set_by_test());
  second.reset();
  EXPECT_FALSE(Deadline::Clock::is_set_by_test());
}

TEST(StallFreeClock, StandsStillWhileAChildWaitsForACore) {
  const StallFreeClock clock;
  const std::string core = std::to_string(sched_getcpu());
  const std::string spin = "while :; do :; done";
  // Its work is done by a child of its own, which the clock does not count as the test's.
  Process stranger({"taskset", "-c", core, "timeout", "1", "sh", "-c", spin});
  const Process starved({"taskset", "-c", core, "nice", "-n", "19", "sh", "-c", spin});
  const Deadline deadline = Deadline::After(500ms);
  ASSERT_EQ(stranger.Wait(), 124) << stranger.err();
  EXPECT_FALSE(deadline.expired());
}

TEST(StallFreeClock, AServerFollowsItSoThatNoLeaseLapsesInAStall) {
  const StallFreeClock clock;
  const TempDir directory;
  const ServerProcess server(directory.path(), {"--memory", "8MiB"});
  const Table table = Must(Must(Store::Open(server.target())).CreateTable("t", CounterSpec(1)));
  const auto backend = Must(internal::OpenRemote(server.address(), {}, InAMinute()));
  LeasedJob job = {"job", {table.info()}, 700ms};
  ASSERT_OK(job.Take(*backend));
  StallForASecond();
  EXPECT_TRUE(Fenced(table.Erase(Keys{1}), "job"));
  EXPECT_TRUE(Eventually([&] { return table.Erase(Keys{1}).ok(); }));
}

TEST(StallFreeClock, NoOtherFileIsTakenForIt) {
  const TempDir directory;
  const std::string path = directory / "file";
  std::ofstream(path) << "12345678";
  Process process({HotrowProgram(), "--version"}, {Deadline::Clock::kTestVariable + ("=" + path)});
  EXPECT_EQ(process.Wait(), 1);
  EXPECT_THAT(process.err(), ::testing::HasSubstr("HOTROW_TEST_CLOCK is for hotrow's own tests"));
}

}  // namespace
}  // namespace hotrow::test
