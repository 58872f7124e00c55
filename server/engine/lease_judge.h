#ifndef HOTROW_SERVER_ENGINE_LEASE_JUDGE_H_
#define HOTROW_SERVER_ENGINE_LEASE_JUDGE_H_

#include <deque>
#include <map>
#include <vector>

#include "server/engine/lease_timers.h"

namespace hotrow::engine {

// A lease that is taken or lost in some shards.
struct LeaseEvent {
  storage::LeasePtr lease;
  std::vector<bool> touches_shard;
};

// Decides, for a group of writes in their order, which of them the write leases allow and what
// that does to the leases. Each call adds to `events` what must be logged before the write, in the
// same entry. Not thread-safe.
class LeaseJudge {
 public:
  // The references must outlive this. A lone node can log an event in any shard, and a node of a
  // cluster only in those of the write.
  LeaseJudge(const std::deque<Replica>& replicas, LeaseTimers& timers, bool is_lone = false)
      : replicas_(replicas), timers_(timers), is_lone_(is_lone) {}

  // For a write to the table by the holder of `token`, or with 0 by anybody else.
  absl::Status AdmitRows(const TableInfo& table, uint64_t token, const std::vector<bool>& shards,
                         std::vector<LeaseEvent>& events) const;
  // For taking a lease on `tables`, or for ending one.
  absl::Status AdmitChange(const storage::LeasePtr& lease, std::span<const TablePtr> tables,
                           const std::vector<bool>& shards, std::vector<LeaseEvent>& events) const;

  // Shows the events of a write that is going to be logged to those after it.
  void Accept(std::span<const LeaseEvent> events);

 private:
  const LeaseBook& BookOf(uint32_t shard) const;
  bool HasLapsed(uint32_t shard, const storage::LoggedLease& lease) const;
  absl::Status MakeWay(uint32_t shard, const storage::LoggedLease& lease,
                       std::span<const TablePtr> tables, std::vector<LeaseEvent>& events) const;
  void AddLapse(uint32_t shard, uint64_t token, std::vector<LeaseEvent>& events) const;
  void AddLoss(uint32_t shard, uint64_t token, LeaseEnd end, const LeaseTerms& successor,
               std::vector<LeaseEvent>& events) const;

  const std::deque<Replica>& replicas_;
  LeaseTimers& timers_;
  const bool is_lone_;
  std::map<uint32_t, LeaseBook::Ptr> changed_;  // By shard.
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_LEASE_JUDGE_H_
