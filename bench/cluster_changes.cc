// What clients see while a cluster loses a node, and while it gains one.

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <thread>

#include "bench/benchmarks.h"
#include "bench/workload.h"
#include "tests/support/local_cluster.h"
#include "tests/support/temp_dir.h"

namespace hotrow::bench {
namespace {

// A client that assigns and looks up batches which span every shard, one call after another.
class Traffic {
 public:
  Traffic(Table table, size_t rows)
      : table_(std::move(table)), thread_([this, rows](const std::stop_token& stop) {
          for (uint64_t drawn = 0; !stop.stop_requested();) Call(rows, drawn);
        }) {}

  // The longest call since the last time, counting those under way once they have ended.
  double TakeLongestCall() {
    for (const uint64_t until = calls_ + 2; calls_ < until;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    return longest_.exchange(0);
  }
  uint64_t calls() const { return calls_; }
  // Those that gave an error or a wrong row.
  uint64_t failed() const { return failed_; }

 private:
  void Call(size_t rows, uint64_t& drawn) {
    std::vector<Key> keys(1024);
    std::vector<float> values(keys.size() * kDim);
    for (size_t i = 0; i < keys.size(); ++i) {
      keys[i] = KeyOfRow(HashKey(++drawn) % rows);
      MakeRow(keys[i], 0, &values[i * kDim]);
    }
    bool ok = false;
    std::vector<float> found(values.size());
    const double seconds = SecondsOf([&] {
      ok = calls_ % 2 == 0 ? table_.Assign(keys, values).ok()
                           : table_.Lookup(keys, found).ok() && found == values;
    });
    longest_ = std::max(longest_.load(), seconds);
    failed_ += ok ? 0 : 1;
    ++calls_;
  }

  const Table table_;
  std::atomic<double> longest_ = 0;
  std::atomic<uint64_t> calls_ = 0;
  std::atomic<uint64_t> failed_ = 0;
  std::jthread thread_;
};

struct LoadedCluster {
  explicit LoadedCluster(size_t rows) {
    nodes.AwaitHealthy();
    Checked(cluster.Rebalance());
    LoadRows(rows, Assigner(table));
  }

  test::TempDir directory;
  test::LocalCluster nodes{directory.path(), 3, {"--memory", "512MiB", "--replicas", "2"}};
  Store store = Checked(Store::Open(nodes.target()));
  Cluster cluster = Checked(store.GetCluster());
  Table table = Checked(store.CreateTable("t", {.dim = kDim}));
};

}  // namespace

Results Failover(size_t shrink) {
  const size_t rows = 500'000 / shrink;
  LoadedCluster loaded(rows);
  Traffic traffic(loaded.table, rows);
  Results results;
  for (const auto& [signal, how] : {std::pair(SIGKILL, "killed"), std::pair(SIGSTOP, "frozen")}) {
    double worst = 0;
    for (int node = 0; node < (shrink == 1 ? loaded.nodes.size() : 1); ++node) {
      traffic.TakeLongestCall();
      loaded.nodes.node(node).process().Signal(signal);
      worst = std::max(worst, traffic.TakeLongestCall());
      loaded.nodes.node(node).Kill();
      loaded.nodes.node(node).Start();
      loaded.nodes.AwaitHealthy();
      Checked(loaded.cluster.Rebalance());
    }
    results.measurements.push_back(
        {fmt::format("seconds until the shards of a {} primary serve again", how), worst, 5,
         "the worst of one for each node"});
    if (shrink != 1) break;
  }
  if (traffic.failed() != 0) throw std::runtime_error("a call failed during a failover");
  return results;
}

Results Growth(size_t shrink) {
  const size_t rows = 2'000'000 / shrink;
  LoadedCluster loaded(rows);
  Traffic traffic(loaded.table, rows);
  loaded.nodes.AddNode();
  RebalanceResult moved;
  const double seconds = SecondsOf([&] { moved = Checked(loaded.cluster.Rebalance()); });
  const double longest = traffic.TakeLongestCall();

  // An even share is the least that the new node can get, and it gets each replica by a copy.
  const ClusterStatus status = Checked(loaded.store.GetStatus()).cluster.value();
  const size_t share = status.shards.size() * status.replicas / status.nodes.size();
  const auto is_even = [&](const NodeStatus& node) { return node.replicas == share; };
  if (!std::all_of(status.nodes.begin(), status.nodes.end(), is_even))
    throw std::runtime_error("the cluster is not even");
  if (!Checked(loaded.cluster.Verify()).mismatches.empty())
    throw std::runtime_error("replicas differ");
  return {.measurements = {{"calls that failed while 3 nodes grew to 4",
                            static_cast<double>(traffic.failed()), 0,
                            fmt::format("of {}; it took {:.1f} s, and the longest call {:.2f} s",
                                        traffic.calls(), seconds, longest)},
                           {"replicas copied for that, over the fewest possible",
                            moved.replicas_copied / static_cast<double>(share), 1.1,
                            fmt::format("{} and {}", moved.replicas_copied, share)}}};
}

}  // namespace hotrow::bench
