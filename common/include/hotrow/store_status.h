#ifndef HOTROW_STORE_STATUS_H_
#define HOTROW_STORE_STATUS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "hotrow/cluster_status.h"
#include "hotrow/durability.h"
#include "hotrow/table_spec.h"

namespace hotrow {

// Keys looked up since the store was opened, by where each was answered.
struct TierHits {
  uint64_t memory = 0;   // The host tier, or the buffer of recent writes.
  uint64_t ssd = 0;      // RocksDB.
  uint64_t unknown = 0;  // Nowhere: the key got its initial row.
};

// Calls that a server could not take up at once. All are 0 for a store opened on a directory.
struct OverloadCounts {
  uint64_t waiting = 0;  // For their turn, now.
  uint64_t refused = 0;  // Since it started, for a full queue or the limit on connections.
  uint64_t dropped = 0;  // Since it started, for a deadline that passed before they could run.
};

struct TableStatus {
  TableInfo info;
  uint64_t estimated_rows = 0;  // Exact for small tables, from a sample for others.
};

struct StoreStatus {
  std::string version;
  Durability durability = Durability::kLog;
  uint32_t shards = 0;
  uint64_t epoch = 0;  // Rises each time the store is opened.

  uint64_t memory_budget_bytes = 0;
  uint64_t host_tier_rows = 0;
  uint64_t host_tier_bytes = 0;
  uint64_t host_tier_capacity_bytes = 0;
  uint64_t write_buffer_bytes = 0;
  uint64_t log_bytes = 0;
  uint64_t ssd_bytes = 0;
  bool compacting = false;  // Whether RocksDB is merging files in the background.

  std::string ssd_reads;      // Such as "direct, io_uring".
  std::string vector_target;  // The instruction set in use, such as "AVX2".
  TierHits hits;
  OverloadCounts overload;
  std::vector<TableStatus> tables;

  // What stops the store from taking writes, if anything. Empty when it is healthy.
  std::vector<std::string> problems;

  // Set for a cluster. The sizes and counts above are then sums over the nodes that answered, the
  // epoch is the highest of any shard, and `problems` repeats those of the cluster.
  std::optional<ClusterStatus> cluster;
};

}  // namespace hotrow

#endif  // HOTROW_STORE_STATUS_H_
