#ifndef HOTROW_SERVER_ENGINE_ENGINE_REPLICAS_H_
#define HOTROW_SERVER_ENGINE_ENGINE_REPLICAS_H_

#include <functional>
#include <memory>

#include "server/engine/committer.h"
#include "server/engine/prepared_write.h"
#include "server/engine/reclaimer.h"
#include "server/engine/replica_store.h"
#include "server/engine/write_queue.h"

namespace hotrow::engine {

// The parts of an engine, which must outlive what is made of them.
struct EngineParts {
  storage::Directory directory;
  TableRegistry& tables;
  storage::RowStore& ssd;
  storage::Log& log;  // Only in a turn of `queue`.
  Tiers& tiers;
  ThreadPool& pool;
  Committer& committer;
  LeaseTimers& lease_timers;
  WriteQueue& queue;
  Reclaimer& reclaimer;
  size_t step_bytes;  // See MemoryPlan.
  std::function<uint64_t()> wall_clock_ms;
  std::function<absl::Status(Deadline)> flush;
  std::function<absl::StatusOr<StoreStatus>(std::span<const storage::Shard>, Deadline)> status_of;
};

// Those parts as the store of a node in a cluster.
std::unique_ptr<ReplicaStore> MakeEngineReplicas(EngineParts parts);

// The only kind of proposal that it takes.
std::unique_ptr<Proposal> ProposalOf(PreparedWrite write);

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_ENGINE_REPLICAS_H_
