#ifndef HOTROW_TESTS_SIMULATION_MEMORY_STORE_H_
#define HOTROW_TESTS_SIMULATION_MEMORY_STORE_H_

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/engine/lease_judge.h"
#include "server/engine/replica_store.h"
#include "tests/simulation/scheduler.h"

namespace hotrow::simulation {

using storage::Shard;

// By shard, counters by the hash of their key.
using Counters = std::vector<std::map<uint64_t, float>>;

// The table that write leases are for.
inline constexpr uint64_t kLeasedGeneration = 2;

// Adds 1 to some counters, or takes a write lease.
struct Increment final : engine::Proposal {
  std::vector<Key> keys;
  std::optional<uint64_t> token;  // Set, if only to 0, for counters of the leased table.
  storage::LeasePtr lease;
};

// What outlives a process.
struct Disk {
  void LosePower(Scheduler& scheduler);
  // Leaves any prefix, whether or not the rest was synced.
  void CutLog(Scheduler& scheduler);

  std::map<std::string, std::string, std::less<>> notes;
  std::vector<std::string> replicas;  // These two as of the last write-back.
  Counters counters;
  std::vector<std::string> log;  // The records since.
  size_t synced_records = 0;
};

// The engine's real replicas, ledgers and log records, over one table of counters in memory. Every
// call takes time, and stretches are two rows long, so that all else can happen in between.
class MemoryStore final : public engine::ReplicaStore {
 public:
  MemoryStore(Process& process, Disk& disk, uint32_t shards, size_t history_bytes, bool syncs);

  float Read(Key key) const;

  uint32_t shards() const override { return replicas_.size(); }
  const engine::Replica& replica(Shard shard) const override { return replicas_[IndexOf(shard)]; }
  std::vector<std::string> Compute(std::span<engine::Proposal* const> group,
                                   Deadline deadline) override;
  absl::Status Take(std::span<const storage::ReplicaStep> steps, bool logged,
                    Deadline deadline) override;
  absl::Status Flush(Deadline deadline) override;
  absl::Status SyncLog(Deadline deadline) override;
  absl::Status corruption() const override { return absl::OkStatus(); }
  void NoteServing(Shard shard) override { timers_->NoteServing(shard); }
  absl::Status EraseRows(std::span<const Shard> shards, Deadline deadline) override;
  absl::StatusOr<engine::Stretch> ReadStretch(Shard shard, engine::RowCursor from,
                                              engine::StretchFor use, Deadline deadline) override;
  absl::StatusOr<size_t> ReadKeys(uint64_t generation, std::span<const Key> keys,
                                  std::string& writes, Deadline deadline) override;
  void Reclaim(Shard /*shard*/) override {}
  absl::Status AdoptTables(std::span<const TableInfo> /*tables*/, const CatalogNotes& /*notes*/,
                           uint64_t /*next_generation*/) override {
    return UseDisk();
  }
  std::vector<TableInfo> tables() const override { return {}; }
  std::shared_ptr<const CatalogNotes> catalog_notes() const override {
    return std::make_shared<CatalogNotes>();
  }
  uint64_t next_generation() const override { return 1; }
  absl::StatusOr<std::optional<std::string>> ReadNote(std::string_view name) override;
  absl::Status WriteNote(std::string_view name, std::string_view contents) override;
  absl::StatusOr<StoreStatus> StatusOf(std::span<const Shard> /*shards*/,
                                       Deadline /*deadline*/) override {
    return StoreStatus{};
  }

  bool full = false;  // Of the disk: the log takes no records.

 private:
  absl::Status UseDisk();
  absl::Status Admit(const Increment& write, engine::LeaseJudge& judge,
                     std::vector<std::string>& entries) const;
  void TakeNow(std::span<const storage::ReplicaStep> steps);
  void WriteBack();

  Process& process_;
  Disk& disk_;
  const bool syncs_;
  std::deque<engine::Replica> replicas_;
  std::unique_ptr<engine::LeaseTimers> timers_;
  Counters counters_;
};

}  // namespace hotrow::simulation

#endif  // HOTROW_TESTS_SIMULATION_MEMORY_STORE_H_
