#include "server/cluster/decisions.h"

#include <algorithm>

#include "common/counted.h"
#include "common/status.h"
#include "server/cluster/map_keeper.h"
#include "server/cluster/rebuild.h"

namespace hotrow::cluster {
namespace {

void MakePrimary(ShardRecord& record, std::string_view node) {
  const auto member = std::find_if(record.members.begin(), record.members.end(),
                                   [&](const Member& m) { return m.node == node; });
  std::rotate(record.members.begin(), member, member + 1);
}

class Decider {
 public:
  Decider(const NodeState& node, ClusterMap& map) : node_(node), map_(map), now_(node.Now()) {
    // A node that hears no other is more likely the one that is cut off, so the others go first.
    const bool hears_another = std::any_of(node.peers.begin(), node.peers.end(),
                                           [&](const auto& peer) { return node.IsUp(peer.first); });
    silence_limit_ =
        node.timers().silence_limit * (hears_another || map.nodes.size() <= 2 ? 2 : 3) / 2;
  }

  std::vector<std::string> Run() {
    const bool withdraws = node_.IsCorrupt() && WithdrawToBeRebuilt();
    for (const Shard shard : node_.AllShards()) {
      ShardRecord& record = map_.shards[IndexOf(shard)];
      if (!withdraws) DecideFor(shard, record);
      if (record == node_.RecordOf(shard)) continue;
      if (withdraws) ++done_["withdrawing to be rebuilt, since a file is corrupt"];
      record.committed = std::max(record.committed, node_.ReplicaOf(shard).applied.sequence);
    }
    std::vector<std::string> lines;
    for (const auto& [what, shards] : done_) {
      lines.push_back(fmt::format("{} ({})", what, Counted(shards, "shard")));
    }
    if (map_.FitSettingsToNodes()) {
      lines.push_back(fmt::format("the cluster now keeps {}, of which a write needs {}",
                                  Counted(map_.settings.replicas, "replica"),
                                  map_.settings.min_copies));
    }
    return lines;
  }

 private:
  void Note(std::string_view format, std::string_view node) {
    ++done_[fmt::format(fmt::runtime(format), Quote(node))];
  }

  bool SilentSince(Time heard, Duration limit) const {
    return now_ - std::max(heard, node_.awake_since) > limit;
  }

  bool CanLead(const std::string& name) const {
    return name != node_.self.node && node_.IsUp(name) && node_.peers.at(name).may_lead;
  }

  bool WithdrawToBeRebuilt() {
    const auto can_stand_in = [&](const Member& m) { return map_.IsCurrent(m) && CanLead(m.node); };
    return Withdraw(node_.self.node, can_stand_in, map_);
  }

  void DecideFor(Shard shard, ShardRecord& record) {
    const LocalShard& local = node_.shards[IndexOf(shard)];
    if (!local.term) return TakeOver(local, record);
    if (StepDown(*local.term, record)) return;
    SettleFollowers(shard, local, record);
    Repair(shard, record);
    if (!HandOver(*local.term, record) && local.standing != Standing::kUnchecked)
      DropSurplus(record);
  }

  // Only an incarnation that is in the record has every committed write.
  void TakeOver(const LocalShard& local, ShardRecord& record) {
    const auto self = std::find(record.members.begin(), record.members.end(), node_.self);
    if (self == record.members.end() || node_.leaving) return;
    const Duration turn = static_cast<int>(self - record.members.begin() - 1) * kHeartbeat;
    if (map_.IsCurrent(record.primary()) &&
        !SilentSince(local.primary_heard, silence_limit_ + turn))
      return;
    const auto is_witness = [&](const Member& m) {
      return m != node_.self && map_.IsCurrent(m) && node_.IsUp(m.node);
    };
    if (local.standing == Standing::kUnchecked && map_.IsCurrent(record.primary()) &&
        std::none_of(record.members.begin() + 1, record.members.end(), is_witness)) {
      return;
    }
    Note("taking over from node {}, which is gone", record.primary().node);
    record.members.erase(record.members.begin());
    MakePrimary(record, node_.self.node);
  }

  // As when this node's disk was rolled back to a snapshot, which its incarnation does not show.
  bool StepDown(const Term& term, ShardRecord& record) {
    const auto ahead = std::find_if(term.followers.begin(), term.followers.end(),
                                    [](const Follower& f) { return f.ahead && !f.joining; });
    if (ahead == term.followers.end()) return false;
    Note("stepping down for node {}, which has writes that this one has lost", ahead->member.node);
    record.members.erase(record.members.begin());
    MakePrimary(record, ahead->member.node);
    return true;
  }

  // Null if the follower may stay.
  const char* FaultOf(Shard shard, const Term& term, const Follower& follower) const {
    const Peer& peer = node_.peers.at(follower.member.node);
    const engine::ReplicaState replica = node_.ReplicaOf(shard);
    if (!map_.IsCurrent(follower.member)) return "going on without node {}, which has lost data";
    if (peer.leaving) return "going on without node {}, which is stopping";
    if (SilentSince(follower.heard, silence_limit_))
      return "going on without node {}, which is silent";
    if (follower.failed || (replica.has_pending() && follower.logged != replica.last &&
                            SilentSince(term.staged, node_.timers().lag_limit))) {
      return "going on without node {}, which does not take writes";
    }
    return nullptr;
  }

  void SettleFollowers(Shard shard, const LocalShard& local, ShardRecord& record) {
    const Term& term = *local.term;
    for (const Follower& follower : term.followers) {
      // It may have writes that this node has lost.
      if (local.standing == Standing::kUnchecked && map_.IsCurrent(follower.member)) continue;
      const char* const fault = FaultOf(shard, term, follower);
      if (fault == nullptr && follower.joining) {
        Note("admitting node {}", follower.member.node);
        record.members.push_back(follower.member);
      }
      // When all nodes stop together, they stay in sync.
      if (fault == nullptr || (node_.leaving && !follower.joining)) continue;
      Note(fault, follower.member.node);
      std::erase(record.members, follower.member);
      RaiseEpoch(record, /*new_term=*/false);  // Which is all that it takes to be rid of a joiner.
    }
  }

  void Repair(Shard shard, ShardRecord& record) {
    const auto lost =
        std::find_if(record.target.begin(), record.target.end(), [&](const auto& name) {
          return record.FindMember(name) == nullptr &&
                 node_.Silence(name) >
                     std::max<Duration>(node_.settings.options.repair_after, kSilenceLimit);
        });
    if (lost == record.target.end() && record.target.size() >= map_.settings.replicas) return;
    std::vector<Host> hosts = HostsOf(map_);
    std::erase_if(hosts, [&](const Host& host) {
      return !node_.IsUp(host.name) || record.Targets(host.name);
    });
    if (hosts.empty()) return;
    if (lost != record.target.end()) record.target.erase(lost);
    // A member that was on its way out needs no copy.
    const auto member = std::find_if(hosts.begin(), hosts.end(), [&](const Host& host) {
      return record.FindMember(host.name) != nullptr;
    });
    const std::string host = member != hosts.end() ? member->name : ChooseAmong(shard, hosts);
    Note("placing a missing replica on node {}", host);
    record.target.push_back(host);
    if (!targets_.empty()) targets_[IndexOf(shard)] = record.target;
    record.copy_bytes_per_s = 0;
  }

  // The zones of the shard's other nodes count too, so those are among the hosts.
  std::string ChooseAmong(Shard shard, std::vector<Host> hosts) {
    for (const std::string& name : map_[shard].target) {
      hosts.push_back({name, map_.nodes.at(name).zone, map_.nodes.at(name).weight});
    }
    if (targets_.empty()) targets_ = TargetsOf(map_);
    targets_[IndexOf(shard)] = map_[shard].target;
    return ChooseHost(targets_, IndexOf(shard), hosts).value();
  }

  bool HandOver(const Term& term, ShardRecord& record) {
    const auto can_lead = [&](const std::string& name) {
      return record.FindMember(name) != nullptr && CanLead(name);
    };
    std::vector<std::string> heirs;
    if (node_.leaving || node_.IsUnwell() || node_.IsCorrupt()) {
      heirs = record.target;
      for (const Member& member : record.members) heirs.push_back(member.node);
    } else if (term.serving && !term.copying) {
      heirs = {record.target.front()};
    }
    const auto heir = std::find_if(heirs.begin(), heirs.end(), can_lead);
    if (heir == heirs.end()) return false;
    Note("handing over to node {}", *heir);
    MakePrimary(record, *heir);
    return true;
  }

  void DropSurplus(ShardRecord& record) {
    const auto is_member = [&](const std::string& name) {
      return record.FindMember(name) != nullptr;
    };
    if (!std::all_of(record.target.begin(), record.target.end(), is_member)) return;
    for (size_t i = record.members.size();
         i-- > 1 && record.members.size() > map_.settings.replicas;) {
      if (record.Targets(record.members[i].node)) continue;
      Note("releasing node {}", record.members[i].node);
      record.members.erase(record.members.begin() + static_cast<ptrdiff_t>(i));
    }
    if (std::exchange(record.copy_bytes_per_s, 0) != 0) ++done_["lifting the limit on copying"];
  }

  const NodeState& node_;
  ClusterMap& map_;
  const Time now_;
  Duration silence_limit_{};
  Layout targets_;  // Those of map_, once they have been needed.
  std::map<std::string, size_t> done_;
};

}  // namespace

std::vector<std::string> Decide(const NodeState& node, ClusterMap& map) {
  return map.IsCurrent(node.self) ? Decider(node, map).Run() : std::vector<std::string>();
}

bool HasShardsToHandOver(const NodeState& node) {
  return std::any_of(
      node.map->shards.begin(), node.map->shards.end(), [&](const ShardRecord& record) {
        const auto is_up = [&](const Member& member) { return node.IsUp(member.node); };
        return record.FindMember(node.self.node) != nullptr &&
               std::any_of(record.members.begin(), record.members.end(), is_up);
      });
}

Layout TargetsOf(const ClusterMap& map) {
  Layout layout;
  for (const ShardRecord& record : map.shards) layout.push_back(record.target);
  return layout;
}

std::vector<Host> HostsOf(const ClusterMap& map) {
  std::vector<Host> hosts;
  for (const auto& [name, node] : map.nodes) {
    if (!node.draining) hosts.push_back({name, node.zone, node.weight});
  }
  return hosts;
}

bool IsInPlace(const ShardRecord& record) {
  return record.members.size() == record.target.size() &&
         record.primary().node == record.target.front() &&
         std::all_of(record.members.begin(), record.members.end(),
                     [&](const Member& member) { return record.Targets(member.node); });
}

}  // namespace hotrow::cluster
