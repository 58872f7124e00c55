// A lone rank and its store: the lease, publishing and closing.

#include "tests/support/eventually.h"
#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

constexpr absl::StatusCode kPrecondition = absl::StatusCode::kFailedPrecondition;

using TrainerStoreTest = TrainTest;
HOTROW_TEST_ON(TrainerStoreTest, AllDevices());

TEST_P(TrainerStoreTest, AServingCacheFollowsWithoutAFlushOrAnotherStep) {
  const Cache cache = Must(table_.CreateCache({.device = "cpu"}));
  const Trainer trainer = NewTrainer({.publish_interval = Seconds(0.01)});
  for (const float count : {1.0F, 2.0F}) {
    CountUp(trainer, table_, {1});
    Floats row(2);
    EXPECT_TRUE(Eventually([&] { return cache.Lookup(Keys{1}, row).ok() && row[0] == count; }));
  }
}

TEST_P(TrainerStoreTest, OthersMayWriteOnlyAfterReleaseAndTheTrainerThenSeesIt) {
  const Trainer trainer = NewTrainer({.job = "nightly"});
  const Keys keys = {1, 2};
  const Batch batch = Backpropagate(trainer, table_, keys, -1);
  EXPECT_TRUE(Fails(table_.Erase(keys), kPrecondition, "nightly"));
  EXPECT_TRUE(Fails(trainer.Release(), kPrecondition, "gradients await a step"));
  ASSERT_OK(trainer.Step());
  CountUp(trainer, table_, {3});
  ASSERT_OK(trainer.Release());

  ASSERT_OK(table_.Erase(Keys{1}));
  ASSERT_OK(table_.Push(Keys{2, 3}, Floats(4, -10)));
  EXPECT_TRUE(Fails(trainer.Backward(batch, {Floats(4)}), kPrecondition, "before Release"));
  EXPECT_EQ(ForwardOf(trainer, batch, 4), (Floats{0, 0, 11, 11}));
  EXPECT_TRUE(Fails(table_.Erase(keys), kPrecondition, "nightly"));
  CountUp(trainer, table_, {3});
  ASSERT_OK(trainer.Close());
  EXPECT_EQ(StoredRows(table_), (StoredRowMap{{2, {11, 11}}, {3, {12, 12}}}));
  EXPECT_OK(table_.Erase(keys));
}

TEST_P(TrainerStoreTest, AnotherJobIsRefusedAndANewerAttemptFencesTheOlder) {
  const Trainer older = NewTrainer({.publish_interval = {}, .job = "nightly"});
  CountUp(older, table_, {1});
  const Trainer unnamed = NewTrainer();
  const Batch batch = unnamed.Prefetch({});
  EXPECT_TRUE(Fails(unnamed.Forward(batch, {}), kPrecondition, "nightly"));

  const Trainer newer = NewTrainer({.job = "nightly"});
  CountUp(newer, table_, {2});
  EXPECT_TRUE(Fails(older.Flush(), kPrecondition, "can no longer write"));
  EXPECT_TRUE(Fails(older.Close(), kPrecondition, "can no longer write"));
  EXPECT_OK(older.Close());
  ASSERT_OK(newer.Close());
  EXPECT_EQ(StoredRows(table_), (StoredRowMap{{2, {1, 1}}}));
  EXPECT_OK(unnamed.Forward(batch, {}));
}

TEST_P(TrainerStoreTest, ClosingTheStoreOrLettingGoSavesTheRows) {
  Batch outlives;
  {
    const Trainer dropped = NewTrainer({.publish_interval = {}});
    CountUp(dropped, table_, {1});
    outlives = dropped.Prefetch({{"t", Sequence(0, 100)}});
  }
  const Trainer trainer = NewTrainer({.publish_interval = {}});
  CountUp(trainer, table_, {1});
  ASSERT_OK(store_.Close());
  const Store again = Must(Store::Open(directory_.path()));
  EXPECT_EQ(StoredRows(Must(again.GetTable("t"))), (StoredRowMap{{1, {2, 2}}}));
  EXPECT_THAT(Must(again.ListLeases()), ::testing::IsEmpty());
}

}  // namespace
}  // namespace hotrow::test
