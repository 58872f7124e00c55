// The protocol's times. Safety rests on the lease alone, which must be the same on every node.

#ifndef HOTROW_SERVER_CLUSTER_TIMING_H_
#define HOTROW_SERVER_CLUSTER_TIMING_H_

#include "server/cluster/runtime.h"

namespace hotrow::cluster {

inline constexpr Duration kHeartbeat = std::chrono::milliseconds(200);

// A backup keeps a lease for this long from when it grants it. The primary counts on less, from
// when it asked, which allows for clocks whose rates differ by a tenth.
inline constexpr Duration kLease = std::chrono::milliseconds(1500);
inline constexpr Duration kLeaseUsed = kLease * 9 / 10;

// A member that has been silent for this long is replaced.
inline constexpr Duration kSilenceLimit = std::chrono::seconds(2);
// So is one that answers but has not logged an entry in this time. It is longer than a write-back
// that is behind holds up writes.
inline constexpr Duration kLagLimit = std::chrono::seconds(10);

// How long the node's own work, such as a copy, waits for its disk.
inline constexpr Duration kDiskLimit = 3 * kLagLimit;

// How long a call waits for a shard that is changing hands before its client is sent back to the
// map.
inline constexpr Duration kPatience = std::chrono::seconds(1);

// How long a node that is starting waits for an etcd that does not answer.
inline constexpr Duration kWaitForEtcd = std::chrono::seconds(15);

// The longest that a task sleeps without looking again.
inline constexpr Duration kTick = std::chrono::milliseconds(100);

}  // namespace hotrow::cluster

#endif  // HOTROW_SERVER_CLUSTER_TIMING_H_
