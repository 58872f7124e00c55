#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "cli/reports.h"
#include "cli/text_layout.h"
#include "common/counted.h"
#include "hotrow/size.h"

namespace hotrow::cli {
namespace {

template <typename Names>
std::string NameList(const Names& names) {
  Cells cells;
  for (const std::string& name : names) cells.push_back(Printable(name));
  return fmt::format("{}", fmt::join(cells, ", "));
}

// Such as "0-3, 7", of numbers that rise.
std::string ShardRanges(const std::vector<uint32_t>& shards) {
  Cells ranges;
  for (size_t first = 0, end = 0; first < shards.size(); first = end) {
    end = first + 1;
    while (end < shards.size() && shards[end] == shards[end - 1] + 1) ++end;
    ranges.push_back(end - first == 1 ? std::to_string(shards[first])
                                      : fmt::format("{}-{}", shards[first], shards[end - 1]));
  }
  return fmt::format("{}", fmt::join(ranges, ", "));
}

std::string NodesAsText(const std::vector<NodeStatus>& nodes) {
  std::vector<Cells> lines = {{"node", "address", "zone", "weight", "state", "primaries",
                               "replicas", "host tier", "SSD", "version"}};
  for (const NodeStatus& node : nodes) {
    const auto if_up = [&](const std::string& text) { return node.up ? text : "-"; };
    lines.push_back(
        {Printable(node.name), Printable(node.address),
         node.zone.empty() ? "-" : Printable(node.zone), fmt::format("{}", node.weight),
         fmt::format("{}{}", node.up ? "up" : "down", node.draining ? ", draining" : ""),
         std::to_string(node.primaries), std::to_string(node.replicas),
         if_up(FormatSize(node.host_tier_bytes)), if_up(FormatSize(node.ssd_bytes)),
         if_up(Printable(node.version))});
  }
  return Aligned(lines);
}

// Empty for a shard that is as it should be.
Cells WhatIsAmiss(const ShardStatus& shard, uint32_t wanted_copies) {
  uint32_t copies = 0;
  bool lagging = false;
  for (const ReplicaStatus& replica : shard.replicas) {
    const std::optional<uint64_t>& lag = replica.lag;
    if (replica.in_sync && lag) ++copies;
    // Under load an in-sync copy is behind by the writes in flight, which is no news.
    constexpr uint64_t kInFlight = 1000;
    lagging |= lag && *lag > (replica.in_sync ? kInFlight : 0);
  }
  Cells states;
  if (!shard.serving) states.emplace_back("down");
  if (copies < wanted_copies) states.emplace_back("short of copies");
  if (lagging) states.emplace_back("lagging");
  if (shard.moving) states.emplace_back("moving");
  return states;
}

std::string ReplicaAsText(const ReplicaStatus& replica) {
  Cells notes;
  if (!replica.in_sync) notes.emplace_back("not in sync");
  if (!replica.lag) {
    notes.emplace_back("silent");
  } else if (*replica.lag > 0) {
    notes.push_back(fmt::format("{} behind", *replica.lag));
  }
  if (notes.empty()) return Printable(replica.node);
  return fmt::format("{} ({})", Printable(replica.node), fmt::join(notes, ", "));
}

Cells ShardAsCells(const ShardStatus& shard, const Cells& amiss) {
  Cells replicas;
  for (const ReplicaStatus& replica : shard.replicas) replicas.push_back(ReplicaAsText(replica));
  return {std::to_string(shard.shard), std::to_string(shard.epoch),
          amiss.empty() ? "ok" : fmt::format("{}", fmt::join(amiss, ", ")),
          fmt::format("{}", fmt::join(replicas, ", "))};
}

std::string MovesInNumbers(const RebalanceResult& result) {
  return fmt::format("{}: {} copied, {} changed", Counted(result.moves.size(), "shard"),
                     Counted(result.replicas_copied, "replica"),
                     Counted(result.primaries_changed, "primary", "primaries"));
}

}  // namespace

std::string ClusterAsText(const ClusterStatus& cluster, bool all_shards) {
  std::vector<Cells> shards = {{"shard", "epoch", "state", "replicas, the primary first"}};
  std::multiset<std::string> states;
  constexpr size_t kMostListed = 16;
  size_t sound = 0;
  for (const ShardStatus& shard : cluster.shards) {
    const Cells amiss = WhatIsAmiss(shard, cluster.replicas);
    states.insert(amiss.begin(), amiss.end());
    if (amiss.empty()) ++sound;
    if (all_shards || (!amiss.empty() && shards.size() <= kMostListed))
      shards.push_back(ShardAsCells(shard, amiss));
  }
  std::string summary = fmt::format("{} of {} ok", sound, cluster.shards.size());
  for (auto state = states.begin(); state != states.end(); state = states.upper_bound(*state)) {
    summary += fmt::format(", {} {}", states.count(*state), *state);
  }
  std::string text = Aligned({
      {"cluster", Printable(cluster.name)},
      {"map version", std::to_string(cluster.map_version)},
      {"replicas",
       fmt::format("{}, of which a write needs {}", cluster.replicas, cluster.min_copies)},
      {"shards", summary},
  });
  if (!cluster.nodes.empty()) text += "\n" + NodesAsText(cluster.nodes);
  if (shards.size() > 1) text += "\n" + Aligned(shards);
  if (cluster.shards.size() - sound > shards.size() - 1) text += "... --shards lists all\n";
  return text;
}

std::string FindingsAsText(const ClusterStatus& cluster, const std::vector<std::string>& problems) {
  std::vector<Cells> lines;
  const auto add = [&](const char* kind, const Finding& finding) {
    lines.push_back({kind, Printable(finding.what)});
    if (!finding.remedy.empty()) lines.push_back({"  remedy", Printable(finding.remedy)});
  };
  for (const Finding& problem : cluster.problems) add("problem", problem);
  for (const std::string& problem : problems) {
    const auto repeats = [&](const Finding& own) { return problem.starts_with(own.what); };
    if (std::none_of(cluster.problems.begin(), cluster.problems.end(), repeats)) {
      add("problem", {problem});
    }
  }
  for (const Finding& advice : cluster.advice) add("advice", advice);
  return lines.empty() ? "" : "\n" + Aligned(lines);
}

std::string PlanAsText(const RebalanceResult& plan) {
  if (plan.moves.empty()) return "";
  std::vector<Cells> lines = {{"shard", "from", "to (the primary first)"}};
  for (const ShardMove& move : plan.moves) {
    lines.push_back({std::to_string(move.shard), NameList(move.from), NameList(move.to)});
  }
  return Aligned(lines);
}

std::string AsText(const MovesReport& report) {
  const RebalanceResult& result = report.result;
  std::string text = "nothing to move\n";
  if (!result.moves.empty()) {
    text = report.dry_run ? PlanAsText(result) + "would move " : "moved ";
    text += MovesInNumbers(result) + "\n";
  }
  if (report.drained_node && !report.dry_run) {
    text += fmt::format(
        "node {0} is drained: stop it and run `hotrow remove {0}`, or take it back "
        "with `hotrow undrain {0}`\n",
        Printable(*report.drained_node));
  }
  return text;
}

std::string AsText(const NodeReport& report) {
  return fmt::format(
      "node {} {}\n", Printable(report.node),
      report.removed ? "is removed" : "is not draining: `hotrow rebalance` gives it its share");
}

std::string AsText(const VerifyReport& report) {
  const VerifyResult& result = report.result;
  std::string text = fmt::format(
      "compared {} in {}: {}\n", Counted(result.rows, "row"), Counted(result.shards, "shard"),
      result.mismatches.empty()
          ? "no differences"
          : Counted(result.mismatches.size(), "replica differs", "replicas differ"));
  if (!result.single_copy_shards.empty()) {
    text += fmt::format("{} only one copy, and so nothing to compare with: {}\n",
                        Counted(result.single_copy_shards.size(), "shard had", "shards had"),
                        ShardRanges(result.single_copy_shards));
  }
  if (result.mismatches.empty()) return text;
  std::vector<Cells> lines = {{"shard", "node", "primary", "first differs in"}};
  for (const ReplicaMismatch& mismatch : result.mismatches) {
    lines.push_back({std::to_string(mismatch.shard), Printable(mismatch.node),
                     Printable(mismatch.primary),
                     mismatch.table.empty() ? "the request ids or write leases"
                                            : "table " + Printable(mismatch.table)});
  }
  return text + "\n" + Aligned(lines);
}

std::string AsText(const RecoveryReport& report) {
  const Recovery& recovery = report.recovery;
  std::string text;
  if (recovery.rebuilds_map) {
    text += fmt::format("etcd has lost the map: {} it from the nodes\n",
                        report.dry_run ? "would rebuild" : "rebuilt");
  }
  if (!recovery.shards.empty()) {
    std::vector<Cells> lines = {{"shard", "primary", "epoch", "sequence", "acknowledged writes"}};
    for (const ShardRecovery& shard : recovery.shards) {
      lines.push_back({std::to_string(shard.shard), Printable(shard.primary),
                       std::to_string(shard.epoch), std::to_string(shard.sequence),
                       shard.may_lose_writes ? "may be lost" : "all kept"});
    }
    text += fmt::format("{}{} {}\n", Aligned(lines), report.dry_run ? "would recover" : "recovered",
                        Counted(recovery.shards.size(), "shard"));
  }
  if (text.empty()) text = "nothing to recover\n";
  if (!recovery.silent_nodes.empty()) {
    text += fmt::format("no answer came from {}\n", NameList(recovery.silent_nodes));
  }
  const auto risky = [](const ShardRecovery& shard) { return shard.may_lose_writes; };
  if (report.dry_run && std::any_of(recovery.shards.begin(), recovery.shards.end(), risky)) {
    text += "since writes may be lost, this needs --accept-loss\n";
  }
  return text;
}

}  // namespace hotrow::cli
