#include "server/cluster/diagnosis.h"

#include <algorithm>

#include "common/status.h"
#include "common/version.h"
#include "server/cluster/decisions.h"
#include "server/cluster/node_view.h"
#include "server/cluster/recovery.h"

namespace hotrow::cluster {
namespace {

// "shard 3", or "12 shards (0, 3, 5, ...)".
std::string NameShards(const std::vector<uint32_t>& shards) {
  constexpr size_t kNamed = 6;
  if (shards.size() == 1) return fmt::format("shard {}", shards[0]);
  std::string text = fmt::format("{} shards (", shards.size());
  for (size_t i = 0; i < std::min(shards.size(), kNamed); ++i) {
    text += fmt::format("{}{}", i == 0 ? "" : ", ", shards[i]);
  }
  return text + (shards.size() > kNamed ? ", ...)" : ")");
}

void AddStore(const StoreStatus& node, StoreStatus& total) {
  total.memory_budget_bytes += node.memory_budget_bytes;
  total.host_tier_rows += node.host_tier_rows;
  total.host_tier_bytes += node.host_tier_bytes;
  total.host_tier_capacity_bytes += node.host_tier_capacity_bytes;
  total.write_buffer_bytes += node.write_buffer_bytes;
  total.log_bytes += node.log_bytes;
  total.ssd_bytes += node.ssd_bytes;
  total.compacting |= node.compacting;
  if (!node.ssd_reads.empty()) total.ssd_reads = node.ssd_reads;
  if (!node.vector_target.empty()) total.vector_target = node.vector_target;
  total.hits.memory += node.hits.memory;
  total.hits.ssd += node.hits.ssd;
  total.hits.unknown += node.hits.unknown;
  total.overload.waiting += node.overload.waiting;
  total.overload.refused += node.overload.refused;
  total.overload.dropped += node.overload.dropped;
  std::map<uint64_t, uint64_t> rows;
  for (const TableStatus& table : node.tables) rows[table.info.generation] = table.estimated_rows;
  for (TableStatus& table : total.tables) table.estimated_rows += rows[table.info.generation];
}

void AddEtcd(const NodeState& self, ClusterStatus& cluster) {
  const MapStoreHealth health = self.map_store.health();
  const auto add_problem = [&](std::string remedy) {
    cluster.problems.push_back({std::string(Message(self.etcd_problem)), std::move(remedy)});
  };
  if (self.etcd_problem.ok()) {
    if (!health.IsNearlyFull()) return;
    cluster.problems.push_back(
        {health.DescribeUse(),
         "run etcd with `--auto-compaction-retention 1h`, or raise its `--quota-backend-bytes`; "
         "once it is full, no shard can fail over"});
  } else if (self.map_is_lost) {
    add_problem("start all nodes, then `hotrow recover`");
  } else {
    add_problem(fmt::format("{}; until then healthy shards serve, but none can fail over",
                            health.is_full
                                ? "etcd has reached its quota: `etcdctl compact REVISION`, "
                                  "`etcdctl defrag --cluster` and `etcdctl alarm disarm`"
                                : "mend etcd"));
  }
}

void AddNodes(const NodeState& self, const ClusterMap& map, const Reports& reports,
              StoreStatus& total) {
  ClusterStatus& cluster = *total.cluster;
  for (const auto& [name, record] : map.nodes) {
    const auto report = reports.find(name);
    NodeStatus& node =
        cluster.nodes.emplace_back(NodeStatus{name, record.address, record.zone, record.weight,
                                              report != reports.end(), record.draining});
    bool is_needed = false;
    for (const ShardRecord& shard : map.shards) {
      node.primaries += shard.primary().node == name ? 1 : 0;
      node.replicas += shard.FindMember(name) != nullptr ? 1 : 0;
      is_needed |= shard.Targets(name) || shard.FindMember(name) != nullptr;
    }
    const std::string remove = fmt::format("hotrow remove {}", name);
    if (node.up && self.joined && !map.IsCurrent(report->second.member)) {
      cluster.problems.push_back(
          {fmt::format("two servers have been started as node {}", Quote(name)),
           "stop the one that should not be, and restart the other"});
    }
    if (const auto denial = self.denials.find(name); !node.up && denial != self.denials.end()) {
      cluster.problems.push_back({fmt::format("node {} is running, but cannot be talked to: {}",
                                              Quote(name), denial->second),
                                  "mend the certificates or the admin tokens, and send SIGHUP"});
      continue;
    }
    if (!node.up && self.map_is_lost) {
      cluster.problems.push_back(
          {fmt::format("node {} does not answer at {}", Quote(name), Quote(record.address)),
           "start it"});
      continue;
    }
    if (!node.up) {
      const auto grace =
          std::chrono::ceil<std::chrono::seconds>(self.settings.options.repair_after);
      (is_needed ? cluster.problems : cluster.advice)
          .push_back(
              {fmt::format("node {} does not answer at {}", Quote(name), Quote(record.address)),
               is_needed
                   ? fmt::format(
                         "start it; or `{}` to make its replicas anew now rather than after {} s",
                         remove, grace.count())
                   : fmt::format("start it, or `{}`", remove)});
      continue;
    }
    if (record.draining) {
      cluster.advice.push_back(
          {fmt::format("node {} is {}", Quote(name), is_needed ? "draining" : "drained"),
           fmt::format("`{}`, or `hotrow undrain {}`", is_needed ? "hotrow drain " + name : remove,
                       name)});
    }
    std::map<std::string_view, std::vector<uint32_t>> stuck;  // By cause.
    for (const auto& [shard, cause] : report->second.reply.stuck_copies)
      stuck[cause].push_back(shard);
    for (const auto& [cause, shards] : stuck)
      cluster.problems.push_back(StuckCopy(name, shards, cause));
    const std::optional<StoreStatus>& store = report->second.reply.store;
    if (!store) continue;
    node.version = store->version;
    node.host_tier_bytes = store->host_tier_bytes;
    node.ssd_bytes = store->ssd_bytes;
    AddStore(*store, total);
    for (const std::string& problem : store->problems) {
      cluster.problems.push_back({fmt::format("node {}: {}", Quote(name), problem),
                                  problem == kExpiredCertificate
                                      ? kRenewCertificate
                                      : fmt::format("mend its disk, or `hotrow drain {}`", name)});
    }
  }
}

ShardStatus DescribeShard(uint32_t shard, const ShardRecord& record, const Reports& reports) {
  ShardStatus status = {
      .shard = shard, .epoch = NumberOf(record.epoch), .moving = !IsInPlace(record)};
  for (const Member& member : record.members) status.replicas.push_back({member.node, true});
  for (const std::string& name : record.target) {
    if (record.FindMember(name) == nullptr) status.replicas.push_back({name, false});
  }
  uint64_t longest = 0;
  for (const auto& [name, report] : reports) {
    longest = std::max(longest, NumberOf(report.reply.replicas[shard].last.sequence));
  }
  for (ReplicaStatus& replica : status.replicas) {
    const auto report = reports.find(replica.node);
    if (report == reports.end()) continue;
    replica.lag = longest - NumberOf(report->second.reply.replicas[shard].last.sequence);
    replica.in_sync = replica.in_sync && *record.FindMember(replica.node) == report->second.member;
    status.serving |= report->second.reply.serving[shard] != 0;
  }
  return status;
}

void AddShards(const NodeState& self, const ClusterMap& map, const Reports& reports,
               ClusterStatus& cluster) {
  std::map<std::pair<std::string, std::string>, std::vector<uint32_t>> faults;
  const size_t hosts = HostsOf(map).size();
  for (uint32_t shard = 0; shard < map.shards.size(); ++shard) {
    const ShardRecord& record = map.shards[shard];
    const ShardStatus& status = cluster.shards.emplace_back(DescribeShard(shard, record, reports));
    const auto copies =
        static_cast<uint32_t>(std::count_if(status.replicas.begin(), status.replicas.end(),
                                            [](const auto& r) { return r.in_sync && r.lag; }));
    std::pair<std::string, std::string> fault;
    if (self.map_is_lost && !status.serving) {
      fault = {"down until the map is rebuilt", "start all nodes, then `hotrow recover`"};
    } else if (LacksCompleteMember(map, shard, reports)) {
      const auto silent = std::find_if(
          record.members.begin(), record.members.end(),
          [&](const Member& m) { return map.IsCurrent(m) && !reports.contains(m.node); });
      fault =
          silent != record.members.end()
              ? std::pair(fmt::format("down: the last complete copy {} on node {}",
                                      copies == 0 ? "is" : "may be", Quote(silent->node)),
                          "start that node; if it is gone for good, `hotrow recover --accept-loss`")
              : std::pair(std::string("down: every in-sync copy may have lost writes, to a loss of "
                                      "power or of its disk"),
                          "start all nodes, then `hotrow recover --accept-loss`");
    } else if (!status.serving) {
      fault = {"not serving: its members are being changed",
               self.etcd_problem.ok() ? "wait a few seconds" : "mend etcd"};
    } else if (copies < map.settings.replicas) {
      fault = {fmt::format("{} of {} copies{}", copies, map.settings.replicas,
                           copies < map.settings.min_copies ? ", too few to take writes" : ""),
               hosts < map.settings.replicas ? "add a node"
                                             : "wait for the copy, or start the node that is down"};
    } else {
      continue;
    }
    faults[fault].push_back(shard);
  }
  for (const auto& [fault, shards] : faults) {
    cluster.problems.push_back({NameShards(shards) + ": " + fault.first, fault.second});
  }
}

}  // namespace

Finding StuckCopy(std::string_view node, const std::vector<uint32_t>& shards,
                  std::string_view cause) {
  return {fmt::format("node {} cannot copy {}: {}", Quote(node), NameShards(shards), cause),
          fmt::format("`hotrow drain {0}`; once every shard has a replica elsewhere, stop {0}, "
                      "move all in its directory aside but the checkpoints, and start it. Rows "
                      "that only it has and cannot read need a restore from a checkpoint",
                      node)};
}

StoreStatus Diagnose(const NodeState& node, const ClusterMap& map, const Reports& reports,
                     bool is_even) {
  StoreStatus status = {.version = std::string(kVersion),
                        .durability = map.settings.durability,
                        .shards = map.settings.shards};
  for (const TableInfo& table : *map.tables) status.tables.push_back({table});
  for (const ShardRecord& record : map.shards)
    status.epoch = std::max(status.epoch, NumberOf(record.epoch));
  ClusterStatus& cluster = status.cluster.emplace(ClusterStatus{
      node.settings.options.cluster, map.version, map.settings.replicas, map.settings.min_copies});
  AddEtcd(node, cluster);
  AddNodes(node, map, reports, status);
  AddShards(node, map, reports, cluster);
  if (!is_even)
    cluster.advice.push_back({"the shards are not spread evenly", "`hotrow rebalance`"});
  for (const Finding& problem : cluster.problems) status.problems.push_back(problem.what);
  return status;
}

}  // namespace hotrow::cluster
