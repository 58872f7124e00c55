#ifndef HOTROW_SERVER_CLUSTER_MEMBERSHIP_H_
#define HOTROW_SERVER_CLUSTER_MEMBERSHIP_H_

#include <string_view>

#include "server/cluster/admission.h"
#include "server/cluster/map_keeper.h"

namespace hotrow::cluster {

// Takes a node into its cluster, which it creates if there is none. A refusal changes nothing.
// Every member needs the node's mutex, and releases it for I/O.
class Membership {
 public:
  Membership(NodeState& node, MapKeeper& keeper) : node_(node), keeper_(keeper) {}

  // Reads who the directory is. Call it first.
  absl::Status Prepare();

  // Fails with Unavailable if a later try may succeed. If that is because etcd has lost the map,
  // the node is left with its own copy, for a recovery to find.
  absl::Status Join();

  // The store must have been flushed, and take no more writes.
  absl::Status NoteCleanStop();

 private:
  absl::Status Admit(const ClusterMap* map);
  ClusterMap Found();
  ClusterMap Registered(const ClusterMap& map);
  NodeRecord OwnRecord() const;
  absl::Status WaitForRecovery();
  absl::Status Save(std::string_view note);
  void Renew();

  NodeState& node_;
  MapKeeper& keeper_;
  Identity identity_;

  bool run_may_be_in_map_ = false;  // By this process's doing, rather than that of another.
  MapPtr copy_;
};

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_MEMBERSHIP_H_
