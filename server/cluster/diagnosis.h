#ifndef HOTROW_SERVER_CLUSTER_DIAGNOSIS_H_
#define HOTROW_SERVER_CLUSTER_DIAGNOSIS_H_

#include <cstdint>
#include <string_view>

#include "hotrow/store_status.h"
#include "server/cluster/survey.h"

namespace hotrow::cluster {

// The problem of a node whose corrupt file ends the copies of shards, from it or to it.
Finding StuckCopy(std::string_view node, const std::vector<uint32_t>& shards,
                  std::string_view cause);

// The whole cluster's status, from one node's map and what the nodes reported. Needs the node's
// mutex, and only reads.
StoreStatus Diagnose(const NodeState& node, const ClusterMap& map, const Reports& reports,
                     bool is_even);

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_DIAGNOSIS_H_
