#ifndef HOTROW_SERVER_ENGINE_LEASE_TIMERS_H_
#define HOTROW_SERVER_ENGINE_LEASE_TIMERS_H_

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "common/mutex.h"
#include "server/engine/replica.h"
#include "server/engine/table_registry.h"

namespace hotrow::engine {

// Says when the write leases in a node's shards lapse. Nothing here is logged or replicated, which
// makes renewals cheap: a node that begins to serve a shard gives its leases their whole duration
// anew. A lapse takes nothing from the holder. It only lets others make the token void.
// Thread-safe.
class LeaseTimers {
 public:
  // The replicas must outlive this. Until NoteServing, the leases that a shard has are lapsed.
  LeaseTimers(const std::deque<Replica>& replicas, std::function<uint64_t()> steady_clock_ms)
      : replicas_(replicas),
        steady_clock_ms_(std::move(steady_clock_ms)),
        serving_since_ms_(replicas.size()) {}

  void NoteServing(storage::Shard shard);
  // Restarts the timer of a lease that is taken, and drops that of one that is lost.
  void Note(const storage::LoggedLease& lease);

  std::chrono::milliseconds Remaining(storage::Shard shard,
                                      const storage::LoggedLease& lease) const;

  // Fails unless all the shards have the lease. It is renewed even so if none has lost it.
  absl::Status Extend(uint64_t token, std::span<const storage::Shard> shards);

  LeaseSurvey Survey(std::span<const storage::Shard> shards, const TableRegistry& tables) const;
  // Those that have not lapsed in one of the chosen shards.
  std::vector<storage::LeasePtr> LiveLeases(const std::vector<bool>& chosen) const;

 private:
  const std::deque<Replica>& replicas_;
  const std::function<uint64_t()> steady_clock_ms_;

  mutable Mutex mutex_;
  std::vector<std::optional<uint64_t>> serving_since_ms_ ABSL_GUARDED_BY(mutex_);
  std::map<uint64_t, uint64_t> lapses_ms_ ABSL_GUARDED_BY(mutex_);  // By token.
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_LEASE_TIMERS_H_
