#ifndef HOTROW_SERVER_CLUSTER_OPERATIONS_H_
#define HOTROW_SERVER_CLUSTER_OPERATIONS_H_

#include <string_view>
#include <vector>

#include "common/cluster_backend.h"
#include "server/cluster/map_keeper.h"
#include "server/cluster/moves.h"
#include "server/cluster/node_view.h"
#include "server/cluster/primary.h"

namespace hotrow::cluster {

// What an operator asks of a node. ClusterBackend describes the calls. Thread-safe.
class Operations {
 public:
  Operations(NodeState& node, MapKeeper& keeper, Primary& primary)
      : node_(node), keeper_(keeper), primary_(primary) {}

  StoreStatus GetStatus();
  absl::StatusOr<NodeView> View(ViewDetail detail);
  absl::StatusOr<std::vector<ShardMove>> Rebalance(const RebalanceStep& step);
  absl::Status SetDraining(std::string_view name, bool draining);
  absl::Status RemoveNode(std::string_view name);
  absl::StatusOr<VerifiedStretch> Verify(uint32_t shard, std::string_view from);
  absl::StatusOr<Recovery> Recover(bool accept_loss, bool dry_run);

 private:
  absl::Status Refresh();
  absl::Status CheckNodesAnswer(const ClusterMap& map) const;
  StuckCopies FindStuckCopies();
  absl::StatusOr<Recovery> RebuildMap(bool accept_loss, bool dry_run);

  NodeState& node_;
  MapKeeper& keeper_;
  Primary& primary_;
  Time next_look_at_moves_;  // Under the node's mutex.
};

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_OPERATIONS_H_
