// A trainer whose server is out for a while.

#include <latch>

#include "common/status_macros.h"
#include "tests/support/process.h"
#include "tests/support/stall_free_clock.h"
#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

// A server in a process of its own, with the table "t" of dim 64.
class TrainerOutageTest : public DeviceTest {
 protected:
  Trainer NewTrainer(const TrainerOptions& options) const {
    return Must(store_.CreateTrainer({"t"}, OnDevice(options)));
  }

  static TrainerOptions OnDevice(TrainerOptions options) {
    options.device = on_cpu() ? "cpu" : "cuda";
    return options;
  }

  static Batch PrefetchAtOnce(const Trainer& trainer, const std::vector<Feature>& features) {
    const Deadline soon = Deadline::After(std::chrono::milliseconds(1500));
    Batch batch = trainer.Prefetch(features);
    EXPECT_FALSE(soon.expired()) << "Prefetch has waited for the store";
    return batch;
  }

  const StallFreeClock stall_free_clock_;
  const TempDir directory_;
  ServerProcess server_{directory_.path()};
  const Store store_ = Must(Store::Open(server_.target()));
  const Table table_ = Must(store_.CreateTable("t", CounterSpec(64)));
};
HOTROW_TEST_ON(TrainerOutageTest, AllDevices());

TEST_P(TrainerOutageTest, AnOutageFailsCallsAtTheirDeadlineAndLosesNothing) {
  const Trainer trainer = NewTrainer({.cache_bytes = 64 * kKiB, .publish_interval = {}});
  const CallOptions brief = {.timeout = Seconds(0.2)};
  const Keys keys = Sequence(0, 100);
  CountUp(trainer, table_, keys);
  server_.Kill();
  CountUp(trainer, table_, keys);
  EXPECT_TRUE(Fails(trainer.Close(brief), absl::StatusCode::kDeadlineExceeded, "deadline"));
  CountUp(trainer, table_, keys);
  const Batch cold = PrefetchAtOnce(trainer, {{"t", Sequence(50, 300)}});
  Floats rows(300 * 64);
  EXPECT_TRUE(Fails(trainer.Forward(cold, {rows}, {brief.timeout}),
                    absl::StatusCode::kDeadlineExceeded, "the store"));

  server_.Start();
  ASSERT_OK(trainer.Forward(cold, {rows}));
  EXPECT_EQ(rows.front(), 3);
  ASSERT_OK(trainer.Close());
  EXPECT_EQ(Must(table_.Lookup(keys)), Floats(100 * 64, 3));
}

TEST_P(TrainerOutageTest, AnOutageLongerThanTheStoresTimeOutSpoilsNoBatch) {
  const Store hasty = Must(Store::Open(server_.target(), {.timeout = Seconds(0.3)}));
  const Trainer trainer = Must(hasty.CreateTrainer({"t"}, OnDevice({.timeout = Seconds(60)})));
  const auto outage = [&] {
    server_.process().Stop();
    return std::async(std::launch::async, [&] {
      Deadline::After(std::chrono::milliseconds(700)).Sleep();
      server_.process().Signal(SIGCONT);
    });
  };
  ASSERT_OK(table_.Assign(Keys{1, 2, 3}, Floats(3 * 64, 7)));
  Floats row(64);
  std::future<void> over = outage();
  EXPECT_OK(trainer.Evaluate(trainer.Prefetch({{"t", Keys{1}}}), {row}));
  over.get();

  CountUp(trainer, table_, {1});
  over = outage();
  EXPECT_OK(trainer.Forward(trainer.Prefetch({{"t", Keys{2}}}), {row}));
  over.get();

  over = outage();
  const Batch early = trainer.Prefetch({{"t", Keys{3, 1}}});
  over.get();
  Floats wanted(64, 7);
  wanted.resize(128, 8);
  EXPECT_EQ(ForwardOf(trainer, early, 128), wanted);
  EXPECT_OK(trainer.Close());
}

TEST_P(TrainerOutageTest, AnOutageEndsNoJobThoughOneRankComesLateToTheCall) {
  if (!RanksMayBeThreads(GetParam())) GTEST_SKIP() << "its ranks are threads";
  const Keys keys = Sequence(0, 30);
  std::latch stopped(1);
  OnEachRank(2, [&](uint32_t rank) {
    const Trainer trainer = NewTrainer({.rank = rank, .world_size = 2});
    CountUp(trainer, table_, {});
    if (rank == 1) {
      server_.process().Stop();
      stopped.count_down();
      Deadline::After(std::chrono::seconds(1)).Sleep();
    }
    stopped.wait();
    const Batch batch = trainer.Prefetch({{"t", keys}});
    Floats rows(keys.size() * 64);
    EXPECT_TRUE(Fails(trainer.Forward(batch, {rows}, {Seconds(2)}),
                      absl::StatusCode::kDeadlineExceeded, "the store"));
    if (rank == 1) server_.process().Signal(SIGCONT);
    EXPECT_OK(trainer.Forward(batch, {rows}));
    EXPECT_OK(trainer.Close());
  });
}

// On a GPU it needs more spare slots than either pass did, and so waits behind the cold batch.
TEST_P(TrainerOutageTest, AStepOfSeveralPassesIsNotLostInAnOutage) {
  for (uint32_t ranks = 1; ranks <= (RanksMayBeThreads(GetParam()) ? 2 : 1); ++ranks) {
    const Key first = ranks * 1000;
    std::latch passed(ranks);
    OnEachRank(ranks, [&](uint32_t rank) {
      const Trainer trainer =
          NewTrainer({.rank = rank, .world_size = ranks, .average_gradients = false});
      for (Key pass = 0; pass < 2; ++pass) {
        Backpropagate(trainer, table_, Sequence(first + (2 * rank + pass) * 40, 40), -1);
      }
      passed.arrive_and_wait();
      if (rank == 0) server_.process().Stop();
      const Batch cold = trainer.Prefetch({{"t", Sequence(0, rank == 0 ? 20 : 0)}});
      const absl::Status stepped = trainer.Step({.timeout = Seconds(ranks)}).status();
      if (rank == 0) server_.process().Signal(SIGCONT);
      EXPECT_EQ(stepped.code(),
                on_cpu() ? absl::StatusCode::kOk : absl::StatusCode::kDeadlineExceeded);
      EXPECT_OK(trainer.Step().status());
      EXPECT_OK(trainer.Close());
    });
    const Keys keys = Sequence(first, size_t{80} * ranks);
    EXPECT_TRUE(Must(table_.Lookup(keys)) == Floats(keys.size() * 64, 1)) << ranks << " ranks";
  }
}

// Or a batch whose reads take longer than that would start again for ever.
TEST_P(TrainerOutageTest, RowsThatComeAfterTheTrainersTimeOutAreKept) {
  const Trainer trainer = NewTrainer({.timeout = Seconds(1)});
  ASSERT_OK(trainer.Forward(trainer.Prefetch({}), {}, {Seconds(60)}));
  server_.process().Stop();
  const Batch batch = trainer.Prefetch({{"t", Sequence(0, 100)}});
  Deadline::After(std::chrono::milliseconds(1300)).Sleep();
  server_.process().Signal(SIGCONT);
  ASSERT_OK(trainer.Flush({.timeout = Seconds(60)}));  // It follows the admission.
  EXPECT_EQ(trainer.stats().misses, 100);
  EXPECT_OK(trainer.Close({.timeout = Seconds(60)}));
}

TEST_P(TrainerOutageTest, AnEvictedRowIsReadBackBeforeTheStoreHasIt) {
  const Trainer trainer =
      NewTrainer({.cache_bytes = 64 * kKiB, .publish_interval = {}, .host_cache_bytes = 0});
  const Keys evicted = Sequence(0, 300);
  CountUp(trainer, table_, evicted);
  server_.process().Stop();
  const uint64_t misses = trainer.stats().misses;
  for (int round = 0; round < 2; ++round) {
    CountUp(trainer, table_, {});  // With nothing pinned, the cache shrinks to its budget.
    CountUp(trainer, table_, evicted);
  }
  EXPECT_GT(trainer.stats().misses, misses + 100);
  EXPECT_EQ(trainer.stats().written_rows, 0);
  server_.process().Signal(SIGCONT);
  ASSERT_OK(trainer.Close());
  EXPECT_EQ(Must(table_.Lookup(evicted)), Floats(300 * 64, 3));
}

// Each round evicts changed rows, until the writer can hold no more of them.
TEST_P(TrainerOutageTest, AnEvictionThatFindsTheWriterFullLosesNoRow) {
  const Trainer trainer = NewTrainer({.cache_bytes = 64 * kKiB,
                                      .publish_interval = {},
                                      .timeout = Seconds(2),
                                      .host_cache_bytes = 0});
  const CallOptions patient = {.timeout = Seconds(60)};
  const Keys keys = Sequence(0, 300);
  const Floats gradients(keys.size() * 64, -1);
  Floats rows(gradients.size());
  float steps = 0;
  const auto round = [&](const CallOptions& options) {
    HOTROW_RETURN_IF_ERROR(trainer.Forward(PrefetchAtOnce(trainer, {}), {}, {options.timeout}));
    const Batch batch = PrefetchAtOnce(trainer, {{"t", keys}});
    HOTROW_RETURN_IF_ERROR(trainer.Forward(batch, {rows}, {options.timeout}));
    EXPECT_EQ(rows, Floats(rows.size(), steps++));
    Check(trainer.Backward(batch, {gradients}));
    return trainer.Step({.timeout = patient.timeout}).status();
  };
  ASSERT_OK(round(patient));
  server_.process().Stop();
  absl::Status status;
  while (status.ok() && steps < 100) status = round({Seconds(3)});
  EXPECT_TRUE(Fails(status, absl::StatusCode::kDeadlineExceeded, "the store"));
  server_.process().Signal(SIGCONT);
  ASSERT_OK(round(patient));
  ASSERT_OK(trainer.Close(patient));
  EXPECT_EQ(Must(table_.Lookup(keys)), Floats(rows.size(), steps));
}

}  // namespace
}  // namespace hotrow::test
