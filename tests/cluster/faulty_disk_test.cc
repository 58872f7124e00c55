// A node that is alive and answers, while its disk does not do its part.

#include <filesystem>
#include <fstream>

#include "hotrow/write_outcome.h"
#include "tests/cluster/cluster_fixture.h"
#include "tests/cluster/counting_load.h"
#include "tests/cluster/mirrored_table.h"

namespace hotrow::test {
namespace {

// Node 0 has the faulty disk.
class FaultyDisk : public ClusterFixture {
 protected:
  ClusterStatus StartWithFaultyDisk(const Words& flags = {}) {
    const Host faulty = {.launcher = {"env", std::string("LD_PRELOAD=") + HOTROW_FAULTY_DISK,
                                      "ASAN_OPTIONS=verify_asan_link_order=0",
                                      "FAULTY_DIRECTORY=" + directory_}};
    return Start(2, flags, "8MiB", {.nodes = {faulty}});
  }

  void Begin(const std::string& fault) const { std::ofstream(directory_ + "." + fault).put('\n'); }
  void End(const std::string& fault) const { std::filesystem::remove(directory_ + "." + fault); }

  // The node must leave all its shards without a call failing, and later come back to them.
  void ExpectClusterOutlasts(const std::string& fault, const std::string& problem) {
    StartWithFaultyDisk({"--test-timers", kHastyTimers});
    CountingLoad load(local_->target(), 4000, /*seed=*/1);
    Begin(fault);
    load.AwaitProgress();
    AwaitStatus(store(), "the node to leave its shards", [](const ClusterStatus& status) {
      return NodeNamed(status, NameOf(0)).replicas == 0;
    });
    AwaitProblem(store(), problem);
    load.AwaitProgress();
    End(fault);
    EXPECT_EQ(NodeNamed(AwaitRest(store()), NameOf(0)).primaries, kShards / 2);
    load.Finish();
  }

  const std::string directory_ = std::filesystem::weakly_canonical(dir_ / NameOf(0));
};

TEST_F(FaultyDisk, ANodeThatIsFullLeavesItsShardsUntilItHasSpace) {
  ExpectClusterOutlasts("full", "the disk is full");
}

TEST_F(FaultyDisk, ANodeThatHangsLeavesItsShardsAsBackupAndAsPrimary) {
  ExpectClusterOutlasts("hung", "its disk does not answer");
}

TEST_F(FaultyDisk, ANodeWhoseReadsHangHandsOverAndStatusSaysWhy) {
  StartWithFaultyDisk({"--io-uring", "false", "--test-timers", kHastyTimers});
  MirroredTable rows(store());
  ASSERT_EQ(node(0).Terminate(), 0);  // So that its rows are on the disk only.
  node(0).Start();
  const std::vector<Key> key = {KeyLedBy(AwaitRest(store()), NameOf(0))};
  Begin("unreadable");
  EXPECT_FALSE(rows.table().Lookup(key, {.timeout = Seconds(0.5)}).ok());
  rows.Push(key);
  const ClusterStatus status = AwaitProblem(store(), "its disk does not answer");
  EXPECT_TRUE(NodeNamed(status, NameOf(0)).up);
  End("unreadable");
  ExpectReplicasAgree(store());
  rows.ExpectIntact();
}

TEST_F(FaultyDisk, AnOnlyCopyThatIsFullRefusesWritesWithTheCauseAndServesReads) {
  const std::vector<Key> key = {KeyLedBy(StartWithFaultyDisk({"--replicas", "1"}), NameOf(0))};
  MirroredTable rows(store());
  Begin("full");
  const absl::Status status = rows.table().Erase(key);
  EXPECT_TRUE(Fails(status, absl::StatusCode::kResourceExhausted, "the disk is full"));
  EXPECT_EQ(OutcomeOf(status), WriteOutcome::kNotApplied);
  rows.ExpectIntact();
  End("full");
  rows.Change();
  node(0).Kill();
  node(0).Start();
  rows.ExpectIntact();
}

TEST_F(FaultyDisk, AWriteWaitsForASyncOnlyIfItsShardIsDownToOneCopy) {
  StartWithFaultyDisk({"--test-timers", kPatientTimers});
  MirroredTable rows(store());
  Begin("unsynced");
  rows.Change();
  ASSERT_EQ(node(1).Terminate(), 0);
  const std::vector<Key> absent = {1'000'000};
  EXPECT_FALSE(rows.table().Erase(absent, {.timeout = Seconds(2.5)}).ok());
  End("unsynced");
  rows.Change();
  rows.ExpectIntact();
}

TEST_F(FaultyDisk, AClusterOfOneReplicaDoesNotSync) {
  StartWithFaultyDisk({"--replicas", "1"});
  MirroredTable rows(store());
  Begin("unsynced");
  rows.Change();
  rows.ExpectIntact();
  End("unsynced");
}

TEST_F(FaultyDisk, ASlowBackupIsWaitedForAndHasEveryAcknowledgedWrite) {
  StartWithFaultyDisk({"--test-timers", "lag_limit=600"});
  MirroredTable rows(store());
  Begin("slow");
  for (int i = 0; i < 5; ++i) rows.Change();
  node(1).Kill();
  End("slow");
  rows.ExpectIntact();
}

}  // namespace
}  // namespace hotrow::test
