// Forming a cluster, using it, and changing its nodes.

#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <set>
#include <thread>

#include "server/cluster/etcd_map_store.h"
#include "server/service/server.h"
#include "tests/cluster/cluster_fixture.h"
#include "tests/cluster/mirrored_table.h"

namespace hotrow::test {
namespace {

constexpr auto kRefusedCode = absl::StatusCode::kFailedPrecondition;

// With the directory itself, if it exists.
std::map<std::filesystem::path, std::filesystem::file_time_type> FilesIn(const std::string& path) {
  if (!std::filesystem::exists(path)) return {};
  std::map<std::filesystem::path, std::filesystem::file_time_type> files = {
      {path, std::filesystem::last_write_time(path)}};
  for (const auto& entry : std::filesystem::recursive_directory_iterator(path)) {
    files[entry.path()] = entry.last_write_time();
  }
  return files;
}

// As if the cluster were founded just after a node's first look.
class LateMapStore final : public cluster::MapStore {
 public:
  LateMapStore(std::vector<std::string> urls, std::string name, std::function<void()> meanwhile)
      : etcd_(cluster::OpenEtcdMapStore(std::move(urls), std::move(name))),
        meanwhile_(std::move(meanwhile)) {}

  absl::StatusOr<cluster::MapPtr> Load() override {
    if (looked_.exchange(true)) return etcd_->Load();
    meanwhile_();
    return cluster::MapPtr();
  }
  absl::StatusOr<bool> Swap(const cluster::ClusterMap* expected,
                            const cluster::ClusterMap& next) override {
    return etcd_->Swap(expected, next);
  }

 private:
  const std::unique_ptr<cluster::MapStore> etcd_;
  const std::function<void()> meanwhile_;
  std::atomic<bool> looked_ = false;
};

class ClusterOperations : public ClusterFixture {
 protected:
  // `hotrow serve` for a node that is to be turned away, with its directory untouched.
  Outcome TryToJoin(const std::string& folder, const std::string& name, const Words& flags = {},
                    const std::string& cluster_name = LocalCluster::kName,
                    const std::string& etcd_url = "") {
    Words words = {HotrowProgram(), "serve",
                   "--data-dir",    dir_ / folder,
                   "--listen",      "127.0.0.1:0",
                   "--etcd",        etcd_url.empty() ? local_->etcd().url() : etcd_url,
                   "--cluster",     cluster_name,
                   "--node",        name};
    words.insert(words.end(), flags.begin(), flags.end());
    const auto before = FilesIn(dir_ / folder);
    Process process(words);
    AwaitTrue("an answer", [&] { return !process.Running() || !process.out().empty(); });
    process.Signal(SIGKILL);
    EXPECT_TRUE(FilesIn(dir_ / folder) == before) << "the directory " << folder << " has changed";
    return OutcomeOfProcess(process);
  }

  void ExpectEvenShares(const ClusterStatus& status) {
    for (const NodeStatus& node : status.nodes) {
      EXPECT_EQ(node.primaries, kShards / status.nodes.size()) << node.name;
      EXPECT_EQ(node.replicas, kShards * status.replicas / status.nodes.size()) << node.name;
    }
    EXPECT_TRUE(status.advice.empty());
  }
};

TEST_F(ClusterOperations, NodesStartedTogetherSpreadEvenlyAndShareTheirTables) {
  ExpectEvenShares(Start(3));
  MirroredTable rows(OpenPatiently(node(0).target()));
  const Store second = OpenPatiently(node(1).target());
  const Store third = OpenPatiently(node(2).target());
  rows.MoveTo(second);
  rows.Change();
  rows.ExpectIntact();
  EXPECT_FALSE(third.CreateTable("t", {.dim = 3}).ok());

  ASSERT_OK(third.AlterTable("t", {.lr = 0.5}));
  ASSERT_OK(rows.mirror_store().AlterTable("t", {.lr = 0.5}));
  rows.Change();
  rows.ExpectIntact();
  ExpectReplicasAgree(store());

  // A node that is away learns of it when it returns.
  ASSERT_EQ(node(0).Terminate(), 0);
  ASSERT_OK(third.DropTable("t"));
  EXPECT_TRUE(absl::IsNotFound(rows.table().Lookup(FirstKeys(100)).status()));
  EXPECT_TRUE(Must(second.ListTables()).empty());
  const Table fresh = Must(second.CreateTable("t", {.dim = 1}));
  ASSERT_OK(fresh.Assign(FirstKeys(100), std::vector<float>(100)));
  node(0).Start();
  ExpectReplicasAgree(store());
  EXPECT_EQ(Must(fresh.Count()), 100U);
}

TEST_F(ClusterOperations, RowsStateAndCachesOutlastGrowingAndShrinking) {
  Start(3, {"--replicas", "2"});
  MirroredTable rows(store());
  const std::vector<Key> keys = FirstKeys(500);
  const Cache cache = Must(OpenPatiently(local_->target())
                               .CreateCache({"t"}, {kMiB, "cpu", /*max_staleness=*/Seconds(0.1)}));
  const auto change_and_check = [&] {
    std::vector<float> cached(keys.size() * MirroredTable::kSpec.dim);
    EXPECT_OK(cache.Lookup(keys, cached));
    rows.Change();
    const auto stale_until = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
    rows.ExpectIntact();
    std::this_thread::sleep_until(stale_until);
    EXPECT_OK(cache.Lookup(keys, cached));
    EXPECT_TRUE(cached == rows.Expected(keys));
  };
  change_and_check();

  local_->AddNode();
  const RebalanceResult plan = Must(cluster().Rebalance({.dry_run = true}));
  EXPECT_EQ(plan.replicas_copied, 2 * kShards / 4);
  EXPECT_EQ(NodeNamed(AwaitRest(store()), NameOf(3)).replicas, 0U);
  EXPECT_EQ(Must(cluster().Rebalance()).replicas_copied, plan.replicas_copied);
  ExpectEvenShares(AwaitRest(store()));
  change_and_check();

  // Shards come back to a node that has erased them.
  ASSERT_OK(cluster().Drain(NameOf(0)));
  EXPECT_EQ(NodeNamed(AwaitRest(store()), NameOf(0)).replicas, 0U);
  change_and_check();
  ASSERT_OK(cluster().Undrain(NameOf(0)));
  ASSERT_OK(cluster().Drain(NameOf(1)));
  ASSERT_OK(cluster().Remove(NameOf(1)));
  ASSERT_EQ(node(1).Terminate(), 0);
  ExpectEvenShares(AwaitRest(store()));
  change_and_check();
  ExpectReplicasAgree(store());
}

TEST_F(ClusterOperations, ALoneDirectoryBecomesTheFirstNode) {
  const std::string directory = dir_ / NameOf(0);
  auto lone =
      std::make_unique<ServerProcess>(directory, Words{"--shards", std::to_string(kShards)});
  MirroredTable rows(OpenPatiently(lone->target()));
  rows.Change();
  lone.reset();

  local_ = std::make_unique<LocalCluster>(dir_.path(), 1, Words{"--replicas", "2"});
  store_ = std::make_unique<Store>(OpenPatiently(local_->target()));
  rows.MoveTo(store());
  rows.ExpectIntact();
  AwaitProblem(store(), "add a node");
  EXPECT_TRUE(Fails(cluster().Drain(NameOf(0)), kRefusedCode, "the last copy"));
  rows.Change();

  local_->AddNode();
  ExpectReplicasAgree(store());
  // The client is never sent to the new node, and must come to know of it all the same.
  rows.KeepChanging(std::chrono::milliseconds(2200));
  ASSERT_EQ(node(0).Terminate(), 0);
  rows.ExpectIntact();

  EXPECT_TRUE(Fails(Store::Open(directory), kRefusedCode, "belongs to a node of a cluster"));
  EXPECT_TRUE(Refused(Hotrow({"serve", "--data-dir", directory, "--listen", "127.0.0.1:0"}), 1,
                      "belongs to a node of a cluster"));
}

TEST_F(ClusterOperations, RefusalsGiveTheReasonAndChangeNothing) {
  Start(2, {"--replicas", "1"});
  MirroredTable rows(store());
  ASSERT_EQ(node(1).Terminate(), 0);
  const uint64_t version = AwaitProblem(store(), "the last complete copy").map_version;

  EXPECT_TRUE(Refused(Hotrow({"remove", NameOf(0)}), 1, "drain"));
  EXPECT_TRUE(Refused(Hotrow({"drain", "nobody"}), 1, "no node \"nobody\""));
  EXPECT_TRUE(Refused(TryToJoin("a", NameOf(0)), 1, "already has a node"));
  EXPECT_TRUE(Refused(TryToJoin("a", NameOf(0), {"--advertise", node(0).address()}), 1,
                      "already has a node"));
  node(0).process().Stop();
  std::filesystem::copy(node(0).data_dir(), dir_ / "copy",
                        std::filesystem::copy_options::recursive);
  node(0).process().Signal(SIGCONT);
  EXPECT_TRUE(Refused(TryToJoin("copy", NameOf(0), {"--advertise", node(0).address()}), 1,
                      "already has a node"));
  std::filesystem::create_directory(dir_ / "c");
  EXPECT_TRUE(Refused(TryToJoin("c", "c", {"--min-copies", "4"}, "new"), 1, "replicas only 3"));
  EXPECT_TRUE(Refused(TryToJoin("b", "b", {"--shards", "5"}), 1, "shards 12"));
  EXPECT_TRUE(Refused(TryToJoin("c", "c", {"--replicas", "2"}), 1, "replicas 1"));
  EXPECT_TRUE(Refused(TryToJoin("d", "d", {"--durability", "sync"}), 1, "durability log"));
  EXPECT_TRUE(Refused(TryToJoin(NameOf(1), "other"), 1, "belongs to node \"node1\""));
  EXPECT_TRUE(Refused(TryToJoin(NameOf(1), NameOf(1), {}, "other"), 1, "of cluster \"local\""));
  ASSERT_OK(Must(Store::Open(dir_ / "lone")).CreateTable("own", {.dim = 1}));
  EXPECT_TRUE(Refused(TryToJoin("lone", "e"), 1, "a store of its own"));
  {
    const Store lone = Must(Store::Open(dir_ / "lone"));
    ASSERT_OK(Must(lone.GetTable("own")).Erase(FirstKeys(1)));
  }
  ASSERT_EQ(RunHotrow(dir_ / "lone", {"table", "drop", "own"}).status, 0);
  EXPECT_TRUE(Refused(TryToJoin("lone", "e"), 1, "a store of its own"));
  {
    const TempDir elsewhere;
    LocalCluster namesake(elsewhere.path(), 1);
    EXPECT_TRUE(
        Refused(TryToJoin(NameOf(1), NameOf(1), {}, LocalCluster::kName, namesake.etcd().url()), 1,
                "another cluster"));
  }
  AwaitTrue("the node to be missed", [&] {
    const Outcome outcome = Hotrow({"remove", NameOf(1)});
    if (outcome.err.find("is running") != std::string::npos) return false;
    EXPECT_TRUE(Refused(outcome, 1, "the last copy"));
    return true;
  });
  EXPECT_TRUE(Refused(Hotrow({"recover"}), 1, "start the nodes that do not answer"));
  EXPECT_EQ(AwaitProblem(store(), "").map_version, version);

  node(1).Start();
  rows.ExpectIntact();
}

TEST_F(ClusterOperations, ANodeThatLosesTheRaceToFoundTheClusterTakesItsNewStoreBack) {
  Start(1, {"--replicas", "1"});
  std::function<void()> meanwhile = [] {};
  service::ServerOptions options = {
      .engine = {.directory = dir_ / "late", .memory_bytes = 8 * kMiB},
      .listen = {"127.0.0.1", 0},
      .cluster = cluster::ClusterOptions{.etcd = {local_->etcd().url()},
                                         .cluster = LocalCluster::kName,
                                         .node = "late",
                                         .replicas = 2},
      .open_map_store = [&](std::vector<std::string> urls, std::string name) {
        return std::make_unique<LateMapStore>(std::move(urls), std::move(name), meanwhile);
      }};
  EXPECT_TRUE(Fails(service::Server::Start(options), kRefusedCode, "replicas 1"));
  EXPECT_FALSE(std::filesystem::exists(dir_ / "late"));

  // What comes into the directory after the node has looked at it is not the node's to delete.
  meanwhile = [&] {
    std::filesystem::create_directory(dir_ / "late");
    std::ofstream(dir_ / "late/notes").put('x');
  };
  EXPECT_TRUE(Fails(service::Server::Start(options), kRefusedCode, "replicas 1"));
  EXPECT_TRUE(std::filesystem::remove(dir_ / "late/notes"));
  EXPECT_TRUE(std::filesystem::is_empty(dir_ / "late"));
  meanwhile = [&] { EXPECT_OK(Must(Store::Open(dir_ / "late")).CreateTable("own", {.dim = 1})); };
  EXPECT_TRUE(Fails(service::Server::Start(options), kRefusedCode, "a store of its own"));
  EXPECT_OK(Must(Store::Open(dir_ / "late")).GetTable("own"));
  std::filesystem::remove_all(dir_ / "late");
  meanwhile = [] {};

  // Its first store has the default number of shards, and its second the cluster's.
  options.cluster->replicas.reset();
  const auto server = Must(service::Server::Start(options));
  EXPECT_EQ(NodeNamed(AwaitRest(store()), "late").primaries, kShards / 2);
}

// The comparisons overlap, so at no moment are all of a node's shards free by chance.
TEST_F(ClusterOperations, WritesThatSpanAllShardsGoOnWhileVerifyRunsWithoutAPause) {
  Start(2);
  MirroredTable rows(store(), 24'000);
  std::atomic<uint64_t> stretches = 0;
  const auto compare = [&](const std::stop_token& stop) {
    const Cluster own = Must(OpenPatiently(local_->target()).GetCluster());
    const auto count = [&](const VerifyResult&) {
      ++stretches;
      return absl::OkStatus();
    };
    while (!stop.stop_requested()) {
      const absl::StatusOr<VerifyResult> result = own.Verify({.progress = count});
      EXPECT_TRUE(result.ok() && result->mismatches.empty()) << result.status();
    }
  };
  constexpr uint64_t kVerifiers = 6;
  std::vector<std::jthread> verifiers;
  for (uint64_t i = 0; i < kVerifiers; ++i) verifiers.emplace_back(compare);
  AwaitTrue("comparisons", [&] { return stretches > kVerifiers * kShards; });

  // Counted in comparisons rather than seconds: a write waits only for those under way.
  constexpr uint64_t kWrites = 20;
  const uint64_t before = stretches;
  for (uint64_t i = 0; i < kWrites; ++i) rows.Push(FirstKeys(200));
  const uint64_t meanwhile = stretches - before;
  EXPECT_GT(meanwhile, 0U);
  EXPECT_LT(meanwhile, kWrites * kVerifiers * kShards);
  verifiers.clear();
  rows.ExpectIntact();
}

TEST_F(ClusterOperations, ReplicasAreInDifferentZonesAndSharesFollowWeights) {
  local_ = std::make_unique<LocalCluster>(
      dir_.path(), 0, Words{"--shards", std::to_string(kShards), "--replicas", "2"});
  local_->AddNode({"--zone", "east"});
  local_->AddNode({"--zone", "east", "--weight", "2"});
  store_ = std::make_unique<Store>(OpenPatiently(local_->target()));
  const MirroredTable rows(store());
  local_->AddNode({"--zone", "west"});
  local_->AddNode({"--zone", "west", "--weight", "2"});
  ASSERT_OK(cluster().Rebalance());

  const ClusterStatus status = AwaitRest(store());
  for (const ShardStatus& shard : status.shards) {
    std::multiset<std::string> zones;
    for (const ReplicaStatus& replica : shard.replicas) {
      zones.insert(NodeNamed(status, replica.node).zone);
    }
    EXPECT_EQ(zones, (std::multiset<std::string>{"east", "west"}));
  }
  for (const NodeStatus& node : status.nodes) {
    EXPECT_EQ(node.primaries, 2 * node.weight) << node.name;
    EXPECT_EQ(node.replicas, 4 * node.weight) << node.name;
  }
  rows.ExpectIntact();
}

TEST_F(ClusterOperations, ARebalanceKeepsToItsRateAndSurvivesInterruptionAndCrashes) {
  constexpr size_t kRows = 24'000;
  constexpr double kShardBytes = 1.0 * kRows * MirroredTable::kRowBytes / kShards;
  Start(2, {"--replicas", "2"});
  MirroredTable rows(store(), kRows);
  local_->AddNode();

  // At this rate the first copy takes minutes, so that is where the crash finds it.
  Process slow({HotrowProgram(), "rebalance", "--store", local_->target(), "--rate", "1KB"});
  const auto is_moving = [](const ShardStatus& shard) { return shard.moving; };
  AwaitStatus(store(), "a move", [&](const ClusterStatus& status) {
    return std::any_of(status.shards.begin(), status.shards.end(), is_moving);
  });
  rows.Change();
  rows.ExpectIntact();
  slow.Signal(SIGTERM);
  EXPECT_NE(slow.Wait(), 0);
  for (const int victim : {2, 0}) {
    node(victim).Kill();
    node(victim).Start();
    rows.Change();
  }
  EXPECT_EQ(NodeNamed(AwaitHealth(store()), NameOf(2)).replicas, 0U);

  constexpr uint64_t kRate = 2'000'000;
  const auto began = std::chrono::steady_clock::now();
  const RebalanceResult result = Must(cluster().Rebalance({.bytes_per_s = kRate}));
  const Seconds took = std::chrono::steady_clock::now() - began;
  EXPECT_EQ(result.replicas_copied, 2 * kShards / 3);
  // The copy that was under way has had its time.
  EXPECT_GT(took.count(), 0.9 * (result.replicas_copied - 1) * kShardBytes / kRate);
  ExpectEvenShares(AwaitRest(store()));
  rows.ExpectIntact();
  ExpectReplicasAgree(store());
}

}  // namespace
}  // namespace hotrow::test
