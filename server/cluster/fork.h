// Which map to rebuild from. After a restore of etcd, the nodes' copies may be of two histories:
// the true one, and that of the nodes that went on from the restored map. Pure.

#ifndef HOTROW_SERVER_CLUSTER_FORK_H_
#define HOTROW_SERVER_CLUSTER_FORK_H_

#include <map>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "server/cluster/cluster_map.h"

namespace hotrow::cluster {

using MapCopies = std::map<std::string, MapPtr, std::less<>>;  // By node. None is null.
using NodeNames = std::set<std::string, std::less<>>;

struct History {
  MapPtr map;  // Its newest copy.
  // The nodes that have been part of another history. Their epochs say nothing about this one.
  NodeNames strays;
  std::string at_stake;  // What going on from `map` gives up, if there are strays.
};

// `stored` is what etcd holds, or null. `copies` must not be empty. Fails with FailedPrecondition
// if nothing shows which history is the true one, or if the strays could not follow it.
absl::StatusOr<History> ChooseHistory(const MapCopies& copies, const MapPtr& stored);

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_FORK_H_
