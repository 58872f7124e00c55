// What a cluster does when something is away or lost, and how an operator brings it back.

#include <bit>
#include <filesystem>

#include "common/codec.h"
#include "common/key_hash.h"
#include "hotrow/write_outcome.h"
#include "server/engine/engine.h"
#include "tests/cluster/cluster_fixture.h"
#include "tests/cluster/embedded_nodes.h"
#include "tests/cluster/mirrored_table.h"

namespace hotrow::test {
namespace {

using ClusterFailures = ClusterFixture;

// Changes the first value of key 0 in a stopped node's directory, and leaves no other trace.
void FalsifyRow(const std::string& directory, const TableInfo& table, float value) {
  const Deadline deadline = Deadline::After(std::chrono::minutes(1));
  const auto engine = Must(engine::Engine::Open({.directory = directory, .in_cluster = true}));
  engine::ReplicaStore& replicas = engine->replicas();
  const storage::Shard shard{ShardOfHash(HashKey(0), replicas.shards())};
  const auto take = [&](storage::StepKind kind, std::string bytes) {
    const storage::ReplicaStep step = {
        kind, shard, replicas.replica(shard).state().last, {}, storage::Share(std::move(bytes))};
    EXPECT_OK(replicas.Take({&step, 1}, /*logged=*/true, deadline));
  };
  take(storage::StepKind::kCommit, "");
  std::string writes;
  Must(replicas.ReadKeys(table.generation, FirstKeys(1), writes, deadline));
  const auto bits = std::bit_cast<uint32_t>(value);
  writes.replace(writes.rfind(BytesOf(bits)), sizeof bits, BytesOf(bits ^ 1));
  const std::string ledger = replicas.replica(shard).EncodeLedger();
  take(storage::StepKind::kFill, writes);
  take(storage::StepKind::kSettle, ledger);
  EXPECT_OK(engine->Close(deadline));
}

TEST_F(ClusterFailures, VerifyNamesAPrimaryThatDiffersFromBothItsBackups) {
  const ClusterStatus status = Start(3);
  const MirroredTable rows(store());
  int primary = 0;
  while (NameOf(primary) != status.shards[ShardOfHash(HashKey(0), kShards)].replicas[0].node)
    ++primary;
  ASSERT_EQ(node(primary).Terminate(), 0);
  FalsifyRow(node(primary).data_dir(), rows.table().info(), rows.Expected(FirstKeys(1))[0]);
  node(primary).Start();
  AwaitRest(store());
  const Outcome outcome = Hotrow({"verify"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_NE(outcome.err.find(NameOf(primary) + "\" differs from its backups"), std::string::npos)
      << outcome.err;
}

// The false row shows which kind of copy the node got: only a full one replaces it.
TEST_F(ClusterFailures, ANodeGetsOnlyWhatItMissedUnlessItsDiskIsEmptyAndVerifySeesAFalseRow) {
  Start(2);
  MirroredTable rows(store());
  ASSERT_EQ(node(1).Terminate(), 0);
  FalsifyRow(node(1).data_dir(), rows.table().info(), rows.Expected(FirstKeys(1))[0]);
  rows.Change();
  node(1).Start();
  AwaitRest(store());
  const VerifyResult result = Must(cluster().Verify());
  ASSERT_EQ(result.mismatches.size(), 1U);
  EXPECT_EQ(result.mismatches[0].shard, ShardOfHash(HashKey(0), kShards));
  EXPECT_EQ(result.mismatches[0].table, "t");
  EXPECT_EQ(Hotrow({"verify"}).status, 1);

  ASSERT_EQ(node(1).Terminate(), 0);
  std::filesystem::remove_all(node(1).data_dir());
  rows.Change();
  node(1).Start();
  ExpectReplicasAgree(store());
  EXPECT_EQ(Hotrow({"verify"}).status, 0);
  rows.ExpectIntact();

  // Nor may a disk that was emptied before anyone missed the node pass for a copy.
  node(0).Kill();
  std::filesystem::remove_all(node(0).data_dir());
  node(0).Start();
  rows.ExpectIntact();
  ExpectReplicasAgree(store());
}

TEST_F(ClusterFailures, TheReplicasOfANodeThatStaysAwayAreMadeAnew) {
  Start(3, {"--replicas", "2", "--repair-after", "1"});
  MirroredTable rows(store());
  node(0).Kill();
  rows.Change();
  const ClusterStatus status = AwaitRest(store());
  EXPECT_EQ(NodeNamed(status, NameOf(0)).replicas, 0U);
  EXPECT_EQ(NodeNamed(status, NameOf(1)).replicas, kShards);
  ExpectReplicasAgree(store());

  // When it does return, what it held is out of date.
  rows.Change();
  node(0).Start();
  ASSERT_OK(cluster().Rebalance());
  EXPECT_EQ(NodeNamed(AwaitRest(store()), NameOf(0)).replicas, 2 * kShards / 3);
  rows.ExpectIntact();
  ExpectReplicasAgree(store());
}

TEST_F(ClusterFailures, HealthyShardsServeWithoutEtcd) {
  Start(3);
  MirroredTable rows(store());
  local_->etcd().Kill();
  AwaitProblem(store(), "mend etcd");
  // For longer than any lease that was granted before.
  rows.KeepChanging(std::chrono::seconds(2));
  rows.MoveTo(OpenPatiently(node(2).target()));
  rows.ExpectIntact();
  EXPECT_FALSE(store().CreateTable("new", {.dim = 1}, {.timeout = Seconds(0.3)}).ok());

  local_->etcd().Start();
  EXPECT_OK(store().CreateTable("new", {.dim = 1}));
  ExpectReplicasAgree(store());
}

TEST_F(ClusterFailures, TooFewCopiesRefuseWritesButServeReads) {
  Start(2, {"--min-copies", "2"});
  MirroredTable rows(store());
  ASSERT_EQ(node(0).Terminate(), 0);
  AwaitProblem(store(), "too few to take writes");
  rows.ExpectIntact();
  // On a busy machine the time may run out before the answer comes.
  AwaitTrue("a refusal", [&] {
    const absl::Status status = rows.table().Erase(FirstKeys(100), {.timeout = Seconds(0.3)});
    EXPECT_FALSE(status.ok());
    return OutcomeOf(status) == WriteOutcome::kNotApplied &&
           status.ToString().find("takes writes only with 2") != std::string::npos;
  });
  rows.ExpectIntact();

  node(0).Start();
  rows.Change();
  rows.ExpectIntact();
  ExpectReplicasAgree(store());
}

TEST_F(ClusterFailures, RecoverRebuildsAMapThatEtcdHasLost) {
  Start(3);
  MirroredTable rows(store());
  for (const bool nodes_restart : {false, true}) {
    SCOPED_TRACE(nodes_restart ? "nodes restarted" : "nodes running");
    local_->etcd().Wipe();
    for (int i = 0; nodes_restart && i < local_->size(); ++i) node(i).Kill();
    local_->etcd().Start();
    for (int i = 0; nodes_restart && i < local_->size(); ++i) node(i).Start();
    AwaitProblem(store(), "hotrow recover");
    if (!nodes_restart) rows.Change();

    EXPECT_TRUE(Must(cluster().Recover({.dry_run = true})).rebuilds_map);
    const Outcome outcome = Hotrow({"recover"});
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    rows.ExpectIntact();
    rows.Change();
    ExpectReplicasAgree(store());
    EXPECT_OK(store().CreateTable(nodes_restart ? "a" : "b", {.dim = 1}));
    const Recovery again = Must(cluster().Recover());
    EXPECT_TRUE(!again.rebuilds_map && again.shards.empty());
  }
  rows.ExpectIntact();
}

// With a bound of an hour, only the feed can bring the changes.
TEST_F(ClusterFailures, ACacheFollowsWritesThroughAFailoverAndMovesAndKeepsItsRows) {
  Start(3);
  MirroredTable rows(store());
  const Cache cache =
      Must(OpenPatiently(local_->target())
               .CreateCache({"t"}, {.device = "cpu", .max_staleness = Seconds(3600)}));
  const std::vector<Key> keys = FirstKeys(2000);
  std::vector<float> found(keys.size() * MirroredTable::kSpec.dim);
  const auto change_and_follow = [&] {
    rows.Change();
    AwaitTrue("the cache to follow",
              [&] { return cache.Lookup(keys, found).ok() && found == rows.Expected(keys); });
  };
  change_and_follow();
  const uint64_t misses = cache.stats().misses;
  node(0).Kill();
  change_and_follow();
  EXPECT_LT(cache.stats().misses - misses, keys.size() / 4) << "a third of the rows changed hands";

  node(0).Start();
  AwaitRest(store());
  change_and_follow();
  ASSERT_OK(cluster().Drain(NameOf(1)));
  change_and_follow();
  EXPECT_GT(cache.stats().refreshed, 0U);
}

// The files lose nothing here, but the nodes cannot know that.
TEST(PowerLoss, KeepsShardsDownUntilTheLossIsAccepted) {
  EmbeddedNodes nodes(3);
  const Store store = OpenPatiently(nodes.target());
  AwaitRest(store);
  MirroredTable rows(store);
  rows.Change();
  nodes.CyclePower();

  const ClusterStatus status = AwaitProblem(store, "hotrow recover --accept-loss");
  for (const ShardStatus& shard : status.shards) EXPECT_FALSE(shard.serving);
  EXPECT_FALSE(rows.table().Lookup(FirstKeys(1), {.timeout = Seconds(0.3)}).ok());
  EXPECT_TRUE(Refused(RunHotrow(nodes.target(), {"recover"}), 1, "--accept-loss"));

  const Recovery recovery = Must(Must(store.GetCluster()).Recover({.accept_loss = true}));
  EXPECT_EQ(recovery.shards.size(), status.shards.size());
  rows.ExpectIntact();
  rows.Change();
  ExpectReplicasAgree(store);
  rows.ExpectIntact();
}

TEST(PowerLoss, NeedsNoOperatorIfWritesWereSynced) {
  EmbeddedNodes nodes(2, Durability::kSync);
  const Store store = OpenPatiently(nodes.target());
  AwaitRest(store);
  const MirroredTable rows(store);
  nodes.CyclePower();
  rows.ExpectIntact();
  ExpectReplicasAgree(store);
}

}  // namespace
}  // namespace hotrow::test
