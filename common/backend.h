#ifndef HOTROW_COMMON_BACKEND_H_
#define HOTROW_COMMON_BACKEND_H_

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/change_feed.h"
#include "common/deadline.h"
#include "common/row_ops.h"
#include "hotrow/key.h"
#include "hotrow/lease.h"
#include "hotrow/size.h"
#include "hotrow/store_status.h"
#include "hotrow/table_spec.h"

namespace hotrow {

// Bytes of keys and full rows that clients put in one request, and the most that a store takes.
inline constexpr size_t kRequestBytes = 2 * kMiB;
inline constexpr size_t kMaxRequestBytes = 4 * kMiB;

// How many keys go in one request when each comes with `row_floats` floats. Each key is charged
// for the bookkeeping that a store spends on it too.
constexpr size_t BytesPerKey(size_t row_floats) { return 40 + row_floats * sizeof(float); }
constexpr size_t KeysPerRequest(size_t row_floats) {
  return kRequestBytes / BytesPerKey(row_floats);
}

// How much of each row a read returns. Values are packed, as in common/row_codec.h, and counted in
// floats whatever their dtype. The numbers are part of the protocol.
enum class Columns : uint8_t { kNone = 0, kValues = 1, kFullRow = 2 };

inline uint32_t FloatsOf(Columns columns, const TableSpec& spec) {
  if (columns == Columns::kNone) return 0;
  return columns == Columns::kValues ? ValueWords(spec) : FullRowFloats(spec);
}

struct ReadPart {
  const TableInfo* table = nullptr;
  Columns columns = Columns::kValues;
  std::span<const Key> keys;
  float* rows = nullptr;     // Room for FloatsOf(columns) floats per key.
  uint8_t* found = nullptr;  // Null, or room for a 0 or a 1 per key.
  // Null, or a 0 per key. A read that fails may set to 1 those whose row and flag it has given.
  uint8_t* answered = nullptr;
};

// The numbers are part of the protocol.
enum class WriteOp : uint8_t { kAssign = 0, kAssignFullRow = 1, kPush = 2, kErase = 3 };

// Floats that a write brings for each key. Assigned values are packed; gradients are fp32.
inline uint32_t FloatsOf(WriteOp op, const TableSpec& spec) {
  if (op == WriteOp::kErase) return 0;
  if (op == WriteOp::kPush) return spec.dim;
  return op == WriteOp::kAssign ? ValueWords(spec) : FullRowFloats(spec);
}

// What each key of a write counts for in a request: the larger of what it brings and what it logs.
inline uint32_t ChargedFloats(WriteOp op, const TableSpec& spec) {
  return op == WriteOp::kErase ? 0 : std::max(FloatsOf(op, spec), FullRowFloats(spec));
}

struct WritePart {
  const TableInfo* table = nullptr;
  WriteOp op = WriteOp::kAssign;
  std::span<const Key> keys;
  std::span<const float> rows;
  std::optional<double> lr;  // For a push; unset means the table's.
  uint64_t lease = 0;        // The writer's token, or 0.
  // For a server's own restore, whose keys are distinct: the rows' write times. Empty: now.
  std::span<const uint32_t> times;
};

// Ids sort by age, so that one number, a time, expires all the old ones.
struct ClientId {
  uint64_t issued_ms = 0;
  uint64_t nonce = 0;

  bool operator==(const ClientId&) const = default;
  bool operator<(const ClientId& other) const {
    return std::pair(issued_ms, nonce) < std::pair(other.issued_ms, other.nonce);
  }
};

// Lets a store recognise a retried write. Sequences count from 1; 0 means a write without an id.
struct RequestId {
  ClientId client;
  uint64_t sequence = 0;
  uint64_t oldest_unfinished = 0;  // The client will not retry anything below this.
};

// Rows in the order of their keys' hashes.
struct ScanPage {
  std::vector<Key> keys;
  std::vector<float> rows;
  std::optional<uint64_t> next_hash;  // Where the next page starts; unset after the last.
  // The write times of full rows in a table with a ttl. They do not leave the server.
  std::vector<uint32_t> times;
};

// Of a job's name, a holder's and a meeting's.
inline constexpr size_t kMaxJobNameBytes = 256;

struct LeaseTerms {
  std::string job;
  std::string holder;  // The host and the process, for people.
  std::chrono::milliseconds duration{0};
};

inline constexpr uint32_t kMaxMeetingRanks = 1024;
inline constexpr size_t kMaxMeetingPayloadBytes = 256 * kKiB;

// What one rank brings to a meeting.
struct Meeting {
  std::string name;
  uint32_t rank = 0;
  uint32_t world_size = 0;
  std::string payload;
};

class CatalogBackend;
class CheckpointBackend;

// A store as the client library sees it: the engine in this process, or a server.
//
// Thread-safe, except that Close must be the last call and run alone. A table is identified by its
// generation; the rest of a TableInfo serves for sizes and messages.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual absl::StatusOr<TableInfo> CreateTable(std::string_view name, const TableSpec& spec,
                                                Deadline deadline) = 0;
  virtual absl::StatusOr<TableInfo> GetTable(std::string_view name, Deadline deadline) = 0;
  virtual absl::StatusOr<std::vector<TableInfo>> ListTables(Deadline deadline) = 0;
  virtual absl::StatusOr<TableInfo> AlterTable(const TableInfo& table, const TableChange& change,
                                               Deadline deadline) = 0;
  // Succeeds if the table is gone already, so that it can be retried.
  virtual absl::Status DropTable(const TableInfo& table, Deadline deadline) = 0;

  // Takes any number of keys. Unknown ones get their initial row.
  virtual absl::Status Read(std::span<const ReadPart> parts, Deadline deadline) = 0;

  // Applies all of the parts or none, at most once. Each is for another table, and together they
  // come to at most kMaxRequestBytes.
  virtual absl::Status Write(std::span<const WritePart> parts, Deadline deadline) = 0;

  virtual absl::StatusOr<ScanPage> Scan(const TableInfo& table, Columns columns,
                                        uint64_t first_hash, Deadline deadline) = 0;
  virtual absl::StatusOr<uint64_t> Count(const TableInfo& table, Deadline deadline) = 0;

  // One attempt, at the node that serves the first of the poll's shards.
  virtual absl::StatusOr<ChangePage> PollChanges(const ChangePoll& poll, Deadline deadline) = 0;
  // Every shard, in groups that one poll can ask for, by the latest routes. Here, all in one.
  virtual absl::StatusOr<std::vector<std::vector<uint32_t>>> ShardsByNode(Deadline deadline) {
    const absl::StatusOr<ChangePage> page = PollChanges({}, deadline);
    if (!page.ok()) return page.status();
    std::vector<std::vector<uint32_t>> groups(1, std::vector<uint32_t>(page->shards));
    std::iota(groups[0].begin(), groups[0].end(), 0);
    return groups;
  }

  // Makes the caller the only writer of the tables, and returns the token for its writes. An older
  // attempt of the same job loses its lease if that has one of the tables; another job's lease
  // that has not lapsed gives FailedPrecondition.
  virtual absl::StatusOr<uint64_t> TakeLease(std::span<const TableInfo> /*tables*/,
                                             const LeaseTerms& /*terms*/, Deadline /*deadline*/) {
    return NotForTraining();
  }
  // Fails with FailedPrecondition if the lease has been lost, which is for good.
  virtual absl::Status RenewLease(std::span<const TableInfo> /*tables*/, uint64_t /*token*/,
                                  Deadline /*deadline*/) {
    return NotForTraining();
  }
  // These two succeed if the lease is gone already.
  virtual absl::Status EndLease(std::span<const TableInfo> /*tables*/, uint64_t /*token*/,
                                Deadline /*deadline*/) {
    return NotForTraining();
  }
  virtual absl::Status BreakLease(uint64_t /*token*/, Deadline /*deadline*/) {
    return NotForTraining();
  }
  // Sorted by job.
  virtual absl::StatusOr<std::vector<LeaseInfo>> ListLeases(Deadline /*deadline*/) {
    return NotForTraining();
  }

  // Waits until all ranks have come under one name, and returns every rank's payload, by rank.
  virtual absl::StatusOr<std::vector<std::string>> Meet(const Meeting& /*meeting*/,
                                                        Deadline /*deadline*/) {
    return NotForTraining();
  }
  // A node's host, or empty for a directory.
  virtual std::string ServerHost() const { return {}; }
  virtual bool UsesTls() const { return false; }

  // Each lives as long as the backend, and is null only in a test's.
  virtual CatalogBackend* catalog() { return nullptr; }
  virtual CheckpointBackend* checkpoints() { return nullptr; }

  virtual absl::Status Flush(Deadline deadline) = 0;
  virtual absl::StatusOr<StoreStatus> GetStatus(Deadline deadline) = 0;
  virtual absl::Status Close(Deadline deadline) = 0;

 private:
  static absl::Status NotForTraining() {
    return absl::UnimplementedError("this backend has no leases and no meetings");
  }
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_BACKEND_H_
