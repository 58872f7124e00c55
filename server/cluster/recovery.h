// What `hotrow recover` decides. Pure.

#ifndef HOTROW_SERVER_CLUSTER_RECOVERY_H_
#define HOTROW_SERVER_CLUSTER_RECOVERY_H_

#include "hotrow/cluster_status.h"
#include "server/cluster/fork.h"
#include "server/cluster/survey.h"

namespace hotrow::cluster {

// Whether no member of the shard that is known to have every committed write has answered.
// One that has restarted is not, while another that it could be compared with is silent.
bool LacksCompleteMember(const ClusterMap& map, size_t shard, const Reports& reports);

// Gives each shard that cannot elect a primary by itself the node with the longest log. With
// `rebuilding`, `map` is the newest copy that a node had, which may be short of what etcd held.
// If there are `strays`, every shard may lose writes.
Recovery PlanRecovery(const Reports& reports, bool rebuilding, ClusterMap& map,
                      const NodeNames& strays = {});

// Whether some shard has been recovered, between the two maps, in a way that may have lost writes.
// A map that has been rebuilt counts as that too.
bool MayHaveLostWritesSince(const ClusterMap& known, const ClusterMap& later);

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_RECOVERY_H_
