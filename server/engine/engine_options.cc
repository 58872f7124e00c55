#include "server/engine/engine_options.h"

#include <algorithm>

#include "common/local_path.h"
#include "common/mapped_memory.h"
#include "common/status.h"
#include "server/storage/catalog_file.h"

namespace hotrow::engine {

absl::Status ValidateEngineOptions(const EngineOptions& options) {
  constexpr uint32_t kMaxThreads = 1024;
  if (options.directory.empty() || options.directory.find('\0') != std::string::npos) {
    return Invalid("{} is not the name of a directory", Quote(options.directory));
  }
  HOTROW_RETURN_IF_ERROR(ValidateLocalPath("the data directory", options.directory));
  HOTROW_RETURN_IF_ERROR(
      ValidateLocalPath("the checkpoint directory", options.checkpoint_directory));
  if (options.memory_bytes < kMiB || options.memory_bytes > 4096 * kGiB) {
    return Invalid("the memory budget is {}, but must be from 1 MiB to 4 TiB",
                   FormatSize(options.memory_bytes));
  }
  if (options.shards && (*options.shards < 1 || *options.shards > storage::kMaxShards)) {
    return Invalid("shards is {}, but must be from 1 to {}", *options.shards, storage::kMaxShards);
  }
  if (options.threads > kMaxThreads) {
    return Invalid("threads is {}, but can be at most {}", options.threads, kMaxThreads);
  }
  if (options.in_cluster && options.durability == Durability::kNone) {
    return Invalid("durability none is for one node only: a cluster needs log or sync");
  }
  return ParseDurability(DurabilityName(options.durability)).status();
}

MemoryPlan::MemoryPlan(uint64_t budget, bool in_cluster)
    : budget_bytes(budget),
      write_buffer_bytes(std::min(budget / 8, 512 * kMiB)),
      request_bytes(std::min(budget / 16, 512 * kMiB)),
      request_id_bytes(std::clamp(budget / 32, 4 * kMiB, 256 * kMiB)),
      log_bytes(std::clamp(4 * write_buffer_bytes, 16 * kMiB, kGiB)),
      history_bytes(std::clamp(budget / 16, 4 * kMiB, in_cluster ? 4 * kGiB : 64 * kMiB)),
      replication_bytes(in_cluster ? 32 * kMiB : 0),
      step_bytes(std::clamp(budget / 128, 128 * kKiB, kMiB)) {}

uint64_t MemoryPlan::BlockCacheBytes(const Needs& needs) const {
  return std::min(InSteps(needs.filters_and_indexes * 9 / 8), budget_bytes / 3);
}

uint64_t MemoryPlan::HostTierBytes(const Needs& needs) const {
  // The caps matter only in the smallest budgets, where one request can be larger than a buffer.
  const uint64_t rest = budget_bytes - request_bytes - BlockCacheBytes(needs) -
                        std::min(InSteps(needs.write_buffers), budget_bytes / 3) -
                        std::min(InSteps(needs.merges + needs.request_ids), budget_bytes / 6);
  return rest - std::min(replication_bytes, rest * 2 / 3);
}

// Whole steps keep the host tier from being resized for every little change.
uint64_t MemoryPlan::InSteps(uint64_t bytes) const {
  return RoundUp(bytes, std::min(budget_bytes / 128, 16 * kMiB));
}

}  // namespace hotrow::engine
