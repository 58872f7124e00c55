#ifndef HOTROW_SERVER_CLUSTER_DECISIONS_H_
#define HOTROW_SERVER_CLUSTER_DECISIONS_H_

#include <string>
#include <vector>

#include "server/cluster/node_state.h"
#include "server/cluster/placement.h"

namespace hotrow::cluster {

// The changes that a node should now make to the map, given what it knows. It only reads `node`,
// and edits `map`, a copy of the node's. Returns a line for each kind of change made.
//
// A backup can only make itself the primary, or withdraw. All else is decided by the shard's
// primary.
std::vector<std::string> Decide(const NodeState& node, ClusterMap& map);

// Whether a node that is leaving has a shard that another could still take off it.
bool HasShardsToHandOver(const NodeState& node);

Layout TargetsOf(const ClusterMap& map);
// The nodes that are not draining.
std::vector<Host> HostsOf(const ClusterMap& map);
// Whether the shard's members and its primary are those of its target.
bool IsInPlace(const ShardRecord& record);

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_DECISIONS_H_
