#ifndef HOTROW_SERVER_CLUSTER_CLUSTER_OPTIONS_H_
#define HOTROW_SERVER_CLUSTER_CLUSTER_OPTIONS_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/address.h"
#include "server/cluster/timing.h"

namespace hotrow::cluster {

// PEM files for https URLs. Empty means the system's authorities, and no certificate of our own.
struct EtcdTls {
  std::string ca;
  std::string cert;
  std::string key;
};

struct ClusterOptions {
  std::vector<std::string> etcd;  // URLs, such as "http://127.0.0.1:2379".
  std::string cluster;
  std::string node;
  std::optional<Address> advertise;  // Unset: the address that the server listens on.
  std::string zone;
  double weight = 1;

  // Fixed when the cluster is created. Unset: the cluster's. A new one then keeps 3 replicas, or as
  // many as it has nodes, and needs one copy fewer.
  std::optional<uint32_t> replicas;
  std::optional<uint32_t> min_copies;

  // How long a node may be away before its replicas are made anew on the others.
  std::chrono::milliseconds repair_after = std::chrono::minutes(5);

  EtcdTls etcd_tls;
  Timers timers;
};

absl::Status ValidateClusterOptions(const ClusterOptions& options);

// Of the address that others are told: `advertise`, or else the one that the node listens on.
absl::Status ValidateNodeAddress(const Address& address);

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_CLUSTER_OPTIONS_H_
