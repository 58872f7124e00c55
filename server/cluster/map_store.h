#ifndef HOTROW_SERVER_CLUSTER_MAP_STORE_H_
#define HOTROW_SERVER_CLUSTER_MAP_STORE_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "common/status.h"
#include "hotrow/size.h"
#include "server/cluster/cluster_map.h"

namespace hotrow::cluster {

// What keeps a store that can be read from taking a swap, or soon will.
struct MapStoreHealth {
  absl::Status writes;
  bool is_full = false;  // Whether that is why `writes` is an error.
  uint64_t used_bytes = 0;
  uint64_t quota_bytes = 0;  // 0 if there is none, or it is not known.

  bool IsNearlyFull() const { return quota_bytes != 0 && used_bytes >= quota_bytes / 5 * 4; }
  std::string DescribeUse() const {
    return fmt::format("etcd is nearly full: it holds {}, and its quota is {}",
                       FormatSize(used_bytes), FormatSize(quota_bytes));
  }
};

// Where the one true map is kept: etcd, or a simulation of it. Every call returns within a few
// seconds, and fails with Unavailable if the store cannot be reached. Thread-safe.
class MapStore {
 public:
  virtual ~MapStore() = default;

  // The map as of some moment during the call, or null if there is none.
  virtual absl::StatusOr<MapPtr> Load() = 0;

  // Stores `next` if the stored map has the id and version of `expected`, or with a null `expected`
  // if there is none, and returns whether it did. After an error the swap may have happened, or may
  // happen later, for as long as that version is the stored one.
  virtual absl::StatusOr<bool> Swap(const ClusterMap* expected, const ClusterMap& next) = 0;

  // As the latest calls of Load have found it. Does no I/O.
  virtual MapStoreHealth health() const { return {}; }
};

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_MAP_STORE_H_
