// A lone rank on the CPU, and a server in another process.

#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/eventually.h"
#include "tests/support/machine.h"
#include "tests/support/process.h"
#include "tests/support/stall_free_clock.h"
#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

// A server in a process of its own, with the table "t" of dim 64.
class TrainerServerTest : public ::testing::Test {
 protected:
  Trainer NewTrainer(TrainerOptions options) const {
    options.device = "cpu";
    return Must(store_.CreateTrainer({"t"}, options));
  }

  const StallFreeClock stall_free_clock_;
  const TempDir directory_;
  ServerProcess server_{directory_.path()};
  const Store store_ = Must(Store::Open(server_.target()));
  const Table table_ = Must(store_.CreateTable("t", CounterSpec(64)));
};

TEST_F(TrainerServerTest, TheLeaseIsRenewedAndItsLossIsNoticedWithoutAWrite) {
  const Trainer trainer = NewTrainer({.job = "nightly", .lease_duration = Seconds(2)});
  ASSERT_OK(trainer.Forward(trainer.Prefetch({}), {}));
  Deadline::After(std::chrono::milliseconds(2500)).Sleep();
  EXPECT_TRUE(Fails(table_.Erase(Keys{1}), absl::StatusCode::kFailedPrecondition, "nightly"));
  Process breaker({HotrowProgram(), "lease", "break", "--table", "t", "--store", server_.target()});
  ASSERT_EQ(breaker.Wait(), 0) << breaker.err();
  ASSERT_TRUE(Eventually([&] { return !trainer.Step().ok(); }));
  EXPECT_TRUE(Fails(trainer.Step(), absl::StatusCode::kFailedPrecondition, "lost its write lease"));
}

TEST_F(TrainerServerTest, AForkedChildGetsAnErrorAndHarmsNothing) {
  if (kSanitized) GTEST_SKIP() << "the child leaks the parent's trainer on purpose";
  std::optional<Trainer> trainer = NewTrainer({});
  CountUp(*trainer, table_, {1});
  const pid_t child = fork();
  if (child == 0) {
    const bool refused = Fails(trainer->Forward(trainer->Prefetch({}), {}),
                               absl::StatusCode::kFailedPrecondition, "fork");
    trainer.reset();
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  CountUp(*trainer, table_, {1});
  ASSERT_OK(trainer->Close());
  EXPECT_EQ(Must(table_.Lookup(Keys{1})), Floats(64, 2));
}

TEST_F(TrainerServerTest, NarrowRowsStayWithinTheBudget) {
  if (kSanitized) GTEST_SKIP() << "sanitizers use memory of their own";
  constexpr uint64_t kBudget = 64 * kMiB;
  constexpr size_t kBatch = 50000;
  const Table narrow = Must(store_.CreateTable("narrow", CounterSpec(1)));
  const size_t before = ProcBytes("/proc/self/status", "VmRSS");
  const Trainer trainer =
      Must(store_.CreateTrainer({"narrow"}, {.cache_bytes = kBudget, .device = "cpu"}));
  for (Key first = 0; first < 60 * kBatch; first += kBatch) {
    CountUp(trainer, narrow, Sequence(first, kBatch));
  }
  EXPECT_GT(trainer.stats().rows, kBudget / (4 + 32) * 9 / 10);
  EXPECT_LT(trainer.stats().rows, 60 * kBatch);
  EXPECT_LE(ProcBytes("/proc/self/status", "VmRSS") - before, kBudget * 11 / 10 + 64 * kMiB);
}

TEST_F(TrainerServerTest, WrongOptionsAreNamed) {
  Must(store_.CreateTable("frozen", {.dim = 2}));
  const auto refused = [&](const TrainerOptions& options, const std::string& text) {
    return Fails(store_.CreateTrainer({"t"}, options), absl::StatusCode::kInvalidArgument, text);
  };
  EXPECT_TRUE(refused({.cache_bytes = 100}, "at least 64"));
  EXPECT_TRUE(refused({.device = "tpu"}, "\"tpu\" is not a device"));
  EXPECT_TRUE(refused({.publish_interval = Seconds(std::nan(""))}, "publish_interval"));
  EXPECT_TRUE(refused({.rank = 2, .world_size = 2}, "the rank is 2"));
  EXPECT_TRUE(refused({.world_size = 2}, "set RANK"));
  EXPECT_TRUE(refused({.world_size = 0}, "the world size is 0"));
  EXPECT_TRUE(refused({.job = std::string(1000, 'j')}, "job"));
  EXPECT_TRUE(refused({.lease_duration = Seconds(0)}, "lease_duration"));
  EXPECT_TRUE(Fails(store_.CreateTrainer({}), absl::StatusCode::kInvalidArgument, "one table"));
  EXPECT_TRUE(Fails(store_.CreateTrainer({"t", "frozen"}), absl::StatusCode::kFailedPrecondition,
                    "has no optimizer"));
  EXPECT_TRUE(Fails(store_.CreateTrainer({"u"}), absl::StatusCode::kNotFound, "\"u\""));
}

}  // namespace
}  // namespace hotrow::test
