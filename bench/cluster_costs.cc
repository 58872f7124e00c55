// What it costs to move shards, and to keep a second copy.

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <ctime>
#include <thread>

#include "bench/benchmarks.h"
#include "bench/workload.h"
#include "server/cluster/unopened_directory.h"
#include "server/service/peer_transport.h"
#include "server/storage/row_store.h"
#include "tests/support/local_cluster.h"
#include "tests/support/temp_dir.h"

namespace hotrow::bench {
namespace {

// Scans each shard of a stopped node's RocksDB into a table file, and adds that to an empty one.
double SecondsToCopyLocally(const std::string& from, const std::string& to, size_t rows) {
  const storage::Directory source(rocksdb::FileSystem::Default(), from);
  storage::Catalog catalog = Checked(storage::ReadCatalog(source)).value();
  const TableInfo table = catalog.tables.at(0);
  const auto scanned =
      Checked(storage::RowStore::Open(source.Child("rows"), catalog, {.memory_bytes = kGiB}));
  const storage::Directory target(source.file_system(), to);
  catalog.epoch = 0;
  Check(target.Create());
  Check(WriteCatalog(target, catalog));
  const auto written =
      Checked(storage::RowStore::Open(target.Child("rows"), catalog, {.memory_bytes = kGiB}));
  written->SetPace(storage::Pace::kBulk);

  size_t copied = 0;
  const auto copy = [&](storage::Shard shard, storage::RowStore::Add add) {
    return scanned->Scan(table, shard, 0, Deadline::After(std::chrono::hours(1)),
                         [&](uint64_t hash, const void* row, storage::WriteTime) {
                           ++copied;
                           return add({shard, table.generation, hash},
                                      std::string_view(static_cast<const char*>(row), kRowBytes))
                               .ok();
                         });
  };
  const double seconds = SecondsOf([&] {
    for (uint32_t shard = 0; shard < catalog.shards; ++shard) {
      Check(written->Ingest(
          1, [&](size_t, storage::RowStore::Add add) { return copy(storage::Shard{shard}, add); }));
    }
  });
  if (copied != rows) throw std::runtime_error("the local copy lacks rows");
  return seconds;
}

// Asks a node, as another would, until it has no replica left.
void AwaitErasure(const test::ServerProcess& node, const std::string& name) {
  const auto directory = Checked(cluster::UnopenedDirectory::Inspect(
      {.directory = node.data_dir()}, {.cluster = test::LocalCluster::kName, .node = name}));
  const cluster::Request survey = {
      {directory.applicant().identity.cluster_id}, name, cluster::Survey{}};
  const auto is_vacant = [](const cluster::ReplicaReport& replica) {
    return engine::ReplicaState{replica.condition, replica.applied, replica.last}.is_vacant();
  };
  const std::unique_ptr<cluster::Transport> transport = service::MakePeerTransport();
  for (const Deadline give_up = Deadline::After(std::chrono::minutes(2)); !give_up.expired();) {
    const cluster::Reply reply =
        Checked(transport->Call(node.address(), survey, give_up.remaining(), [] { return true; }));
    if (std::ranges::all_of(std::get<cluster::SurveyReply>(reply.body).replicas, is_vacant)) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  throw std::runtime_error("the old copies are not erased");
}

double CpuSeconds(test::LocalCluster& nodes) {
  double seconds = 0;
  for (int node = 0; node < nodes.size(); ++node) {
    seconds += nodes.node(node).process().CpuSeconds();
  }
  return seconds;
}

class ReplicatedWrites {
 public:
  explicit ReplicatedWrites(int replicas)
      : nodes_(directory_.path(), 2,
               {"--memory", "512MiB", "--replicas", std::to_string(replicas)}) {
    nodes_.AwaitHealthy();
    Checked(cluster_.Rebalance());
    table_ = Checked(store_.CreateTable("t", {.dim = kDim}));
  }

  const Table& table() const { return *table_; }
  void Flush() const { Check(store_.Flush()); }
  double cpu_seconds() { return CpuSeconds(nodes_); }

  void CheckRows(size_t rows) const {
    if (Checked(table().Count()) != rows || !Checked(cluster_.Verify()).mismatches.empty()) {
      throw std::runtime_error("the replicas are wrong");
    }
  }

 private:
  test::TempDir directory_;
  test::LocalCluster nodes_;
  Store store_ = Checked(Store::Open(nodes_.target()));
  Cluster cluster_ = Checked(store_.GetCluster());
  std::optional<Table> table_;
};

}  // namespace

Results ShardMoves(size_t shrink) {
  const size_t rows = 4'000'000 / shrink;
  const test::TempDir directory;
  test::LocalCluster nodes(directory / "cluster", 1, {"--memory", "1GiB", "--replicas", "1"});
  const Store store = Checked(Store::Open(nodes.target()));
  const Table table = Checked(store.CreateTable("t", {.dim = kDim}));
  LoadRows(rows, Assigner(table));
  Check(store.Flush());
  WaitUntilIdle(store);

  const std::string first = test::LocalCluster::NameOf(0);
  nodes.node(0).process().Signal(SIGTERM);
  nodes.node(0).process().Wait();
  const double local_seconds =
      SecondsToCopyLocally(directory / ("cluster/" + first), directory / "copy", rows);
  nodes.node(0).Start();
  nodes.AddNode();
  nodes.AwaitHealthy();
  const double move_seconds = SecondsOf([&] {
    Checked(Checked(store.GetCluster()).Drain(first));
    AwaitErasure(nodes.node(0), first);
  });

  size_t found = 0;
  Check(table.Scan([&](const ScanBatch& batch) {
    for (size_t i = 0; i < batch.keys.size(); ++i, ++found)
      CheckRow(batch.keys[i], 0, &batch.rows[i * kDim]);
    return absl::OkStatus();
  }));
  if (found != rows) throw std::runtime_error("the move lost rows");
  const auto count = static_cast<double>(rows);
  return {{{"moving shards", "a local scan and SST write", count / move_seconds,
            count / local_seconds, 0.5}}};
}

// The two clusters take turns by the batch, so that both meet the same machine and neither goes
// idle. A node's rows overflow its write buffer in both, or one would be spared the writing back.
Results ReplicationCost(size_t shrink) {
  const size_t rows = 1'000'000 / shrink;
  ReplicatedWrites one(1);
  ReplicatedWrites two(2);
  const auto write = [&](int passes) {
    for (int pass = 0; pass < passes; ++pass) {
      LoadRows(rows, [&](auto keys, auto values) {
        Check(one.table().Assign(keys, values));
        Check(two.table().Assign(keys, values));
      });
    }
    one.Flush();
    two.Flush();
  };
  write(2);  // After which the servers have touched their memory.
  const double one_before = one.cpu_seconds();
  const double two_before = two.cpu_seconds();
  write(6);
  const double one_used = one.cpu_seconds() - one_before;
  const double two_used = two.cpu_seconds() - two_before;
  one.CheckRows(rows);
  two.CheckRows(rows);
  return {.measurements = {{"servers' CPU time for writes with two replicas, over that with one",
                            two_used / one_used, 2.5,
                            fmt::format("{:.2f} s and {:.2f} s", two_used, one_used)}}};
}

}  // namespace hotrow::bench
