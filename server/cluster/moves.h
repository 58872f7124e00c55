// The moves that take a cluster to a layout, and the order in which they start.

#ifndef HOTROW_SERVER_CLUSTER_MOVES_H_
#define HOTROW_SERVER_CLUSTER_MOVES_H_

#include <map>
#include <string>
#include <vector>

#include "common/cluster_backend.h"
#include "server/cluster/cluster_map.h"
#include "server/cluster/placement.h"

namespace hotrow::cluster {

// The corrupt files at which copies end.
struct StuckCopies {
  // Null if the move can go on.
  const Finding* Stopping(const ShardMove& move) const;

  std::map<uint32_t, Finding> by_shard;        // Its primary cannot read it.
  std::map<std::string, Finding> by_receiver;  // It cannot write, whatever the shard.
};

std::vector<ShardMove> MovesTowards(const Layout& layout, const ClusterMap& map);

// Copies go a few at a time, or one under a limit, not counting those that are stuck. Primaries
// change last, and together. Returns whether it edited the map.
bool StartMoves(std::vector<ShardMove>& moves, const StuckCopies& stuck, uint64_t bytes_per_s,
                ClusterMap& map);

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_MOVES_H_
