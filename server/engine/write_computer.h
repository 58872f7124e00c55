#ifndef HOTROW_SERVER_ENGINE_WRITE_COMPUTER_H_
#define HOTROW_SERVER_ENGINE_WRITE_COMPUTER_H_

#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/thread_pool.h"
#include "server/engine/lease_judge.h"
#include "server/engine/prepared_write.h"
#include "server/engine/replica.h"
#include "server/engine/tiers.h"

namespace hotrow::engine {

struct ComputedWrite {
  std::vector<LeaseEvent> lease_events;  // To be logged first.
  storage::LoggedWrite rows;
};

// Computes the rows that a group of writes results in. It changes no shard: each write sees
// those before it through an overlay. Not thread-safe.
class WriteComputer {
 public:
  // The references, and the writes, must outlive this, and this its results.
  WriteComputer(const std::deque<Replica>& replicas, Tiers& tiers, ThreadPool& pool,
                LeaseJudge judge, uint64_t wall_clock_ms)
      : replicas_(replicas),
        tiers_(tiers),
        pool_(pool),
        judge_(std::move(judge)),
        now_(WriteTimeAt(wall_clock_ms)) {}

  // Leaves out the shards that have applied the write before, and so has no parts for a retry that
  // all have. A write that fails leaves no trace.
  absl::StatusOr<ComputedWrite> Compute(PreparedWrite& write, Deadline deadline);

 private:
  absl::Status DropAppliedShards(PreparedWrite& write) const;
  void DropKnownGivenUp(PreparedWrite& write) const;
  absl::StatusOr<storage::LoggedPart> ComputePart(const PreparedPart& part, Deadline deadline);
  absl::Status ReadRows(const PreparedPart& part, float* rows, Deadline deadline);
  absl::Status ComputeSweep(PreparedWrite& write, Sweep& sweep, ComputedWrite& computed,
                            Deadline deadline);
  void UpdateOverlay();

  const std::deque<Replica>& replicas_;
  Tiers& tiers_;
  ThreadPool& pool_;
  LeaseJudge judge_;
  const storage::WriteTime now_;

  std::vector<RequestId> settled_;  // What the writes so far will tell the ledgers.

  std::vector<std::unique_ptr<float[]>> computed_;
  std::vector<std::vector<storage::WriteTime>> times_;
  std::vector<std::unique_ptr<TimedRows>> swept_;
  // Parts join the overlay only when a later write reads.
  std::vector<storage::LoggedPart> not_yet_overlaid_;
  absl::flat_hash_map<std::pair<uint64_t, Key>, const float*> overlay_;  // Null: erased.
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_WRITE_COMPUTER_H_
