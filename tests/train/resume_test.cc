// A trainer's checkpoints and restores, and what follows a job that did not end cleanly.

#include <limits>

#include "tests/train/recording.h"
#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

class ResumeTest : public TrainTest {
 protected:
  // A job takes checkpoint "one" after a step, and loses its lease with a second step written and a
  // third not.
  void LeaveUnfinished() {
    const Trainer trainer = NewTrainer({.publish_interval = {}, .job = "night"});
    CountUp(trainer, table_, {1});
    Must(trainer.Checkpoint("one"));
    CountUp(trainer, table_, {1});
    Check(trainer.Flush());
    CountUp(trainer, table_, {1});
    Must(store_.BreakLease({.job = "night"}));
    EXPECT_FALSE(trainer.Close().ok());
  }

  static Floats RowOfOne(const Trainer& trainer) {
    return ForwardOf(trainer, trainer.Prefetch({{"t", Keys{1}}}), 2);
  }
};
HOTROW_TEST_ON(ResumeTest, AllDevices());

TEST_P(ResumeTest, TheNextJobIsToldToChooseAndMayContinue) {
  LeaveUnfinished();
  ASSERT_OK(table_.Erase(Keys{2}));
  const Trainer undecided = NewTrainer();
  const Batch batch = undecided.Prefetch({{"t", Keys{1}}});
  Floats row(2);
  for (const std::string text : {"\"night\" did not end", "restore a", "continue_unfinished"}) {
    EXPECT_TRUE(
        Fails(undecided.Forward(batch, {row}), absl::StatusCode::kFailedPrecondition, text));
  }
  EXPECT_TRUE(
      Fails(undecided.Checkpoint("mixed"), absl::StatusCode::kFailedPrecondition, "did not end"));
  EXPECT_OK(undecided.Evaluate(batch, {row}));
  EXPECT_THAT(Must(store_.ListLeases()), ::testing::IsEmpty());

  const Trainer next = NewTrainer({.continue_unfinished = true});
  EXPECT_OK(next.Checkpoint("mixed"));
  EXPECT_EQ(RowOfOne(next), Floats(2, 2));
  ASSERT_OK(next.Close());
  EXPECT_OK(undecided.Forward(batch, {row}));
}

TEST_P(ResumeTest, TheNextJobMayRestoreAsItIsMade) {
  LeaveUnfinished();
  EXPECT_TRUE(Fails(store_.CreateTrainer({"t"}, OnDevice({.restore = "two"})),
                    absl::StatusCode::kNotFound, "no checkpoint"));
  EXPECT_EQ(RowOfOne(NewTrainer({.restore = "one"})), Floats(2, 1));
}

TEST_P(ResumeTest, ATrainerWithoutTheLeaseFollowsTheStoresRestore) {
  LeaveUnfinished();
  const Trainer trainer = NewTrainer();
  const Batch batch = trainer.Prefetch({{"t", Keys{1}}});
  ASSERT_OK(store_.Restore("one"));
  EXPECT_OK(trainer.Checkpoint("copy"));
  Floats row(2);
  ASSERT_OK(trainer.Evaluate(batch, {row}));
  EXPECT_EQ(row, Floats(2, 1));
  ASSERT_OK(store_.Restore("one"));
  CountUp(trainer, table_, {1});
  EXPECT_EQ(RowOfOne(trainer), Floats(2, 2));
}

TEST_P(ResumeTest, AnOpenTrainerForgetsItsRowsAndGradientsButAFailedRestoreLosesNoStep) {
  const Trainer trainer = NewTrainer({.publish_interval = {}});
  ASSERT_OK(trainer.Checkpoint("empty"));
  CountUp(trainer, table_, {1});
  ASSERT_OK(trainer.Checkpoint("one"));
  CountUp(trainer, table_, {1});
  EXPECT_TRUE(Fails(trainer.Restore("none"), absl::StatusCode::kNotFound, "no checkpoint"));
  EXPECT_EQ(RowOfOne(trainer), Floats(2, 2));

  const Batch batch = Backpropagate(trainer, table_, {1}, std::numeric_limits<float>::infinity());
  ASSERT_OK(trainer.Restore("one"));
  EXPECT_EQ(ForwardOf(trainer, batch, 2), Floats(2, 1));
  CountUp(trainer, table_, {1});
  ASSERT_OK(trainer.Close());
  EXPECT_EQ(StoredRows(table_), (StoredRowMap{{1, {2, 2}}}));

  ASSERT_OK(store_.DropTable("t"));
  ASSERT_OK(
      store_.CreateTable("t", {.dim = 2, .init = Init::kZeros, .optimizer = Optimizer::kAdam}));
  EXPECT_TRUE(Fails(NewTrainer().Restore("one"), absl::StatusCode::kFailedPrecondition, "adam"));
  EXPECT_EQ(Must(store_.GetTable("t")).info().spec.optimizer, Optimizer::kAdam);
}

TEST_P(ResumeTest, RanksSaveExactlyOneStepAndGoBackToItTogether) {
  if (!RanksMayBeThreads(GetParam())) GTEST_SKIP();
  const std::vector<std::string> tables = CreateRecordedTables(store_);
  std::atomic<uint64_t> digest = 0;
  OnEachRank(3, [&](uint32_t rank) {
    const Trainer trainer = NewTrainer({.cache_bytes = 64 * kKiB,
                                        .threads = 1,
                                        .rank = rank,
                                        .world_size = 3,
                                        .timeout = Seconds(200)},
                                       tables);
    digest += PlayRecording(trainer, 1, 5);
    EXPECT_TRUE(Fails(trainer.Checkpoint(rank == 2 ? "b" : "a"), absl::StatusCode::kInvalidArgument,
                      "rank 2 names checkpoint \"b\""));
    const CheckpointInfo info = Must(trainer.Checkpoint("a", {.metadata = {{"step", "5"}}}));
    EXPECT_EQ(info.name, "a");
    EXPECT_EQ(info.tables.size(), tables.size());
    EXPECT_TRUE(Fails(trainer.Checkpoint("a"), absl::StatusCode::kAlreadyExists, "exists"));
    PlayRecording(trainer, 1, 8, {}, 5);
    EXPECT_EQ(Must(trainer.Restore("a")).metadata, info.metadata);
    digest += PlayRecording(trainer, 1, 10, {}, 5);
    // Rank 0 has no more batches, so another must lead.
    if (rank != 0) {
      EXPECT_OK(trainer.Checkpoint("end"));
    }
    EXPECT_OK(trainer.Join());
    EXPECT_OK(trainer.Close());
  });
  ExpectBaseline(store_, digest, 10);
  ASSERT_OK(store_.Restore("a"));
  EXPECT_EQ(ReadRecordedRows(store_), RecordedBaseline(5).rows);
  ASSERT_OK(store_.Restore("end"));
  ExpectBaseline(store_, digest, 10);
}

}  // namespace
}  // namespace hotrow::test
