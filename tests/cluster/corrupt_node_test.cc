// A node with flipped bits in the files of its rows.

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "server/cluster/map_json.h"
#include "server/cluster/rebuild.h"
#include "tests/cluster/cluster_fixture.h"
#include "tests/cluster/mirrored_table.h"
#include "tests/support/files.h"

namespace hotrow::test {
namespace {

class CorruptNode : public ClusterFixture {
 protected:
  static ::testing::AssertionResult IsCorrupt(const absl::Status& status) {
    return Fails(status, absl::StatusCode::kDataLoss, "is corrupt");
  }

  // In place, since the node may have the file open. Calling it again undoes it.
  void FlipBitOf(const MirroredTable& rows, Key key, int index) {
    const std::vector<float> row = rows.Expected({&key, 1});
    const std::string bytes(reinterpret_cast<const char*>(row.data()), row.size() * sizeof(float));
    size_t flips = 0;
    for (const auto& file : std::filesystem::directory_iterator(node(index).data_dir() + "/rows")) {
      const std::string contents = ReadFile(file);
      const size_t rest = contents.find(bytes.substr(1));
      if (rest == std::string::npos) continue;
      std::fstream(file.path(), std::ios::in | std::ios::out | std::ios::binary)
          .seekp(static_cast<std::streamoff>(rest - 1))
          .put(static_cast<char>(contents[rest - 1] ^ 1));
      ++flips;
    }
    ASSERT_GT(flips, 0U);
  }

  // Leaves a node's rows on its disk only.
  ClusterStatus Restart(int index) {
    EXPECT_OK(cluster().Verify());  // Which has backups apply their last entries.
    EXPECT_EQ(node(index).Terminate(), 0);
    node(index).Start();
    return AwaitRest(store());
  }

  // Flips a bit in the row of a key whose primary is node 0, and returns the key.
  Key Corrupt(const MirroredTable& rows) {
    const Key key = KeyLedBy(Restart(0), NameOf(0));
    FlipBitOf(rows, key, 0);
    return key;
  }

  bool HasBeenRebuilding(int index) {
    return node(index).process().err().find("rebuilding this node's") != std::string::npos;
  }

  // In the end node 0 must have every row by itself.
  void ExpectNode0IsRebuilt(const MirroredTable& rows) {
    AwaitTrue("a rebuild", [&] { return HasBeenRebuilding(0); });
    ExpectReplicasAgree(store());
    AwaitTrue("the corrupt files to go",
              [&] { return !std::filesystem::exists(node(0).data_dir() + "/corrupt"); });
    for (int i = 1; i < local_->size(); ++i) ASSERT_EQ(node(i).Terminate(), 0);
    rows.ExpectIntact();
  }

  // Of two nodes, node 0 sets its store aside and node 1 is gone. The files are then made sound.
  void LoseNode1DuringRebuild() {
    ASSERT_OK(store().Flush());
    for (const int i : {0, 1}) node(i).process().Stop();
    for (const int i : {0, 1}) node(i).Kill();
    const std::filesystem::path data = node(0).data_dir();
    const std::filesystem::path file = LargestFile(data / "rows", ".sst");
    const size_t last_byte = file_size(file) - 1;
    FlipBit(file, last_byte);
    node(0).Start();
    AwaitProblem(store(), "hotrow recover --accept-loss");
    FlipBit(data / "corrupt/rows" / file.filename(), last_byte);
  }

  // Returns how many of the keys cannot be read. All others must be right.
  static size_t CountUnreadable(const MirroredTable& rows) {
    size_t unreadable = 0;
    for (const Key key : FirstKeys(2000)) {
      const absl::StatusOr<std::vector<float>> row = rows.table().Lookup({&key, 1});
      EXPECT_TRUE(row.ok() ? *row == rows.Expected({&key, 1}) : IsCorrupt(row.status())) << key;
      unreadable += row.ok() ? 0 : 1;
    }
    return unreadable;
  }
};

TEST_F(CorruptNode, CostsNoReadAndIsRebuiltFromTheOtherReplicas) {
  Start(3);
  const MirroredTable rows(store());
  Corrupt(rows);
  EXPECT_EQ(CountUnreadable(rows), 0U);
  ExpectNode0IsRebuilt(rows);
}

TEST_F(CorruptNode, CostsNoStepThatReadsTheRow) {
  Start(2);
  MirroredTable rows(store());
  const Key key = Corrupt(rows);
  rows.Push({&key, 1});
  rows.Change();
  ExpectNode0IsRebuilt(rows);
}

// RocksDB reads the first blocks of its files to see where new ones go.
TEST_F(CorruptNode, CostsNoFlush) {
  Start(2);
  const MirroredTable rows(store());
  ASSERT_OK(cluster().Verify());  // Which has backups apply their last entries.
  ASSERT_OK(store().Flush());
  for (const auto& file : std::filesystem::directory_iterator(node(0).data_dir() + "/rows")) {
    if (file.path().extension() != ".sst") continue;
    std::fstream(file.path(), std::ios::in | std::ios::out | std::ios::binary) << "damage";
  }
  const Table filler = Must(store().CreateTable("filler", {.dim = 1}));
  ASSERT_OK(filler.Assign(FirstKeys(200), std::vector<float>(200)));
  EXPECT_OK(store().Flush());
  ExpectNode0IsRebuilt(rows);
}

TEST_F(CorruptNode, IsRebuiltThoughNoCallReadsTheRow) {
  Start(2);
  const MirroredTable rows(store());
  const Key key = KeyLedBy(Restart(0), NameOf(1));
  ASSERT_EQ(node(0).Terminate(), 0);
  FlipBitOf(rows, key, 0);
  node(0).Start();
  ExpectNode0IsRebuilt(rows);
}

TEST_F(CorruptNode, IsRebuiltIfItsStoreDoesNotOpenUnlessItHasALastCopy) {
  Start(2);
  const MirroredTable rows(store());
  ASSERT_OK(store().Flush());
  ASSERT_EQ(node(1).Terminate(), 0);
  ASSERT_EQ(node(0).Terminate(), 0);
  const std::filesystem::path file = LargestFile(node(0).data_dir() + "/rows", ".sst");
  FlipBit(file, file_size(file) - 1);
  EXPECT_TRUE(Refused(
      Hotrow({"serve", "--data-dir", node(0).data_dir(), "--listen", node(0).address(), "--etcd",
              local_->etcd().url(), "--cluster", LocalCluster::kName, "--node", NameOf(0)}),
      1, "the last copy of a shard"));
  FlipBit(file, file_size(file) - 1);
  for (const int i : {0, 1}) node(i).Start();
  AwaitRest(store());

  for (const int i : {0, 1}) node(i).Kill();
  const std::filesystem::path now = LargestFile(node(0).data_dir() + "/rows", ".sst");
  FlipBit(now, file_size(now) - 1);
  for (const int i : {0, 1}) node(i).Start();
  rows.ExpectIntact();
  ExpectNode0IsRebuilt(rows);
}

TEST_F(CorruptNode, IsRebuiltIfItsCatalogIsCorruptAndKeepsTheCheckpointsInItsDirectory) {
  Start(2);
  const MirroredTable rows(store());
  ASSERT_EQ(node(0).Terminate(), 0);
  const std::filesystem::path data = node(0).data_dir();
  std::filesystem::create_directories(data / "checkpoints/a.checkpoint");
  WriteFile(data / "checkpoints/a.checkpoint/MANIFEST", "kept");
  FlipBit(data / "CATALOG", file_size(data / "CATALOG") / 2);
  node(0).Start();
  ExpectNode0IsRebuilt(rows);
  EXPECT_EQ(ReadFile(data / "checkpoints/a.checkpoint/MANIFEST"), "kept");
}

TEST_F(CorruptNode, KeepsItsFilesForGoodAfterARecoveryWithoutThem) {
  Start(2);
  const MirroredTable rows(store());
  LoseNode1DuringRebuild();
  ASSERT_OK(cluster().Recover({.accept_loss = true}));
  const auto has_files = [&] {
    return std::filesystem::exists(node(0).data_dir() + "/corrupt/rows");
  };
  AwaitTrue("the node to keep or delete the files", [&] {
    return !has_files() ||
           node(0).process().err().find("rows that the cluster lacks") != std::string::npos;
  });
  EXPECT_TRUE(has_files());
}

TEST_F(CorruptNode, GoesOnFromItsFilesIfTheyArePutBack) {
  Start(2);
  const MirroredTable rows(store());
  LoseNode1DuringRebuild();
  ASSERT_EQ(node(0).Terminate(), 0);
  const std::filesystem::path data = node(0).data_dir();
  for (const char* const name : {"CATALOG", "log", "rows"}) {
    std::filesystem::remove_all(data / name);
    std::filesystem::rename(data / "corrupt" / name, data / name);
  }
  node(0).Start();
  ASSERT_OK(cluster().Recover({.accept_loss = true}));
  rows.ExpectIntact();
}

TEST(CorruptFiles, StayUntilAShardThatHasLeftIsWholeAndIfTheyAreTheOperators) {
  const TempDir dir;
  const storage::Directory directory(rocksdb::FileSystem::Default(), dir.path());
  const storage::Directory folder = directory.Child("corrupt");
  constexpr cluster::Incarnation kFirst{1};
  cluster::ClusterMap map = {
      .id = 1, .version = 1, .settings = {.shards = 1, .replicas = 2}, .next_generation = 1};
  for (const char* const name : {"a", "b", "c"}) {
    map.nodes[name] = {.address = "127.0.0.1:1", .incarnation = kFirst};
  }
  map.shards = {{.epoch = cluster::Epoch{1},
                 .primary_since = cluster::Epoch{1},
                 .members = {{"b", kFirst}},
                 .target = {"b", "c"}}};
  ASSERT_OK(folder.Create());
  ASSERT_OK(folder.ReplaceChecked("MAP", EncodeMap(map)));
  EXPECT_FALSE(SettleCorruptFiles(directory, map, "a"));
  EXPECT_TRUE(std::filesystem::exists(folder.path()));

  map.shards[0].members.push_back({"c", kFirst});
  EXPECT_TRUE(SettleCorruptFiles(directory, map, "a"));
  EXPECT_FALSE(std::filesystem::exists(folder.path()));

  ASSERT_OK(folder.Create());
  EXPECT_TRUE(SettleCorruptFiles(directory, map, "a"));
  EXPECT_TRUE(std::filesystem::exists(folder.path()));
}

TEST_F(CorruptNode, KeepsItsFilesWhileTheOtherCopyIsCorruptToo) {
  Start(2);
  const MirroredTable rows(store());
  Restart(1);
  const Key key = Corrupt(rows);
  FlipBitOf(rows, key, 1);
  EXPECT_TRUE(IsCorrupt(rows.table().Lookup({&key, 1}).status()));
  AwaitProblem(store(), "cannot copy shard");
  EXPECT_LT(CountUnreadable(rows), 100U);
  const int first = HasBeenRebuilding(0) ? 0 : 1;
  EXPECT_FALSE(HasBeenRebuilding(1 - first));
  EXPECT_TRUE(std::filesystem::exists(node(first).data_dir() + "/corrupt/rows"));
}

TEST_F(CorruptNode, IsDrainedOfAllButTheCorruptShardAndSaysWhy) {
  Start(2, {"--replicas", "1", "--test-timers", kHastyTimers});
  const MirroredTable rows(store());
  Corrupt(rows);
  const size_t unreadable = CountUnreadable(rows);
  EXPECT_GT(unreadable, 0U);
  EXPECT_TRUE(IsCorrupt(cluster().Verify().status()));
  // Under a rate only one shard moves at a time, and the corrupt one must not keep that turn.
  EXPECT_TRUE(IsCorrupt(cluster().Drain(NameOf(0), {.bytes_per_s = 100 * kMiB}).status()));
  EXPECT_EQ(NodeNamed(AwaitProblem(store(), "cannot copy shard"), NameOf(0)).replicas, 1U);
  EXPECT_EQ(CountUnreadable(rows), unreadable);

  // As after a restore, the rows that cannot be read are no longer wanted.
  ASSERT_OK(store().DropTable("t"));
  ASSERT_OK(cluster().Drain(NameOf(0)));
}

TEST_F(CorruptNode, FailsADrainOntoItOnceItCannotWriteAndSaysWhy) {
  const std::vector<Key> key = {
      KeyLedBy(Start(2, {"--replicas", "1", "--test-timers", kHastyTimers}), NameOf(1))};
  const MirroredTable rows(store());
  const Key corrupt = Corrupt(rows);
  // A merge that fails has RocksDB opened anew, after which writes would work for a while.
  const std::string current = node(0).data_dir() + "/rows/CURRENT";
  const std::string undamaged = ReadFile(current);
  WriteFile(current, "damaged");
  const Table filler = Must(store().CreateTable("filler", {.dim = 64}));
  const std::vector<Key> keys = FirstKeys(2000);
  const std::vector<float> ones(keys.size() * 64, 1);
  AwaitTrue("a merge to meet the block",
            [&] { return !filler.Assign(keys, ones).ok() || !store().Flush().ok(); });

  EXPECT_TRUE(Fails(cluster().Drain(NameOf(1), {.bytes_per_s = 100 * kMiB}).status(),
                    absl::StatusCode::kDataLoss, "node \"node0\" cannot copy shard"));
  EXPECT_EQ(NodeNamed(AwaitProblem(store(), "node \"node0\" cannot copy"), NameOf(1)).replicas,
            kShards / 2);
  EXPECT_EQ(Must(rows.table().Lookup(key)), rows.Expected(key));
  // The stuck move has not passed its turn to others that would be stuck too.
  const std::vector<ShardMove> moves = Must(cluster().Rebalance({.dry_run = true})).moves;
  EXPECT_EQ(std::ranges::count(moves, true, &ShardMove::started), 1);
  EXPECT_TRUE(Fails(cluster().Drain(NameOf(0)).status(), absl::StatusCode::kFailedPrecondition,
                    "`hotrow undrain node1`"));

  // Once the node can write again, its report lapses and the drain goes through.
  FlipBitOf(rows, corrupt, 0);
  WriteFile(current, undamaged);
  AwaitTrue("the drain to end", [&] { return cluster().Drain(NameOf(1)).ok(); });
  EXPECT_EQ(Must(rows.table().Lookup(key)), rows.Expected(key));
}

}  // namespace
}  // namespace hotrow::test
