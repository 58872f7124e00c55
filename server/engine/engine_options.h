#ifndef HOTROW_SERVER_ENGINE_ENGINE_OPTIONS_H_
#define HOTROW_SERVER_ENGINE_ENGINE_OPTIONS_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "hotrow/durability.h"
#include "hotrow/size.h"

namespace rocksdb {
class FileSystem;
}

namespace hotrow::engine {

inline constexpr uint32_t kDefaultShards = 64;

// A client's id is good for this long after it was issued. Clients fetch a new one well before.
inline constexpr std::chrono::milliseconds kClientLifetime = std::chrono::hours(1);

struct EngineOptions {
  std::string directory;
  uint64_t memory_bytes = kGiB;
  Durability durability = Durability::kLog;
  std::optional<uint32_t> shards;  // Fixed at creation. Unset: the store's, or the next.
  uint32_t shards_if_new = kDefaultShards;
  uint32_t threads = 0;   // That one call may use. 0: one per core.
  bool direct_io = true;  // Each where the system allows it.
  bool io_uring = true;
  bool in_cluster = false;  // Whether rows change only through Engine::replicas.

  // Whether all clients are in this process. The holders of the write leases that the directory has
  // when it is opened are then gone, and nobody need wait for those to lapse.
  bool embedded = false;

  std::string checkpoint_directory;  // Empty: inside `directory`.

  // Unset, a store whose log has lost acknowledged writes does not open. Otherwise this is called
  // before they are given up, and can still refuse.
  std::function<absl::Status()> accept_loss;

  // The world outside. Unset means the real one.
  std::shared_ptr<rocksdb::FileSystem> file_system;
  std::optional<uint64_t> boot_id;
  std::function<uint64_t()> wall_clock_ms;
  std::function<uint64_t()> steady_clock_ms;
};

absl::Status ValidateEngineOptions(const EngineOptions& options);

// How one budget is divided. docs/configuration.md has the same in words.
struct MemoryPlan {
  struct Needs {
    uint64_t write_buffers = 0;
    uint64_t filters_and_indexes = 0;
    uint64_t merges = 0;
    uint64_t request_ids = 0;
  };

  explicit MemoryPlan(uint64_t budget, bool in_cluster = false);

  // RocksDB's cache follows the size of the filters and indexes, within bounds.
  uint64_t BlockCacheBytes(const Needs& needs) const;
  // The host tier gets the rest.
  uint64_t HostTierBytes(const Needs& needs) const;

  uint64_t budget_bytes;
  uint64_t write_buffer_bytes;  // The most for each of two.
  uint64_t request_bytes;       // For calls in flight.
  uint64_t request_id_bytes;    // The most, past which the oldest clients are expired.
  uint64_t log_bytes;           // Of log, after which a write-back starts. It bounds a restart.
  uint64_t history_bytes;  // For the keys of recent writes, for replicas and caches to catch up.
  uint64_t replication_bytes;  // For entries and copies on their way between nodes.
  // Of rows that a restore or a shard's copy moves at once. Several are under way together, and
  // each is copied a few times on its way to another node's log.
  uint64_t step_bytes;

 private:
  uint64_t InSteps(uint64_t bytes) const;
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_ENGINE_OPTIONS_H_
