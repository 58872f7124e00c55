#ifndef HOTROW_SERVER_ENGINE_REPLICA_STORE_H_
#define HOTROW_SERVER_ENGINE_REPLICA_STORE_H_

#include <compare>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/backend.h"
#include "common/catalog.h"
#include "server/engine/replica.h"

namespace hotrow::engine {

// A client's write, checked, which the store that made it knows how to compute.
struct Proposal {
  virtual ~Proposal() = default;

  RequestId id;
  std::vector<storage::Shard> shards;  // Those that it has keys in.
  size_t bytes = 0;
  absl::Status status;  // Set by Compute.
};

// A place among one shard's rows, which are ordered by table and then by hash.
struct RowCursor {
  uint64_t generation = 0;
  uint64_t hash = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): it means the 0 in the generated comparison.
  std::strong_ordering operator<=>(const RowCursor&) const = default;
};

struct Stretch {
  std::string writes;  // That give a replica these rows. Empty if there are none.
  uint64_t rows = 0;
  std::optional<RowCursor> next;  // Unset at the shard's end.
};

// A stretch that is compared ends at the same row on every node. One that is copied fits the
// budget.
enum class StretchFor { kComparing, kCopying };

// A node's replicas and its disk, as the cluster's protocol sees them: the engine, or a simulation.
//
// Thread-safe, but Compute and Take need their shards to themselves.
class ReplicaStore {
 public:
  virtual ~ReplicaStore() = default;

  virtual uint32_t shards() const = 0;
  virtual const Replica& replica(storage::Shard shard) const = 0;

  // The writes that the proposals come to, by shard, each computed from those before it. A shard
  // has none from a proposal that fails, or that it has applied before. It changes no replica, and
  // the proposals' shards must have no uncommitted entries.
  virtual std::vector<std::string> Compute(std::span<Proposal* const> group, Deadline deadline) = 0;

  // Logs the steps, which are for distinct shards, as one record and then takes them. After an
  // error only their commits may have happened. Steps that are not `logged` must be fills of
  // partial replicas, and last only from the next Flush on.
  virtual absl::Status Take(std::span<const storage::ReplicaStep> steps, bool logged,
                            Deadline deadline) = 0;
  virtual absl::Status Flush(Deadline deadline) = 0;
  // Makes what has been logged survive a loss of power. It is cheap if that is so already.
  virtual absl::Status SyncLog(Deadline deadline) = 0;

  // The first corrupt table file that any work of the store has met since it was opened.
  virtual absl::Status corruption() const = 0;

  // The node has begun to serve the shard. It cannot know when its write leases were last renewed.
  virtual void NoteServing(storage::Shard shard) = 0;

  // Erases all rows of partial replicas, durably. It needs the shards to itself.
  virtual absl::Status EraseRows(std::span<const storage::Shard> shards, Deadline deadline) = 0;

  // Up to about a megabyte of rows from `from` on.
  virtual absl::StatusOr<Stretch> ReadStretch(storage::Shard shard, RowCursor from, StretchFor use,
                                              Deadline deadline) = 0;
  // Appends to `writes` what gives a replica the rows, or the absence, of the first of some
  // distinct keys, up to about a megabyte, and returns how many those are.
  virtual absl::StatusOr<size_t> ReadKeys(uint64_t generation, std::span<const Key> keys,
                                          std::string& writes, Deadline deadline) = 0;
  // Gives the disk space of a shard that has been erased back, in the background.
  virtual void Reclaim(storage::Shard shard) = 0;

  // Makes the store's tables these, durably.
  virtual absl::Status AdoptTables(std::span<const TableInfo> tables, const CatalogNotes& notes,
                                   uint64_t next_generation) = 0;
  virtual std::vector<TableInfo> tables() const = 0;
  virtual std::shared_ptr<const CatalogNotes> catalog_notes() const = 0;
  virtual uint64_t next_generation() const = 0;

  // Small files beside the rows, each replaced whole and durably.
  virtual absl::StatusOr<std::optional<std::string>> ReadNote(std::string_view name) = 0;
  virtual absl::Status WriteNote(std::string_view name, std::string_view contents) = 0;

  // With the rows of these shards only.
  virtual absl::StatusOr<StoreStatus> StatusOf(std::span<const storage::Shard> shards,
                                               Deadline deadline) = 0;
};

// The note that makes a directory a node of a cluster.
inline constexpr std::string_view kNodeNote = "NODE";

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_REPLICA_STORE_H_
