#ifndef HOTROW_SERVER_ENGINE_SHARD_LEDGER_H_
#define HOTROW_SERVER_ENGINE_SHARD_LEDGER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/backend.h"
#include "server/engine/lease_book.h"
#include "server/storage/log_record.h"

namespace hotrow::engine {

// What a shard remembers beside its rows: how far its log has been applied, which requests it has
// applied that may still be retried, and its write leases. It changes only by log entries, so
// replaying them rebuilds it exactly. Not thread-safe.
class ShardLedger {
 public:
  static constexpr size_t kBytesPerClient =
      160;  // A tree node, a small vector, and their stored form.
  static constexpr size_t kMaxUnfinishedPerClient = 16384;

  static absl::StatusOr<ShardLedger> Decode(std::string_view bytes);
  std::string Encode() const;

  storage::Position position() const { return position_; }
  uint64_t expired_through_ms() const { return expired_through_ms_; }
  const LeaseBook::Ptr& leases() const { return leases_; }
  size_t memory_bytes() const;

  // Whether the request has been applied here. Fails if it must not be applied, with Aborted if
  // that is because its client has expired.
  absl::StatusOr<bool> HasApplied(const RequestId& id) const;

  // The time through which clients should now be expired, if any should, for age or to stay
  // within `most_clients`.
  std::optional<uint64_t> ClientsToExpire(uint64_t now_ms, size_t most_clients) const;

  void MoveTo(storage::Position position) { position_ = position; }
  void Apply(const storage::LoggedWrite& write);

 private:
  struct Client {
    uint64_t oldest_unfinished = 0;
    std::vector<uint64_t> applied;  // Sorted sequences, from oldest_unfinished on.
  };

  void NoteRequest(const RequestId& id);

  storage::Position position_;
  uint64_t expired_through_ms_ = 0;
  LeaseBook::Ptr leases_ = std::make_shared<LeaseBook>();
  std::map<ClientId, Client> clients_;
};

// For a request that arrives after its client has said that it will not send it again.
absl::Status GivenUpError();

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_SHARD_LEDGER_H_
