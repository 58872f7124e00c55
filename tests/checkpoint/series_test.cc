// Which checkpoints `keep` deletes, and which are exact.

#include "tests/checkpoint/saved_rows.h"

namespace hotrow::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class SeriesTest : public SavingStoreTest {
 protected:
  void SetUp() override { FillTables(store_, 1, 2, 4, 1); }

  std::vector<std::string> DeletedBy(const std::string& name, uint32_t keep) const {
    return Must(store_.Checkpoint(name, {.keep = keep})).deleted;
  }
  Trainer TrainerOf(const std::string& table, const std::string& job) const {
    return Must(store_.CreateTrainer({table}, {.device = "cpu", .job = job}));
  }
};
HOTROW_ON_STORES(SeriesTest, "Embedded", "Server", "Cluster");

TEST_P(SeriesTest, KeepSparesThoseOfOtherStoresAndCopiesUnderOtherNames) {
  EXPECT_THAT(DeletedBy("a", 0), IsEmpty());
  EXPECT_THAT(DeletedBy("b", 0), IsEmpty());
  std::filesystem::copy(saved_ / "a.checkpoint", saved_ / "a-copy.checkpoint");
  const Deployment elsewhere(GetParam() == "Cluster" ? "Cluster" : "Embedded",
                             {"--checkpoint-dir", saved_.path()});
  const Store other = Must(Store::Open(
      elsewhere.target(), {.timeout = kAmpleTime, .checkpoint_directory = saved_.path()}));
  ASSERT_OK(other.CreateTable("t0", CounterSpec(1)));
  EXPECT_THAT(Must(other.Checkpoint("empty", {.keep = 1})).deleted, IsEmpty());
  ASSERT_OK(other.Restore("b"));
  EXPECT_THAT(Must(other.Checkpoint("restored", {.keep = 1})).deleted, ElementsAre("empty"));

  if (GetParam() == "Embedded") Check(store_.Close());
  deployment_.KillAndRestart();
  const Store again = Must(Store::Open(
      deployment_.target(), {.timeout = kAmpleTime, .checkpoint_directory = saved_.path()}));
  EXPECT_THAT(Must(again.Checkpoint("c", {.keep = 1})).deleted, ElementsAre("a", "b"));
  EXPECT_THAT(CheckpointNames(again), ElementsAre("a-copy", "restored", "c"));
}

TEST_P(SeriesTest, OneOfADeadJobsRowsIsMarkedThroughARestoreAndDisplacesNoExactOne) {
  EXPECT_THAT(DeletedBy("exact-1", 2), IsEmpty());
  EXPECT_THAT(DeletedBy("exact-2", 2), IsEmpty());
  LeaveJobUnfinished(store_, "t1", "night");
  EXPECT_THAT(DeletedBy("cron-1", 1), IsEmpty());
  EXPECT_THAT(DeletedBy("cron-2", 1), ElementsAre("cron-1"));
  const CheckpointInfo cron = Must(store_.GetCheckpoint("cron-2"));
  EXPECT_EQ(cron.tables[0].unfinished_job, "");
  EXPECT_EQ(cron.tables[1].unfinished_job, "night");

  for (const std::string prefix : {"", "copy."}) {
    EXPECT_FALSE(Must(store_.Restore("cron-2", {.prefix = prefix})).exact());
    const Trainer next = TrainerOf(prefix + "t1", "next");
    EXPECT_TRUE(Fails(next.Forward(next.Prefetch({}), {}), absl::StatusCode::kFailedPrecondition,
                      "\"night\" did not end cleanly"));
    CountUp(TrainerOf(prefix + "t0", "other"), Must(store_.GetTable(prefix + "t0")), {1});
    ASSERT_OK(store_.DropTable(prefix + "t0"));
  }
  ASSERT_OK(store_.DropTable("copy.t1"));
  EXPECT_FALSE(Must(store_.Checkpoint("cron-3")).exact());

  // Those that are not exact take no place among the two.
  EXPECT_TRUE(Must(store_.Restore("exact-2")).exact());
  EXPECT_THAT(DeletedBy("exact-3", 2), ElementsAre("exact-1", "cron-2"));
  EXPECT_THAT(CheckpointNames(store_), ElementsAre("exact-2", "cron-3", "exact-3"));
}

TEST_P(SeriesTest, ATablesLastExactRowsStayThoughAnotherTableIsNeverExact) {
  LeaveJobUnfinished(store_, "t1", "endless");
  EXPECT_THAT(DeletedBy("cron-1", 1), IsEmpty());
  EXPECT_THAT(DeletedBy("cron-2", 1), ElementsAre("cron-1"));
  LeaveJobUnfinished(store_, "t0", "night");
  EXPECT_THAT(DeletedBy("cron-3", 1), IsEmpty());
  EXPECT_THAT(DeletedBy("cron-4", 1), ElementsAre("cron-3"));
  EXPECT_TRUE(Must(store_.Restore("cron-2", {.tables = {"t0"}})).exact());
  EXPECT_THAT(DeletedBy("cron-5", 1), ElementsAre("cron-2", "cron-4"));
}

TEST_P(SeriesTest, UnderARunningJobOnlyItsOwnOrOneThatPausesItIsExact) {
  const Trainer first = TrainerOf("t0", "first");
  const Trainer second = TrainerOf("t1", "second");
  const auto begin = [&](const CheckpointProgress&) {
    CountUp(first, Must(store_.GetTable("t0")), {1});
    return absl::OkStatus();
  };
  EXPECT_FALSE(Must(store_.Checkpoint("begun-midway", {.progress = begin})).exact());
  CountUp(second, Must(store_.GetTable("t1")), {1});
  ASSERT_OK(second.Flush());
  EXPECT_TRUE(Must(first.Checkpoint("own")).exact());
  EXPECT_TRUE(Must(first.Checkpoint("both", {.tables = {"t0", "t1"}})).exact());
  EXPECT_FALSE(Must(store_.Checkpoint("one-paused", {.paused_jobs = {"first"}})).exact());
  EXPECT_TRUE(Must(store_.Checkpoint("paused", {.paused_jobs = {"first", "second"}})).exact());

  ASSERT_OK(store_.BreakLease({.job = "second"}));
  EXPECT_FALSE(Must(first.Checkpoint("dead", {.tables = {"t0", "t1"}})).exact());
  EXPECT_FALSE(Must(store_.Checkpoint("dead-too", {.paused_jobs = {"first", "second"}})).exact());
  second.Close().IgnoreError();
}

TEST(CopiedStoreTest, ACopyHasASeriesOfItsOwnAndOneThatIsMovedKeepsIts) {
  const TempDir root;
  const auto deleted_by = [&](const std::string& directory, const std::string& name) {
    const Store store =
        Must(Store::Open(root / directory, {.checkpoint_directory = root / "saved"}));
    FillTables(store, 1, 1, 4, 1);
    return Must(store.Checkpoint(name, {.keep = 1})).deleted;
  };
  EXPECT_THAT(deleted_by("store", "a"), IsEmpty());
  std::filesystem::copy(root / "store", root / "copy", std::filesystem::copy_options::recursive);
  EXPECT_THAT(deleted_by("copy", "b"), IsEmpty());
  std::filesystem::rename(root / "store", root / "moved");
  EXPECT_THAT(deleted_by("moved", "c"), ElementsAre("a"));
}

}  // namespace
}  // namespace hotrow::test
