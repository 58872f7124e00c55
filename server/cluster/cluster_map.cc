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

uint64_t ClusterMap::LastChangeBy(std::string_view node) const {
  const auto found = last_changes.find(node);
  return found != last_changes.end() ? found->second : 0;
}

}  // namespace hotrow::cluster
