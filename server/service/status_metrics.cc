#include "server/service/status_metrics.h"

#include <sys/resource.h>

#include <algorithm>
#include <filesystem>

#include "common/resident_memory.h"

namespace hotrow::service {
namespace {

void AddTierMetrics(const StoreStatus& store, MetricPage& page) {
  for (const auto& [tier, keys] : {std::pair("memory", store.hits.memory),
                                   {"ssd", store.hits.ssd},
                                   {"unknown", store.hits.unknown}}) {
    page.Add("hotrow_looked_up_keys_total", "Keys looked up, by the tier that had the row.", keys,
             {{"tier", tier}});
  }
  for (const auto& [tier, bytes] : {std::pair("memory", store.host_tier_bytes),
                                    {"write_buffer", store.write_buffer_bytes},
                                    {"ssd", store.ssd_bytes}}) {
    page.Add("hotrow_tier_bytes", "The size of each tier.", bytes, {{"tier", tier}});
  }
  page.Add("hotrow_host_tier_rows", "Rows in the host tier.", store.host_tier_rows);
  page.Add("hotrow_host_tier_capacity_bytes", "What the budget leaves for the host tier now.",
           store.host_tier_capacity_bytes);
  page.Add("hotrow_memory_budget_bytes", "The memory budget.", store.memory_budget_bytes);
  page.Add("hotrow_log_lag_bytes", "Log that is kept until its rows have been written back.",
           store.log_bytes);
  page.Add("hotrow_compacting", "1 while files are being merged.", store.compacting);
}

void AddShardMetrics(const ClusterStatus& cluster, const std::string& node, MetricPage& page) {
  const auto add = [&](const char* state, const auto& test) {
    page.Add("hotrow_cluster_shards", "The cluster's shards. One can be in several states.",
             std::ranges::count_if(cluster.shards, test), {{"state", state}});
  };
  const auto copies = [](const ShardStatus& shard) -> uint32_t {
    return std::ranges::count_if(shard.replicas, [](const auto& r) { return r.in_sync && r.lag; });
  };
  add("serving", [](const ShardStatus& shard) { return shard.serving; });
  add("down", [](const ShardStatus& shard) { return !shard.serving; });
  add("moving", [](const ShardStatus& shard) { return shard.moving; });
  add("under_replicated", [&](const ShardStatus& s) { return copies(s) < cluster.replicas; });
  add("below_min_copies", [&](const ShardStatus& s) { return copies(s) < cluster.min_copies; });

  uint64_t lag = 0;
  uint64_t incoming = 0;
  for (const ShardStatus& shard : cluster.shards) {
    const auto own = std::ranges::find(shard.replicas, node, &ReplicaStatus::node);
    if (own == shard.replicas.end()) continue;
    lag = std::max(lag, own->lag.value_or(0));
    incoming += own->in_sync ? 0 : 1;
  }
  page.Add("hotrow_replica_lag_entries", "The most log entries that a replica here is behind.",
           lag);
  page.Add("hotrow_incoming_replicas", "Replicas that are to be copied here.", incoming);
}

void AddNodeMetrics(const ClusterStatus& cluster, const std::string& node, MetricPage& page) {
  page.Add("hotrow_map_version", "Rises with each change of the shard map.", cluster.map_version);
  for (const NodeStatus& each : cluster.nodes) {
    page.Add("hotrow_peer_up", "1 if that node answers this one.", each.up, {{"peer", each.name}});
    if (each.name != node) continue;
    page.Add("hotrow_primaries", "Shards that this node leads.", each.primaries);
    page.Add("hotrow_replicas", "Shards of which it has a copy that is in sync.", each.replicas);
    page.Add("hotrow_draining", "1 if it has been told to drain.", each.draining);
  }
}

}  // namespace

void AddViewMetrics(const cluster::NodeView& view, const std::string& node, MetricPage& page) {
  const StoreStatus& store = view.store;
  page.Add("hotrow_store_problems", "Faults of this server's disk that keep it from writing.",
           store.problems.size());
  if (store.shards != 0) AddTierMetrics(store, page);
  for (const TableStatus& table : store.tables) {
    page.Add("hotrow_table_rows", "An estimate, for the shards that this server leads.",
             table.estimated_rows, {{"table", table.info.name}});
  }
  page.Add("hotrow_waiting_calls", "Calls that wait for their turn.", store.overload.waiting);
  page.Add("hotrow_refused_calls_total", "For a full queue, or the limit on connections.",
           store.overload.refused);
  page.Add("hotrow_dropped_calls_total", "For a deadline that passed before they could run.",
           store.overload.dropped);
  if (!view.cluster) return;
  page.Add("hotrow_etcd_up", "1 if etcd has the cluster's map, and takes writes.",
           view.reaches_etcd);
  page.Add("hotrow_map_lost", "1 if the map has to be rebuilt.", view.map_is_lost);
  page.Add("hotrow_cluster_problems", "The problems of the cluster that its status names.",
           view.cluster->problems.size());
  AddNodeMetrics(*view.cluster, node, page);
  AddShardMetrics(*view.cluster, node, page);
}

void AddMachineMetrics(const std::string& directory, MetricPage& page) {
  std::error_code error;
  if (const auto space = std::filesystem::space(directory, error); !error) {
    page.Add("hotrow_disk_free_bytes", "On the disk of the data directory.", space.available);
    page.Add("hotrow_disk_size_bytes", "Of the disk of the data directory.", space.capacity);
  }
  page.Add("process_resident_memory_bytes", "The resident size.", ResidentBytes());
  page.Add("process_cpu_seconds_total", "CPU time used.",
           static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
  size_t descriptors = 0;
  for (std::filesystem::directory_iterator it("/proc/self/fd", error), end; !error && it != end;
       it.increment(error)) {
    ++descriptors;
  }
  if (rlimit limit{}; !error && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    page.Add("process_open_fds", "Open file descriptors.", descriptors);
    page.Add("process_max_fds", "The limit on file descriptors.", limit.rlim_cur);
  }
}

}  // namespace hotrow::service
