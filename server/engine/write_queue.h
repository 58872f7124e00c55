#ifndef HOTROW_SERVER_ENGINE_WRITE_QUEUE_H_
#define HOTROW_SERVER_ENGINE_WRITE_QUEUE_H_

#include <deque>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/mutex.h"
#include "server/engine/committer.h"
#include "server/engine/lease_timers.h"
#include "server/engine/prepared_write.h"

namespace hotrow::engine {

// Puts writes in one order. The caller at the head of the queue commits its own write together with
// those waiting behind it, as one log record and one sync. Thread-safe.
class WriteQueue {
 public:
  // The references must outlive this.
  WriteQueue(Committer& committer, Tiers& tiers, ThreadPool& pool, LeaseTimers& timers,
             storage::Epoch epoch, std::function<uint64_t()> wall_clock_ms);

  absl::Status Write(PreparedWrite& write, Deadline deadline);

  // Runs `work` between two commits.
  absl::Status TakeTurn(Deadline deadline, absl::FunctionRef<absl::Status()> work);

 private:
  struct Waiter {
    PreparedWrite* write;  // Null for a turn that is not a write.
    Deadline deadline;
    enum { kQueued, kTaken, kDone } state = kQueued;
    absl::Status status;
    CondVar wake;
  };

  // Returns true when the waiter heads the queue, or false when its status is final.
  bool AwaitTurn(Waiter& waiter);
  // Ends the turn of the first `count` waiters.
  void Finish(size_t count);

  void WarmRows(const PreparedWrite& write, Deadline deadline);
  std::vector<Waiter*> TakeGroup();
  void CommitGroup(std::span<Waiter* const> group);

  Committer& committer_;
  Tiers& tiers_;
  ThreadPool& pool_;
  LeaseTimers& timers_;
  const storage::Epoch epoch_;
  const std::function<uint64_t()> wall_clock_ms_;
  std::string record_;  // Used by the head of the queue, and kept for its capacity.

  Mutex mutex_;
  std::deque<Waiter*> waiters_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_WRITE_QUEUE_H_
