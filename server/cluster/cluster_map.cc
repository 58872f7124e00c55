#include "server/cluster/cluster_map.h"

#include <algorithm>

namespace hotrow::cluster {

const Member* ShardRecord::FindMember(std::string_view node) const {
  const auto found = std::find_if(members.begin(), members.end(),
                                  [&](const Member& member) { return member.node == node; });
  return found != members.end() ? &*found : nullptr;
}

bool ShardRecord::Targets(std::string_view node) const {
  return std::find(target.begin(), target.end(), node) != target.end();
}

bool ClusterMap::IsCurrent(const Member& member) const {
  const auto found = nodes.find(member.node);
  return found != nodes.end() && found->second.incarnation == member.incarnation;
}

bool ClusterMap::FitSettingsToNodes() {
  if (!settings.replicas_follow_nodes) return false;
  const ClusterSettings before = settings;
  const auto hosts = static_cast<uint32_t>(
      std::ranges::count_if(nodes, [](const auto& node) { return !node.second.draining; }));
  const uint32_t least = settings.min_copies_follow_nodes ? 1 : settings.min_copies;
  settings.replicas = std::max(least, std::min(hosts, kDefaultReplicas));
  // It rises only once the copies are there, or adding a node would stop all writes until then.
  const uint32_t wanted = DefaultMinCopies(settings.replicas);
  const auto has_enough = [&](const ShardRecord& shard) { return shard.members.size() >= wanted; };
  if (settings.min_copies_follow_nodes &&
      (wanted < settings.min_copies || std::ranges::all_of(shards, has_enough))) {
    settings.min_copies = wanted;
  }
  return settings != before;
}

uint64_t ClusterMap::LastChangeBy(std::string_view node) const {
  const auto found = last_changes.find(node);
  return found != last_changes.end() ? found->second : 0;
}

}  // namespace hotrow::cluster
