// What a cluster does when a directory, or etcd, comes back with an earlier state.

#include <csignal>
#include <filesystem>

#include "server/cluster/fork.h"
#include "server/cluster/map_keeper.h"
#include "tests/cluster/cluster_fixture.h"
#include "tests/cluster/counting_load.h"
#include "tests/cluster/mirrored_table.h"
#include "tests/cluster/sample_map.h"

namespace hotrow::test {
namespace {

// Two nodes with a table.
class Rollbacks : public ClusterFixture {
 protected:
  void TakeCopy(const std::string& directory) const {
    std::filesystem::copy(directory, copy_, std::filesystem::copy_options::recursive);
  }

  void RestoreCopy(const std::string& directory) const {
    std::filesystem::remove_all(directory);
    std::filesystem::rename(copy_, directory);
  }

  void SnapshotNode0() {
    node(0).process().Stop();
    TakeCopy(node(0).data_dir());
    node(0).process().Signal(SIGCONT);
  }

  void RollBackNode0() {
    node(0).Kill();
    node(1).process().Stop();  // So that it does not fail over first.
    RestoreCopy(node(0).data_dir());
    node(0).Start();
    node(1).process().Signal(SIGCONT);
  }

  void SnapshotEtcd() {
    local_->etcd().Kill();
    TakeCopy(dir_ / "etcd");
    local_->etcd().Start();
  }

  void RollBackEtcd() {
    local_->etcd().Kill();
    RestoreCopy(dir_ / "etcd");
    local_->etcd().Start();
  }

  void EmptyEtcd() {
    local_->etcd().Wipe();
    local_->etcd().Start();
  }

  // Node 0 misses writes and a table, and then goes on alone from a map that knows of neither.
  void ForkAtNode0() {
    SnapshotEtcd();
    node(0).Kill();
    rows_.Change();
    ASSERT_OK(store().CreateTable("later", {.dim = 1}));
    node(1).Kill();
    RollBackEtcd();
    // Its versions and epochs pass the true ones.
    for (int i = 0; i < 5; ++i) {
      node(0).Kill();
      node(0).Start();
    }
    const Store alone = OpenPatiently(node(0).target());
    ASSERT_OK(Must(alone.GetCluster()).Recover({.accept_loss = true}));
    ASSERT_OK(Must(alone.GetTable("t")).Erase(FirstKeys(500)));
    node(1).Start();
  }

  void ExpectNothingLost() {
    ExpectReplicasAgree(store());
    rows_.ExpectIntact();
  }

  const std::string copy_ = dir_ / "copy";
  const ClusterStatus at_start_ = Start(2);
  MirroredTable rows_{store()};
};

TEST_F(Rollbacks, ADirectoryThatIsRolledBackDoesNotOverwriteItsPeer) {
  for (const bool from_this_run : {false, true}) {
    SCOPED_TRACE(from_this_run ? "a snapshot of the running node" : "a copy from its last run");
    if (from_this_run) {
      SnapshotNode0();
    } else {
      node(0).Terminate();
      TakeCopy(node(0).data_dir());
      node(0).Start();
    }
    AwaitRest(store());
    for (int i = 0; i < 3; ++i) rows_.Change();
    RollBackNode0();
    ExpectNothingLost();
  }
}

// The backup has not yet been told that the write is committed.
TEST_F(Rollbacks, ADirectoryThatLacksOnlyItsLastWriteDoesNotCutItOff) {
  const std::vector<Key> key = {KeyLedBy(at_start_, NameOf(0))};
  SnapshotNode0();
  rows_.Push(key);
  RollBackNode0();
  ExpectNothingLost();
}

TEST_F(Rollbacks, ANodeGivesWayToACopyOfItsDirectoryThatStartedWhileItWasFrozen) {
  node(0).process().Stop();
  TakeCopy(node(0).data_dir());
  const ServerProcess copy(copy_, {"--etcd", local_->etcd().url(), "--cluster", LocalCluster::kName,
                                   "--node", NameOf(0), "--memory", "8MiB"});
  node(0).process().Signal(SIGCONT);
  AwaitTrue("the original to give way", [&] {
    return node(0).process().err().find("replaced by another of its name") != std::string::npos;
  });
  rows_.MoveTo(OpenPatiently(node(0).target()));
  rows_.Change();
  ExpectReplicasAgree(OpenPatiently(copy.target()));
  rows_.ExpectIntact();
}

// In the restored map the node that was down is still in sync, and the primary of half the shards.
TEST_F(Rollbacks, ARestoredEtcdLosesNoWriteAndLetsNoOutdatedNodeServe) {
  CountingLoad load(local_->target(), 4000, /*seed=*/1);
  SnapshotEtcd();
  node(0).Kill();
  rows_.Change();
  ASSERT_OK(store().CreateTable("later", {.dim = 1}));

  RollBackEtcd();
  AwaitProblem(store(), "hotrow recover");
  // This looks at etcd itself, so the node has had its say there before it is frozen.
  EXPECT_TRUE(Fails(cluster().Rebalance(), absl::StatusCode::kFailedPrecondition, "recover"));
  rows_.Change();

  node(1).process().Stop();
  node(0).Start();
  const ClusterStatus alone = AwaitProblem(OpenPatiently(node(0).target()), "hotrow recover");
  for (const ShardStatus& shard : alone.shards) EXPECT_FALSE(shard.serving);
  node(1).process().Signal(SIGCONT);
  load.AwaitProgress();

  EXPECT_TRUE(Must(Must(OpenPatiently(node(0).target()).GetCluster()).Recover()).rebuilds_map);
  load.Finish();
  rows_.ExpectIntact();
  EXPECT_OK(store().GetTable("later"));
}

TEST_F(Rollbacks, RecoverGivesUpTheHistoryOfARestoredEtcdOnlyIfToldTo) {
  ForkAtNode0();
  EXPECT_TRUE(Refused(Hotrow({"recover"}), 1, "since \"node0\" went on from an old map"));
  const Recovery recovery = Must(cluster().Recover({.accept_loss = true}));
  EXPECT_EQ(recovery.shards.size(), kShards);
  for (const ShardRecovery& shard : recovery.shards) {
    EXPECT_TRUE(shard.may_lose_writes);
    EXPECT_EQ(shard.primary, NameOf(1));
  }
  ExpectNothingLost();
  EXPECT_OK(store().GetTable("later"));
}

cluster::ClusterMap ChangedBy(const std::string& node, const cluster::ClusterMap& before) {
  cluster::ClusterMap after = before;
  StampChanges(before, node, after);
  return after;
}

TEST(MapHistory, OfTwoHistoriesTheOneThatEtcdHasLostIsChosenOrElseNeither) {
  const auto share = [](const cluster::ClusterMap& map) {
    return std::make_shared<const cluster::ClusterMap>(map);
  };
  const cluster::MapPtr snapshot = share(SampleMap(1, 2, 1));
  const cluster::MapPtr lost = share(ChangedBy("a", *snapshot));
  const cluster::MapPtr fork = share(ChangedBy("b", ChangedBy("b", *snapshot)));
  for (const cluster::MapPtr& stored : {cluster::MapPtr(), snapshot, lost}) {
    const cluster::History one =
        Must(cluster::ChooseHistory({{"a", lost}, {"b", snapshot}}, stored));
    EXPECT_TRUE(one.map == lost && one.strays.empty());
  }
  // The stray may not have saved its copy.
  for (const cluster::MapPtr& copy : {fork, snapshot}) {
    const cluster::History two = Must(cluster::ChooseHistory({{"a", lost}, {"b", copy}}, fork));
    EXPECT_TRUE(two.map == lost && two.strays == cluster::NodeNames{"b"});
  }
  constexpr auto kCode = absl::StatusCode::kFailedPrecondition;
  for (const cluster::MapPtr& stored : {cluster::MapPtr(), snapshot}) {
    EXPECT_TRUE(Fails(cluster::ChooseHistory({{"a", lost}, {"b", fork}}, stored), kCode,
                      "nothing shows which"));
  }
  cluster::ClusterMap dropped = *fork;
  dropped.tables = std::make_shared<std::vector<TableInfo>>();
  EXPECT_TRUE(Fails(cluster::ChooseHistory({{"a", lost}, {"b", share(dropped)}}, fork), kCode,
                    "cannot be reconciled"));
}

TEST(MapHistory, AMapThatWentBackIsKnownEvenOnceItsVersionHasCaughtUp) {
  const cluster::ClusterMap snapshot = SampleMap(1, 2, 0);
  const cluster::ClusterMap known = ChangedBy("a", snapshot);
  const cluster::ClusterMap fork = ChangedBy("b", snapshot);
  EXPECT_TRUE(Continues(known, known, /*was_lost=*/false));
  EXPECT_TRUE(Continues(known, ChangedBy("b", known), /*was_lost=*/false));
  EXPECT_FALSE(Continues(known, fork, /*was_lost=*/false));
  EXPECT_FALSE(Continues(known, ChangedBy("c", fork), /*was_lost=*/false));
}

TEST_F(Rollbacks, ANodeThatHearsItselfAtItsOldAddressJoinsTheRebuiltMap) {
  const std::string address = node(1).address();
  EmptyEtcd();
  node(1).Kill();
  const Process respelled({HotrowProgram(), "serve", "--data-dir", node(1).data_dir(), "--etcd",
                           local_->etcd().url(), "--cluster", LocalCluster::kName, "--node",
                           NameOf(1), "--memory", "8MiB", "--listen", address, "--advertise",
                           "localhost" + address.substr(address.find(':'))});
  AwaitTrue("the node to start", [&] { return !respelled.out().empty(); });
  AwaitProblem(store(), "hotrow recover");
  ASSERT_OK(Must(OpenPatiently(node(0).target()).GetCluster()).Recover());
  ExpectNothingLost();
}

TEST_F(Rollbacks, ANodeThatMissedARecoveryGivesUpItsOwnHistory) {
  node(0).process().Stop();
  const std::vector<Key> keys = FirstKeys(500);
  std::vector<Key> absent = keys;
  for (Key& key : absent) key += 1'000'000;
  ASSERT_OK(rows_.table().Erase(absent));  // This one may still reach the frozen node.
  ASSERT_OK(rows_.table().Erase(keys));    // Which only the other node has, and which is lost.
  node(1).Kill();
  EmptyEtcd();
  node(0).process().Signal(SIGCONT);
  AwaitProblem(store(), "hotrow recover");
  ASSERT_OK(cluster().Recover({.accept_loss = true}));
  rows_.Push(keys);
  for (int i = 0; i < 3; ++i) rows_.Change();
  node(1).Start();
  ExpectNothingLost();
}

TEST_F(Rollbacks, OfTwoRecoveriesThatKnowNothingOfEachOtherTheLaterStands) {
  for (const int alone : {0, 1}) {
    local_->etcd().Kill();
    node(1 - alone).Kill();
    EmptyEtcd();
    if (!node(alone).started()) node(alone).Start();
    AwaitProblem(store(), "hotrow recover");
    ASSERT_OK(cluster().Recover({.accept_loss = true}));
    rows_.ExpectIntact();
  }
  rows_.Change();
  node(0).Start();
  ExpectNothingLost();
}

}  // namespace
}  // namespace hotrow::test
