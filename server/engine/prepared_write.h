#ifndef HOTROW_SERVER_ENGINE_PREPARED_WRITE_H_
#define HOTROW_SERVER_ENGINE_PREPARED_WRITE_H_

#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/backend.h"
#include "server/engine/table_registry.h"
#include "server/engine/tiers.h"
#include "server/engine/write_origin.h"
#include "server/storage/log_record.h"

namespace hotrow::engine {

// One table's part of a write, checked, and with each key once.
struct PreparedPart {
  TablePtr table;
  WriteOp op = WriteOp::kAssign;
  double lr = 0;
  uint64_t lease = 0;
  std::vector<Key> keys;
  std::span<const float> given;  // The caller's rows or gradients, or `merged`.
  std::vector<float> merged;
  std::span<const storage::WriteTime> times;  // As in a WritePart.

  // Whether the new rows depend on the stored ones.
  bool reads_rows() const {
    return op == WriteOp::kPush || (op == WriteOp::kAssign && table->info.spec.state_dim() != 0);
  }

  // Keeps only the keys at `positions`.
  void Keep(std::span<const size_t> positions);
};

// Rows that a scan found expired or without a time. They may have been written since, so what
// becomes of them is decided only in the write's turn.
struct Sweep {
  TablePtr table;
  uint64_t wall_clock_ms = 0;
  Tiers::Mark scanned_after;
  TimedRows rows;
};

// All of a write's work that can be done before its turn comes.
struct PreparedWrite {
  RequestId id;
  std::vector<RequestId> given_up;
  std::vector<PreparedPart> parts;
  std::optional<Sweep> sweep;  // Instead of parts.
  storage::LeasePtr lease;     // Instead of parts: one to take, on these tables, or to end.
  std::vector<TablePtr> lease_tables;
  std::vector<bool> touches_shard;
  size_t bytes = 0;  // At least what it takes in a log record.
};

// The result points into the parts' rows.
absl::StatusOr<PreparedWrite> PrepareWrite(const WriteOrigin& origin,
                                           std::span<const WritePart> parts,
                                           const TableRegistry& tables, uint32_t shards);

// The change to the `chosen` shards, as writes that each fit a log record.
absl::StatusOr<std::vector<PreparedWrite>> PrepareLeaseChange(
    const LeaseChange& change, std::span<const storage::Shard> chosen, const TableRegistry& tables,
    uint32_t shards);

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_PREPARED_WRITE_H_
