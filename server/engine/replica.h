#ifndef HOTROW_SERVER_ENGINE_REPLICA_H_
#define HOTROW_SERVER_ENGINE_REPLICA_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/mutex.h"
#include "server/engine/change_history.h"
#include "server/engine/shard_ledger.h"
#include "server/storage/replica_step.h"

namespace hotrow::engine {

// How a replica's rows stand to its position. The numbers are part of the disk format.
enum class Condition : uint64_t {
  kWhole = 0,    // They are exactly those of the position.
  kPatched = 1,  // Some are newer: a catch-up has begun and not ended.
  kPartial = 2,  // They are any: a copy or a deletion has begun and not ended.
};

struct ReplicaState {
  Condition condition = Condition::kWhole;
  storage::Position applied;
  // The same as `applied`, or else that of the one entry which is logged and not yet committed.
  storage::Position last;
  storage::SharedBytes pending_writes;

  bool has_pending() const { return last != applied; }
  bool is_vacant() const { return condition == Condition::kWhole && last == storage::Position{}; }
};

// All of one shard on one node but its rows. It changes only by steps, so replaying them rebuilds
// it, and only committed entries reach the rows, so an uncommitted one can always be cut off.
//
// One writer at a time. The members that say so may be called meanwhile.
class Replica {
 public:
  using ApplyRows = absl::FunctionRef<absl::Status(const storage::LoggedPart&)>;

  explicit Replica(size_t history_bytes) : history_(history_bytes) {}

  absl::Status Decode(std::string_view bytes);
  std::string Encode() const;

  // From any thread.
  ReplicaState state() const;
  std::string EncodeLedger() const;
  LeaseBook::Ptr leases() const;
  std::optional<Changes> ChangesSince(storage::Position position, size_t most_keys = SIZE_MAX,
                                      const std::function<bool(uint64_t)>& wanted = nullptr) const;
  storage::Position LatestChange() const;

  // Only while no step is being taken.
  const ShardLedger& ledger() const { return ledger_; }

  // Whether Take would commit an entry.
  bool Commits(const storage::ReplicaStep& step) const {
    return pending_ && pending_->position == step.base;
  }
  // Fails, and changes nothing, if the step is malformed or does not continue this replica.
  absl::Status Check(const storage::ReplicaStep& step) const;
  // The step must have passed Check.
  absl::Status Take(const storage::ReplicaStep& step, ApplyRows apply);

  // For a lone node, whose writes are committed by being logged, and of whose ledger other threads
  // read only the leases. It keeps a history only from StartHistory on, of this shard's `share` of
  // each write.
  void NoteLoneWrite(const storage::LoggedWrite& write, storage::Position position);
  void StartHistory();
  void NoteLoneChanges(const storage::LoggedWrite& share, storage::Position position);

 private:
  struct Pending {
    storage::Position position;
    storage::SharedBytes writes;
  };

  absl::Status Commit(ApplyRows apply);

  // The writer changes the fields under this, and reads them without.
  mutable Mutex mutex_;
  Condition condition_ = Condition::kWhole;
  ShardLedger ledger_;
  std::optional<Pending> pending_;
  ChangeHistory history_;
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_REPLICA_H_
