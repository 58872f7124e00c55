// What a log record says: some writes, as the rows that they resulted in.

#ifndef HOTROW_SERVER_STORAGE_LOG_RECORD_H_
#define HOTROW_SERVER_STORAGE_LOG_RECORD_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/codec.h"
#include "common/training_backend.h"
#include "server/storage/position.h"

namespace hotrow::storage {

// One shard's part of a write: those of its keys that hash to the shard.
struct ShardEntry {
  Shard shard{};
  uint32_t unused = 0;
  Position position;
};

// When a row was written, in seconds since 1970, rounded up. Only a table with a ttl records it.
using WriteTime = uint32_t;
inline constexpr WriteTime kUntimed = 0;

struct LoggedPart {
  uint64_t generation = 0;
  uint32_t row_floats = 0;    // Of a full row. 0 erases the keys.
  std::span<const Key> keys;  // Distinct.
  std::span<const float> rows;
  std::span<const WriteTime> times;  // One for each row, or none.
};

// A lease that is taken, or with an `end`, one that is lost.
struct LoggedLease {
  uint64_t token = 0;
  LeaseEnd end = LeaseEnd::kNone;
  LeaseTerms terms;                   // Of a lost one: those of the lease that took its place.
  std::vector<uint64_t> generations;  // Of its tables, in rising order.
};
using LeasePtr = std::shared_ptr<const LoggedLease>;

void AppendLease(const LoggedLease& lease, std::string& bytes);
// Null if the bytes do not begin with one.
LeasePtr ParseLease(Decoder& decoder);

struct LoggedWrite {
  RequestId id;
  // If not 0, the entries' shards forget the clients issued up to this time, and refuse them.
  uint64_t expire_clients_through_ms = 0;
  std::span<const ShardEntry> entries;
  std::vector<LoggedPart> parts;
  std::span<const RequestId> given_up;  // Requests that the entries' shards must no longer apply.
  LeasePtr lease;
};

void AppendWrite(const LoggedWrite& write, std::string& payload);

// The writes point into `payload`, which must be aligned to 8 bytes.
absl::StatusOr<std::vector<LoggedWrite>> ParseWrites(std::string_view payload);

}  // namespace hotrow::storage

#endif  // HOTROW_SERVER_STORAGE_LOG_RECORD_H_
