// The hardware that some tables need. docs/planning.md has the same in words.

#ifndef HOTROW_CLI_PLAN_SIZING_H_
#define HOTROW_CLI_PLAN_SIZING_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "hotrow/size.h"
#include "hotrow/table_spec.h"

namespace hotrow::cli {

struct PlannedTable {
  std::string name;
  uint64_t rows = 0;
  TableSpec spec;
};

struct Wishes {
  double TotalRows() const;
  // Of a worker's cache that holds every row.
  double WholeCacheBytes() const;

  std::vector<PlannedTable> tables;
  bool training = false;
  double cached = 0.1;   // The share of the rows in workers' caches,
  double in_memory = 1;  // and in the servers' memory.
  double headroom = 1.5;

  std::optional<uint64_t> gpu_bytes;  // That one GPU can give to the cache.
  uint64_t node_memory_bytes = 256 * kGiB;
  uint64_t node_ssd_bytes = 8192 * kGiB;
  std::optional<uint32_t> nodes;     // Unset: the fewest.
  std::optional<uint32_t> replicas;  // Unset: 1 on one node, and otherwise 2.
};

struct Sizing {
  uint64_t host_bytes() const { return nodes * node_budget_bytes; }
  uint64_t ssd_bytes() const { return nodes * node_ssd_bytes; }

  uint64_t gpu_bytes = 0;  // Of all ranks together in training, and of each worker in serving.
  std::optional<uint64_t> gpus;
  uint32_t nodes = 0;
  uint32_t replicas = 0;
  uint32_t shards = 0;
  uint64_t node_budget_bytes = 0;
  uint64_t node_ram_bytes = 0;  // The most that a server with that budget takes.
  uint64_t node_ssd_bytes = 0;
  uint64_t stored_bytes = 0;   // Of one copy of the rows, merged.
  bool raised_to_gpu = false;  // Whether the budget is only so large to match the GPU memory.
};

// Fails, with the cause, if no hardware of that kind will do.
absl::StatusOr<Sizing> SizeHardware(const Wishes& wishes);

// The same tables with narrower values, or nothing if they have none that are wider. 8-bit tables
// lose their optimizers, and are for serving.
std::optional<Wishes> WithDtype(Wishes wishes, Dtype dtype);

struct InferenceSizing {
  uint64_t needed = 0;
  uint64_t replicas = 0;  // Within the bounds.
};

InferenceSizing SizeInference(double requests_per_minute, double seconds, uint64_t least,
                              uint64_t most);

}  // namespace hotrow::cli

#endif  // HOTROW_CLI_PLAN_SIZING_H_
