// A node comes back without its last writes, when the others have restarted too.

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "tests/cluster/cluster_fixture.h"
#include "tests/cluster/mirrored_table.h"

namespace hotrow::test {
namespace {

class ClusterWithAShortReplica : public ClusterFixture {
 protected:
  // Node 0's snapshot lacks one write to every shard.
  void WriteAfterSnapshot(MirroredTable& rows) {
    node(0).process().Stop();
    std::filesystem::copy(node(0).data_dir(), dir_ / "snapshot",
                          std::filesystem::copy_options::recursive);
    node(0).process().Signal(SIGCONT);
    rows.Push(FirstKeys(500));
  }

  void RestoreSnapshot() {
    std::filesystem::remove_all(node(0).data_dir());
    std::filesystem::rename(dir_ / "snapshot", node(0).data_dir());
  }

  void CutLog(int index) {
    std::filesystem::path newest;
    for (const auto& file : std::filesystem::directory_iterator(node(index).data_dir() + "/log")) {
      if (file.path().extension() == ".log") newest = std::max(newest, file.path());
    }
    resize_file(newest, file_size(newest) - 5);
  }

  // No node may see another go.
  void KillAll() {
    for (int i = 0; i < local_->size(); ++i) node(i).process().Stop();
    for (int i = 0; i < local_->size(); ++i) node(i).Kill();
  }

  void StartTheRest() {
    for (int i = 0; i < local_->size(); ++i) {
      if (!node(i).started()) node(i).Start();
    }
  }

  void ExpectNothingLost(const MirroredTable& rows) {
    rows.ExpectIntact();
    ExpectReplicasAgree(store());
    rows.ExpectIntact();
  }
};

TEST_F(ClusterWithAShortReplica, LosesNothingToASnapshotOrACutLog) {
  Start(3, {"--durability", "sync"});
  MirroredTable rows(store());
  WriteAfterSnapshot(rows);
  KillAll();
  RestoreSnapshot();
  StartTheRest();
  ExpectNothingLost(rows);

  rows.Push(FirstKeys(500));
  KillAll();
  CutLog(1);
  StartTheRest();
  ExpectNothingLost(rows);
}

TEST_F(ClusterWithAShortReplica, LosesNothingIfThatNodeIsBackLongBeforeTheOthers) {
  Start(3, {"--replicas", "2"});
  MirroredTable rows(store());
  WriteAfterSnapshot(rows);
  KillAll();
  RestoreSnapshot();
  node(0).Start();
  const Key key = KeyLedBy(AwaitProblem(store(), "the last complete copy may be"), NameOf(0));
  // Longer than it takes to go on without a silent node.
  EXPECT_FALSE(rows.table().Lookup({&key, 1}, {.timeout = Seconds(4)}).ok());
  // A clean stop does not make it any more complete.
  ASSERT_EQ(node(0).Terminate(), 0);
  node(0).Start();
  AwaitProblem(store(), "the last complete copy may be");
  StartTheRest();
  ExpectNothingLost(rows);
}

TEST_F(ClusterWithAShortReplica, GoesOnOnceAnyTwoHaveComparedTheirLogs) {
  Start(3);
  MirroredTable rows(store());
  WriteAfterSnapshot(rows);
  KillAll();
  RestoreSnapshot();
  node(0).Start();
  node(1).Start();
  rows.ExpectIntact();
  rows.Change();
  rows.ExpectIntact();
}

TEST_F(ClusterWithAShortReplica, ANodeThatRestartsAloneGoesOnWhenItIsToldTo) {
  Start(2);
  MirroredTable rows(store());
  KillAll();
  node(0).Start();
  AwaitProblem(store(), "hotrow recover --accept-loss");
  EXPECT_TRUE(Refused(Hotrow({"recover"}), 1, "start the nodes that do not answer"));
  ASSERT_OK(cluster().Recover({.accept_loss = true}));
  rows.Change();
  rows.ExpectIntact();
}

// The node that stops last is the only member, so no other is compared with it.
TEST_F(ClusterWithAShortReplica, TheMapShowsThatTheLastMemberIsShort) {
  Start(2);
  MirroredTable rows(store());
  WriteAfterSnapshot(rows);
  ASSERT_EQ(node(1).Terminate(), 0);
  node(0).Kill();
  RestoreSnapshot();
  for (const int i : {0, 1}) node(i).Start();
  AwaitProblem(store(), "every in-sync copy may have lost writes");
  ASSERT_OK(cluster().Recover({.accept_loss = true}));
  ExpectNothingLost(rows);
}

TEST_F(ClusterWithAShortReplica, AnOnlyCopyWhoseLogIsCutStaysDownUntilTheLossIsAccepted) {
  Start(1);
  const MirroredTable rows(store());
  ASSERT_OK(rows.table().Erase(FirstKeys(1)));
  KillAll();
  CutLog(0);
  StartTheRest();
  AwaitProblem(store(), "every in-sync copy may have lost writes");
  EXPECT_NE(node(0).process().err().find("has been cut short"), std::string::npos);
  ASSERT_OK(cluster().Recover({.accept_loss = true}));
  rows.ExpectIntact();
}

}  // namespace
}  // namespace hotrow::test
