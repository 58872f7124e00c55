// Expiry across checkpoints, restores and publishing, on a server whose clock the test sets.

#include <atomic>

#include "tests/checkpoint/saved_rows.h"
#include "tests/support/eventually.h"

namespace hotrow::test {
namespace {

class AgesTest : public ::testing::Test {
 protected:
  static constexpr double kTtl = 80;

  // With the keys from 0 to 19.
  Table Expiring(const std::string& name, double ttl = kTtl) const {
    TableSpec spec = CounterSpec(1);
    spec.ttl = ttl;
    Table table = Must(store_.CreateTable(name, spec));
    Renew(table, 0, 20);
    return table;
  }
  static void Renew(const Table& table, Key first, size_t count) {
    Check(table.Assign(Sequence(first, count), Floats(count, 1)));
  }
  void Pass(double seconds) { now_ms_ += static_cast<uint64_t>(seconds * 1000); }

  static Keys KeysOnceAtMost(const Table& table, size_t count) {
    AwaitTrue("rows to expire", [&] { return Must(table.Count()) <= count; });
    Keys keys;
    for (const auto& [key, row] : StoredRows(table)) keys.push_back(key);
    return keys;
  }

  // Tables are swept in the order of their making, so all others have been by then.
  void PassTtlAndAwaitSweeps(double ttl = kTtl) {
    const Table canary = Expiring("canary", ttl);
    Pass(ttl + 10);
    KeysOnceAtMost(canary, 0);
    Check(store_.DropTable("canary"));
  }

  const TempDir directory_;
  // In the past, or the server would take its drafts for abandoned.
  std::atomic<uint64_t> now_ms_ = 1'600'000'000'300;
  const std::unique_ptr<service::Server> server_ =
      Must(service::Server::Start({.engine = {.directory = directory_ / "store",
                                              .memory_bytes = 8 * kMiB,
                                              .shards = 1,
                                              .wall_clock_ms = [this] { return now_ms_.load(); }},
                                   .listen = {"127.0.0.1", 0}}));
  const Store store_ = OpenPatiently(TargetOf(*server_));
};

TEST_F(AgesTest, ARowIsAsOldAfterARestoreAsItWasAtTheCheckpoint) {
  const Table table = Expiring("t");
  ASSERT_OK(store_.Checkpoint("base"));
  Pass(10);
  Renew(table, 10, 10);  // Only their times change.
  Pass(50);
  Renew(table, 15, 5);
  ASSERT_OK(store_.Checkpoint("a"));
  Pass(1);
  EXPECT_LT(Must(store_.Checkpoint("same")).written_bytes, kKiB);
  EXPECT_EQ(EntriesOf(directory_ / "store/checkpoints/same.checkpoint"),
            EntriesOf(directory_ / "store/checkpoints/a.checkpoint"));

  for (const double wait : {0.0, 30 * 86400.0}) {
    Pass(wait);
    ASSERT_OK(store_.Restore("a"));
    EXPECT_EQ(Must(table.Count()), 20);
    Pass(22);
    EXPECT_EQ(KeysOnceAtMost(table, 10), Sequence(10, 10));
    Pass(10);
    EXPECT_EQ(KeysOnceAtMost(table, 5), Sequence(15, 5));
    Pass(50);
    KeysOnceAtMost(table, 0);
  }
}

TEST_F(AgesTest, ACheckpointDoesNotBuildOnFilesOfTheOtherKind) {
  const Table table = Expiring("t");
  const StoredRowMap rows = StoredRows(table);
  for (const double ttl : {kTtl, 0.0, 2 * kTtl}) {
    ASSERT_OK(store_.AlterTable("t", {.ttl = ttl}));
    const std::string name = std::to_string(ttl);
    const CheckpointInfo info = Must(store_.Checkpoint(name));
    EXPECT_EQ(info.written_bytes, info.bytes);
    ASSERT_OK(store_.Restore(name));
    EXPECT_EQ(StoredRows(table), rows);
  }
}

TEST_F(AgesTest, ACopyUnderAnotherNameKeepsItsRowsBeforeAndAfterItIsPublished) {
  const Table table = Expiring("t");
  ASSERT_OK(store_.Checkpoint("a"));
  EXPECT_EQ(Must(store_.Restore("a", {.prefix = "v1."})).tables[0].spec.ttl, 0);
  PassTtlAndAwaitSweeps();
  ASSERT_OK(store_.PublishModel("m", {{"t", "v1.t"}}));
  PassTtlAndAwaitSweeps();
  EXPECT_EQ(Must(Must(store_.GetTable("v1.t")).Count()), 20);
  EXPECT_EQ(Must(table.Count()), 0);
}

TEST_F(AgesTest, APublishedTableLosesRowsOnlyWhileItIsWritten) {
  const Table table = Expiring("t");
  ASSERT_OK(store_.PublishModel("m", {{"t", "t"}}));
  for (int i = 0; i < 2; ++i) PassTtlAndAwaitSweeps();
  EXPECT_EQ(Must(table.Count()), 20);

  Renew(table, 15, 5);
  for (int i = 0; i < 3; ++i) PassTtlAndAwaitSweeps();
  EXPECT_EQ(KeysOnceAtMost(table, 5), Sequence(15, 5));
  ASSERT_OK(store_.DropModel("m"));
  Pass(kTtl + 10);
  KeysOnceAtMost(table, 0);
}

TEST_F(AgesTest, AVersionThatIsForgottenKeepsItsRowsWhileWorkersLeaveIt) {
  const Table table = Expiring("t");
  ASSERT_OK(store_.CreateTable("next", CounterSpec(1)));
  ASSERT_OK(store_.PublishModel("m", {{"t", "t"}}));
  for (const double ttl : {kTtl, 1.0}) PassTtlAndAwaitSweeps(ttl);
  ASSERT_OK(store_.PublishModel("m", {{"t", "next"}}, {.keep = 1}));
  for (int i = 0; i < 2; ++i) PassTtlAndAwaitSweeps(1);
  EXPECT_EQ(Must(table.Count()), 20);
  Pass(kTtl);
  KeysOnceAtMost(table, 0);
}

TEST_F(AgesTest, AJobThatResumesFindsTheRowsThatItsLeaseKept) {
  const Table table = Expiring("t");
  const Trainer trainer = Must(store_.CreateTrainer({"t"}, {.device = "cpu"}));
  CountUp(trainer, table, {0});
  Pass(2 * kTtl);
  ASSERT_OK(trainer.Checkpoint("a"));
  ASSERT_OK(trainer.Restore("a"));
  PassTtlAndAwaitSweeps();
  EXPECT_EQ(Must(table.Count()), 20);
  CountUp(trainer, table, {3});
  ASSERT_OK(trainer.Close());
  Pass(10);
  EXPECT_EQ(KeysOnceAtMost(table, 1), Keys{3});

  // One that never trains does not hold them for ever.
  ASSERT_OK(store_.CreateTrainer({"t"}, {.device = "cpu", .restore = "a"}));
  Pass(3000);
  KeysOnceAtMost(table, 0);
}

}  // namespace
}  // namespace hotrow::test
