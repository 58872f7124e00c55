#ifndef HOTROW_SERVER_CLUSTER_ETCD_MAP_STORE_H_
#define HOTROW_SERVER_CLUSTER_ETCD_MAP_STORE_H_

#include <memory>
#include <string>
#include <vector>

#include "server/cluster/cluster_options.h"
#include "server/cluster/etcd_login.h"
#include "server/cluster/map_store.h"

namespace hotrow::cluster {

// The map of `cluster_name`, in the etcd that has these endpoints (one or more). Does no I/O.
//
// Load also does the chores of etcd_upkeep.h. It gives the same pointer while the map is unchanged,
// and fails with DataLoss if the keys were tampered with. Swap fails with InvalidArgument, and
// stores nothing, if `next` is not valid, does not raise `version`, or has other tables under the
// same `tables_version`.
std::unique_ptr<MapStore> OpenEtcdMapStore(std::vector<std::string> urls, std::string cluster_name,
                                           EtcdTls tls = {}, EtcdLogin login = {});

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_ETCD_MAP_STORE_H_
