#include "server/engine/write_queue.h"

#include <algorithm>

#include "common/status.h"
#include "hotrow/interrupt.h"
#include "server/engine/group_limits.h"
#include "server/engine/record_builder.h"
#include "server/engine/write_computer.h"

namespace hotrow::engine {

WriteQueue::WriteQueue(Committer& committer, Tiers& tiers, ThreadPool& pool, LeaseTimers& timers,
                       storage::Epoch epoch, std::function<uint64_t()> wall_clock_ms)
    : committer_(committer),
      tiers_(tiers),
      pool_(pool),
      timers_(timers),
      epoch_(epoch),
      wall_clock_ms_(std::move(wall_clock_ms)) {}

absl::Status WriteQueue::Write(PreparedWrite& write, Deadline deadline) {
  WarmRows(write, deadline);
  Waiter self{&write, deadline};
  if (!AwaitTurn(self)) return self.status;
  self.status = committer_.MakeRoom(deadline);
  size_t served = 1;
  if (self.status.ok()) {
    const InterruptScope uninterrupted(nullptr);  // The group has other callers' writes.
    const std::vector<Waiter*> group = TakeGroup();
    CommitGroup(group);
    served = group.size();
  }
  Finish(served);
  return self.status;
}

absl::Status WriteQueue::TakeTurn(Deadline deadline, absl::FunctionRef<absl::Status()> work) {
  Waiter self{nullptr, deadline};
  if (!AwaitTurn(self)) return self.status;
  self.status = work();
  Finish(1);
  return self.status;
}

bool WriteQueue::AwaitTurn(Waiter& waiter) {
  const MutexLock lock(mutex_);
  waiters_.push_back(&waiter);
  while (waiter.state != Waiter::kDone && waiters_.front() != &waiter) {
    if (waiter.state == Waiter::kTaken) {
      waiter.wake.Wait(mutex_);  // The head of the queue is using the caller's memory.
    } else if (waiter.deadline.expired()) {
      waiters_.erase(std::find(waiters_.begin(), waiters_.end(), &waiter));
      waiter.status = absl::DeadlineExceededError("the deadline passed behind other writes");
      return false;
    } else {
      waiter.wake.WaitUntil(mutex_, waiter.deadline);
    }
  }
  return waiter.state != Waiter::kDone;
}

void WriteQueue::Finish(size_t count) {
  const MutexLock lock(mutex_);
  for (; count > 0; --count) {
    waiters_.front()->state = Waiter::kDone;
    waiters_.front()->wake.NotifyOne();
    waiters_.pop_front();
  }
  if (!waiters_.empty()) waiters_.front()->wake.NotifyOne();
}

// A write that has to wait anyway brings its rows into memory first, so that writers read the SSD
// side by side rather than each in its turn.
void WriteQueue::WarmRows(const PreparedWrite& write, Deadline deadline) {
  {
    const MutexLock lock(mutex_);
    if (waiters_.empty()) return;
  }
  for (const PreparedPart& part : write.parts) {
    if (!part.reads_rows()) continue;
    TierHits uncounted;
    tiers_.Read(*part.table, {.columns = Columns::kNone, .keys = part.keys}, deadline, uncounted)
        .IgnoreError();  // The write's own read will meet the error again.
  }
}

std::vector<WriteQueue::Waiter*> WriteQueue::TakeGroup() {
  std::vector<Waiter*> group;
  GroupLimits limits;
  const MutexLock lock(mutex_);
  for (Waiter* const waiter : waiters_) {
    const PreparedWrite* const write = waiter->write;
    if (write == nullptr || !limits.Admit(write->id, write->bytes)) break;
    waiter->state = Waiter::kTaken;
    group.push_back(waiter);
  }
  return group;
}

void WriteQueue::CommitGroup(std::span<Waiter* const> group) {
  const uint64_t now_ms = wall_clock_ms_();
  WriteComputer computer(committer_.replicas(), tiers_, pool_,
                         LeaseJudge(committer_.replicas(), timers_, /*is_lone=*/true), now_ms);
  RecordBuilder builder(committer_.replicas(), epoch_, record_);
  std::vector<Waiter*> in_record;
  for (Waiter* const waiter : group) {
    absl::StatusOr<ComputedWrite> write = computer.Compute(*waiter->write, waiter->deadline);
    waiter->status = write.status();
    if (!write.ok() || (write->lease_events.empty() && write->rows.parts.empty())) continue;
    for (const LeaseEvent& event : write->lease_events) {
      builder.Add({.lease = event.lease}, event.touches_shard);
    }
    if (!write->rows.parts.empty())
      builder.Add(std::move(write->rows), waiter->write->touches_shard);
    in_record.push_back(waiter);
  }
  if (in_record.empty()) return;
  builder.AddClientExpiry(now_ms, committer_.most_clients_per_shard());
  const absl::Status status = committer_.Commit(record_);
  for (Waiter* const waiter : in_record) waiter->status = status;
}

}  // namespace hotrow::engine
