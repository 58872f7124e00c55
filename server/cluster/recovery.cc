#include "server/cluster/recovery.h"

#include <algorithm>
#include <tuple>

namespace hotrow::cluster {
namespace {

// A recovery that may lose writes skips this many of the shard's epochs, which leaves a trace.
constexpr uint64_t kLossGap = 100'000;

bool HasAnswered(const Member& member, const Reports& reports) {
  const auto report = reports.find(member.node);
  return report != reports.end() && report->second.member == member;
}

// A half-installed snapshot counts as empty. Of equal logs, one that was in sync is preferred.
// A stray's log counts only if no member of the shard is among the others.
const NodeReport& LongestLog(size_t shard, const ShardRecord& record, const Reports& reports,
                             const NodeNames& strays) {
  const bool can_spare_strays =
      std::any_of(record.members.begin(), record.members.end(), [&](const Member& member) {
        return reports.contains(member.node) && !strays.contains(member.node) &&
               reports.at(member.node).reply.replicas[shard].last != Position{};
      });
  const auto rank = [&](const Reports::value_type& report) {
    const ReplicaReport& replica = report.second.reply.replicas[shard];
    return std::tuple(can_spare_strays && !strays.contains(report.first), replica.last,
                      replica.condition == engine::Condition::kWhole,
                      record.FindMember(report.first) != nullptr);
  };
  return std::max_element(reports.begin(), reports.end(),
                          [&](const auto& a, const auto& b) { return rank(a) < rank(b); })
      ->second;
}

// Whether the record can stand: its primary serves under it, as far as the copies of the map tell.
bool IsServedAsRecorded(size_t shard, const ShardRecord& record, const Reports& reports) {
  if (!HasAnswered(record.primary(), reports)) return false;
  const SurveyReply& primary = reports.at(record.primary().node).reply;
  return primary.serving[shard] != 0 && primary.map != nullptr &&
         primary.map->shards[shard].epoch == record.epoch;
}

}  // namespace

bool LacksCompleteMember(const ClusterMap& map, size_t shard, const Reports& reports) {
  const ShardRecord& record = map.shards[shard];
  const auto has_answered = [&](const Member& member) { return HasAnswered(member, reports); };
  const auto answers = std::ranges::count_if(record.members, has_answered);
  if (answers != 1) return answers == 0;
  const std::string& node = std::ranges::find_if(record.members, has_answered)->node;
  const auto is_silent = [&](const Member& m) {
    return map.IsCurrent(m) && !reports.contains(m.node);
  };
  return reports.at(node).reply.unchecked[shard] != 0 &&
         std::ranges::any_of(record.members, is_silent);
}

Recovery PlanRecovery(const Reports& reports, bool rebuilding, ClusterMap& map,
                      const NodeNames& strays) {
  Recovery recovery = {.rebuilds_map = rebuilding};
  for (const auto& [name, node] : map.nodes) {
    if (!reports.contains(name)) recovery.silent_nodes.push_back(name);
  }
  for (size_t shard = 0; shard < map.shards.size(); ++shard) {
    ShardRecord& record = map.shards[shard];
    if (rebuilding && strays.empty() && IsServedAsRecorded(shard, record, reports)) continue;
    const bool lacks_member = LacksCompleteMember(map, shard, reports);
    if (!rebuilding && !lacks_member) continue;

    // The longest log has every committed entry as long as any of those that answered has. An entry
    // of a later epoch than the record's shows that its members may have been replaced.
    const NodeReport& best = LongestLog(shard, record, reports, strays);
    const Position last = best.reply.replicas[shard].last;
    const bool is_complete = last.epoch > record.epoch ? map.IsCurrent(best.member) : !lacks_member;
    recovery.shards.push_back(
        {static_cast<uint32_t>(shard), best.member.node, NumberOf(last.epoch),
         NumberOf(last.sequence),
         !is_complete || !strays.empty() || (rebuilding && !recovery.silent_nodes.empty())});
    record.members = {best.member};
    record.committed = {};
    const uint64_t step = recovery.shards.back().may_lose_writes ? kLossGap : 1;
    record.epoch = record.primary_since =
        Epoch{NumberOf(std::max(record.epoch, last.epoch)) + step};
  }
  return recovery;
}

bool MayHaveLostWritesSince(const ClusterMap& known, const ClusterMap& later) {
  const auto goes_on = [](const ShardRecord& before, const ShardRecord& after) {
    return NumberOf(after.epoch) < NumberOf(before.epoch) + kLossGap;
  };
  return !std::ranges::equal(known.shards, later.shards, goes_on);
}

}  // namespace hotrow::cluster
