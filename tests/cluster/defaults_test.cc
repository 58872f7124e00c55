// How many copies a cluster keeps and needs when it is not told.

#include <filesystem>

#include "tests/cluster/cluster_fixture.h"
#include "tests/cluster/mirrored_table.h"

namespace hotrow::test {
namespace {

class ClusterDefaults : public ClusterFixture {
 protected:
  void ExpectAtRest(uint32_t replicas, uint32_t min_copies) const {
    const ClusterStatus status = AwaitRest(store());
    EXPECT_EQ(status.replicas, replicas);
    EXPECT_EQ(status.min_copies, min_copies);
    for (const ShardStatus& shard : status.shards) EXPECT_EQ(shard.replicas.size(), replicas);
  }
};

TEST_F(ClusterDefaults, ReplicasFollowTheNodesUpToThree) {
  Start(1);
  MirroredTable rows(store());
  ExpectAtRest(1, 1);
  local_->AddNode();
  ExpectAtRest(2, 1);
  local_->AddNode({"--replicas", "3", "--min-copies", "2"});
  ExpectAtRest(3, 2);
  rows.Change();

  ASSERT_OK(cluster().Drain(NameOf(2)));
  ExpectAtRest(2, 1);
  EXPECT_TRUE(Fails(cluster().Drain(NameOf(1)), absl::StatusCode::kFailedPrecondition, "too few"));
  rows.Change();
  ASSERT_OK(cluster().Undrain(NameOf(2)));
  ExpectAtRest(3, 2);
  local_->AddNode();
  ASSERT_OK(cluster().Rebalance());
  ExpectAtRest(3, 2);
  rows.ExpectIntact();
  ExpectReplicasAgree(store());
}

TEST_F(ClusterDefaults, AWriteWhileANodeIsDownOutlastsTheLossOfAnotherDisk) {
  Start(3);
  MirroredTable rows(store());
  node(0).Kill();
  rows.Change();
  node(1).Kill();
  std::filesystem::remove_all(node(1).data_dir());
  rows.ExpectIntact();
  AwaitProblem(store(), "too few to take writes");

  node(1).Start();
  rows.Change();
  AwaitTrue("the dead node to be removed", [&] { return cluster().Remove(NameOf(0)).ok(); });
  ExpectAtRest(2, 1);
  rows.ExpectIntact();
}

TEST_F(ClusterDefaults, ReplicasThatAreGivenStayAndNeedOneCopyFewer) {
  Start(3, {"--replicas", "3"});
  ExpectAtRest(3, 2);
  EXPECT_TRUE(
      Fails(cluster().Drain(NameOf(0)), absl::StatusCode::kFailedPrecondition, "add a node"));
}

}  // namespace
}  // namespace hotrow::test
