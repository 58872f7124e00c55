// The cache's guarantee, on every device, while servers are killed and shards move.

#include <csignal>

#include "tests/cuda/served_tables.h"
#include "tests/cuda/serving_load.h"
#include "tests/support/local_cluster.h"

namespace hotrow::test {
namespace {

// Stands in for etcd, for nodes that are all in this process.
class SharedMap final : public cluster::MapStore {
 public:
  struct State {
    Mutex mutex;
    cluster::MapPtr map;
  };

  explicit SharedMap(State& state) : state_(state) {}

  absl::StatusOr<cluster::MapPtr> Load() override {
    const MutexLock lock(state_.mutex);
    return state_.map;
  }

  absl::StatusOr<bool> Swap(const cluster::ClusterMap* expected,
                            const cluster::ClusterMap& next) override {
    const MutexLock lock(state_.mutex);
    if ((expected == nullptr) != (state_.map == nullptr) ||
        (expected != nullptr && expected->version != state_.map->version))
      return false;
    state_.map = std::make_shared<const cluster::ClusterMap>(next);
    return true;
  }

 private:
  State& state_;
};

class StressTest : public ServedTest {
 protected:
  // The load's bounds are real times, which the feed must keep up with.
  StressTest() : ServedTest(std::make_shared<internal::TimeSource>(), /*in_real_time=*/true) {}

  static std::string device() { return on_cpu() ? "cpu" : "cuda"; }

  static void AwaitHealthy(const Store& store) {
    ASSERT_TRUE(Eventually([&] {
      const absl::StatusOr<StoreStatus> status = store.GetStatus();
      return status.ok() && status->problems.empty();
    }));
  }

  // Loses the first of three nodes and gets it back, then empties the second and fills it again.
  static void FailAndMove(const std::string& target, ServingLoad& load,
                          const std::function<void()>& lose, const std::function<void()>& regain) {
    const Store store = Must(Store::Open(target));
    const Cluster cluster = Must(store.GetCluster());
    AwaitHealthy(store);
    ASSERT_OK(cluster.Rebalance());
    load.AwaitProgress();
    lose();
    load.AwaitProgress();
    regain();
    AwaitHealthy(store);
    EXPECT_FALSE(Must(cluster.Drain(LocalCluster::NameOf(1))).moves.empty());
    load.AwaitProgress();
    ASSERT_OK(cluster.Undrain(LocalCluster::NameOf(1)));
    EXPECT_FALSE(Must(cluster.Rebalance()).moves.empty());
    load.AwaitProgress();
  }

  static void ExpectTheCacheWasUsed(const ServingLoad& load) {
    EXPECT_GT(load.strict_stats().hits, 0);
    EXPECT_GT(load.strict_stats().refreshed, 0);
  }
};
HOTROW_TEST_ON(StressTest, AllDevices());

TEST_P(StressTest, ALoneServerCrashesAgainAndAgain) {
  ServingLoad load("hotrow://" + server_->address().ToString(), device());
  for (int crashes = 0; crashes < 3; ++crashes) {
    load.AwaitProgress();
    Crash();
    Start();
  }
  load.AwaitProgress();
  ExpectTheCacheWasUsed(load);
}

TEST_P(StressTest, ANodeCrashesAndShardsMove) {
  SharedMap::State map;
  std::vector<std::unique_ptr<service::Server>> nodes(3);
  std::vector<Address> addresses(3, {"127.0.0.1", 0});
  const auto start = [&](int i) {
    const std::string name = LocalCluster::NameOf(i);
    nodes[i] = Must(service::Server::Start(
        {.engine = {.directory = dir_ / name, .memory_bytes = 8 * kMiB, .shards = 6},
         .listen = addresses[i],
         .cluster = cluster::ClusterOptions{{"http://127.0.0.1:1"}, LocalCluster::kName, name},
         .open_map_store = [&](const auto&, const auto&) {
           return std::make_unique<SharedMap>(map);
         }}));
    addresses[i] = nodes[i]->address();
  };
  for (int i = 0; i < 3; ++i) start(i);
  const std::string target = "hotrow://" + addresses[2].ToString();
  ServingLoad load(target, device());
  FailAndMove(
      target, load, [&] { nodes[0].reset(); }, [&] { start(0); });
  ExpectTheCacheWasUsed(load);
}

TEST_P(StressTest, RealProcessesAreKilledAndFrozenAndShardsMove) {
  LocalCluster local(dir_.path(), 3, {"--shards", "6", "--memory", "8MiB"});
  ServingLoad load(local.target(), device());
  FailAndMove(
      local.target(), load, [&] { local.node(0).Kill(); }, [&] { local.node(0).Start(); });
  // It wakes as a primary that has been replaced, with polls and reads waiting for it.
  local.node(2).process().Stop();
  load.AwaitProgress();
  local.node(2).process().Signal(SIGCONT);
  load.AwaitProgress();
  ExpectTheCacheWasUsed(load);
}

}  // namespace
}  // namespace hotrow::test
