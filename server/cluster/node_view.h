#ifndef HOTROW_SERVER_CLUSTER_NODE_VIEW_H_
#define HOTROW_SERVER_CLUSTER_NODE_VIEW_H_

#include <optional>

#include "absl/status/status.h"
#include "hotrow/store_status.h"

namespace hotrow::cluster {

// The one problem of a server that is not its disk's, and the remedy.
inline constexpr char kExpiredCertificate[] =
    "its certificate has expired, so no new client gets in";
inline constexpr char kRenewCertificate[] = "renew it, and send the server SIGHUP";

// The costly parts of a NodeView.
struct ViewDetail {
  bool rows = false;     // Of each table, in the shards that the node leads.
  bool cluster = false;  // It asks every other node.
};

// How things look from one server, for its monitoring.
struct NodeView {
  StoreStatus store;  // Its own. It has only problems, and no shards, if the disk does not answer.
  absl::Status membership;  // Why it is not part of its cluster.
  bool reaches_etcd = true;
  bool map_is_lost = false;
  std::optional<ClusterStatus> cluster;
};

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_NODE_VIEW_H_
