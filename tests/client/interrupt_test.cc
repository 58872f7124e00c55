#include <gtest/gtest.h>

#include <csignal>
#include <future>

#include "common/mutex.h"
#include "tests/client/test_store.h"
#include "tests/support/process.h"

namespace hotrow::test {
namespace {

constexpr std::chrono::hours kAlmostForEver{1};

TEST(InterruptTest, WaitsEndOnceTheScopeSaysStopAndNotBefore) {
  int questions = 0;
  const InterruptScope scope([&] { return ++questions == 3; });
  Mutex mutex;
  CondVar never;
  const MutexLock lock(mutex);
  while (never.WaitUntil(mutex, Deadline::After(kAlmostForEver))) EXPECT_FALSE(scope.interrupted());
  EXPECT_TRUE(scope.interrupted());

  std::promise<void> unkept;
  EXPECT_FALSE(Deadline::After(kAlmostForEver).Await(unkept.get_future()));
  EXPECT_EQ(questions, 3);

  const auto expired = [] { return Deadline::After(kAlmostForEver).expired(); };
  EXPECT_FALSE(std::async(std::launch::async, expired).get());
  {
    const InterruptScope uninterrupted(nullptr);
    EXPECT_FALSE(expired());
  }
  EXPECT_TRUE(expired());
}

TEST(InterruptTest, ACallToAStalledServerEndsAndTheStoreGoesOn) {
  const TempDir directory;
  ServerProcess server(directory.path());
  const Store store = Must(Store::Open(server.target(), {.timeout = kAlmostForEver}));
  const Table table = Must(store.CreateTable("t", CounterSpec(1)));
  ASSERT_OK(table.Push(Keys{1}, Floats{-1}));
  server.process().Stop();
  {
    const InterruptScope scope([] { return true; });
    const absl::Status status = table.Push(Keys{2}, Floats{-1});
    EXPECT_TRUE(absl::IsDeadlineExceeded(status));
    EXPECT_EQ(OutcomeOf(status), WriteOutcome::kUnknown);
  }
  server.process().Signal(SIGCONT);
  EXPECT_EQ(Must(table.Lookup(Keys{1})), Floats{1});
}

TEST(InterruptTest, WorkOnADirectoryEnds) {
  const TempDir directory;
  const Store store = Must(Store::Open(directory.path(), {.timeout = kAlmostForEver}));
  const Table table = Must(store.CreateTable("t", CounterSpec(1)));
  ASSERT_OK(table.Push(Keys{1}, Floats{-1}));
  {
    const InterruptScope scope([] { return true; });
    while (!Deadline::After(kAlmostForEver).expired()) continue;
    EXPECT_EQ(OutcomeOf(table.Push(Keys{1}, Floats{-1})), WriteOutcome::kNotApplied);
    EXPECT_TRUE(absl::IsDeadlineExceeded(table.Lookup(Sequence(0, 1 << 20)).status()));
  }
  EXPECT_EQ(Must(table.Lookup(Keys{1})), Floats{1});
}

}  // namespace
}  // namespace hotrow::test
