#ifndef HOTROW_SERVER_ENGINE_COMMITTER_H_
#define HOTROW_SERVER_ENGINE_COMMITTER_H_

#include <atomic>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "server/engine/change_signal.h"
#include "server/engine/engine_options.h"
#include "server/engine/housekeeper.h"
#include "server/engine/replica.h"
#include "server/engine/table_registry.h"
#include "server/engine/tiers.h"
#include "server/engine/write_back.h"
#include "server/storage/log.h"

namespace hotrow::engine {

// Turns log records into state. A record is appended to the log and only then applied to the rows
// and the ledgers, by the same code that replays it after a crash.
//
// For one thread at a time, except for the members that say so and what Replica allows.
class Committer {
 public:
  // The references must outlive this.
  Committer(const MemoryPlan& plan, Durability durability, const TableRegistry& tables,
            Tiers& tiers, storage::Log& log, WriteBack& write_back, Housekeeper& housekeeper);

  // Loads the replicas and replays the log.
  absl::Status Recover(storage::RowStore& ssd, uint32_t shards, bool is_new,
                       storage::Log::AcceptLoss accept_loss);

  const std::deque<Replica>& replicas() const { return replicas_; }

  size_t most_clients_per_shard() const {
    constexpr size_t kFitInAMessage = 32768;
    return std::min(most_ledger_bytes_ / ShardLedger::kBytesPerClient / replicas_.size(),
                    kFitInAMessage);
  }

  // Must precede each Commit. If the write buffer is full it starts a write-back, for which it may
  // have to wait for the one before: this is what slows writers down to the SSD's pace.
  absl::Status MakeRoom(Deadline deadline);

  // `record` is as Log::Append takes it.
  absl::Status Commit(std::string& record);

  // As ReplicaStore::Take. It makes its own room.
  absl::Status Take(std::span<const storage::ReplicaStep> steps, bool logged, Deadline deadline);

  // Starts a write-back of all that has been committed, if there is anything.
  absl::Status StartWriteBack(Deadline deadline);

  // A lone node pays for a history only once somebody has asked for changes.
  void StartHistory();

  // From any thread.
  bool keeps_history() const { return keeps_history_; }
  const ChangeSignal& changes() const { return changes_; }
  uint64_t clients_expired_through_ms() const { return expired_through_ms_; }

 private:
  absl::Status Replay(std::string_view payload);
  absl::Status MakeRoomInReplay(uint64_t next_record);
  absl::Status ApplyLoneWrites(std::string_view payload);
  absl::Status ApplyLoneWrite(const storage::LoggedWrite& write);

  void NoteLoneChanges(const storage::LoggedWrite& write);

  absl::Status Check(const storage::ReplicaStep& step) const;
  absl::Status CheckRows(const storage::ReplicaStep& step) const;
  absl::Status CommitBases(std::span<const storage::ReplicaStep> steps,
                           absl::FunctionRef<absl::Status()> make_room);
  absl::Status TakeStep(const storage::ReplicaStep& step);
  absl::Status ApplyRows(const storage::LoggedPart& part);
  void NoteExpiry(const Replica& replica);
  void Freeze(uint64_t next_record);

  const uint64_t most_log_bytes_;
  const uint64_t most_ledger_bytes_;
  const uint64_t history_bytes_;
  const Durability durability_;
  const TableRegistry& tables_;
  Tiers& tiers_;
  storage::Log& log_;
  WriteBack& write_back_;
  Housekeeper& housekeeper_;

  std::deque<Replica> replicas_;
  std::string steps_record_;  // Kept for its capacity.
  std::atomic<bool> keeps_history_{false};
  ChangeSignal changes_;
  uint64_t bytes_since_freeze_ = 0;
  std::atomic<uint64_t> expired_through_ms_{0};
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_COMMITTER_H_
