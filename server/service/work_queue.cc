#include "server/service/work_queue.h"

#include <algorithm>

#include "common/status.h"
#include "common/thread_pool.h"
#include "thrift/conversions.h"

namespace hotrow::service {
namespace {

// As many as there is memory for.
constexpr uint64_t kMostRunningScans = 2;

// More than there are cores, since a lookup may wait for the SSD.
uint64_t MostRunningLookups(const WorkLimits& limits) {
  if (limits.max_lookups != 0) return limits.max_lookups;
  return std::max<uint64_t>(16, 4 * AvailableCores());
}

}  // namespace

WorkQueue::WorkQueue(const WorkLimits& limits)
    : most_waiting_(limits.max_waiting),
      lines_{{{"lookups", MostRunningLookups(limits)},
              {"writes", limits.max_writes},
              {"scans and counts", kMostRunningScans}}} {}

absl::StatusOr<WorkQueue::Ticket> WorkQueue::Join(Work work) {
  {
    const MutexLock lock(mutex_);
    Line& line = LineOf(work);
    if (line.tickets >= line.most_running + most_waiting_) {
      ++refused_;
      return wire::Overloaded(fmt::format(
          "the server is overloaded: its queue of {} is full, with {} to run at once and {} to "
          "wait; try again later",
          line.name, line.most_running, most_waiting_));
    }
    ++line.tickets;
  }
  return Ticket(*this, work);
}

bool WorkQueue::IsCrowded() const {
  const MutexLock lock(mutex_);
  return std::ranges::any_of(lines_, [&](const Line& line) {
    return !line.ready.empty() || 2 * line.tickets > line.most_running + most_waiting_;
  });
}

void WorkQueue::CountRefused() {
  const MutexLock lock(mutex_);
  ++refused_;
}

absl::Status WorkQueue::Drop() {
  const MutexLock lock(mutex_);
  ++dropped_;
  return absl::DeadlineExceededError(
      "the deadline passed while the server was busy with other calls");
}

void WorkQueue::AddCountsTo(OverloadCounts& total) const {
  const MutexLock lock(mutex_);
  for (const Line& line : lines_) total.waiting += line.ready.size();
  total.refused += refused_;
  total.dropped += dropped_;
}

bool WorkQueue::AwaitTurn(Ticket& ticket, Deadline deadline) {
  if (deadline.expired()) return false;
  const MutexLock lock(mutex_);
  Line& line = LineOf(ticket.work_);
  // A free turn is given out at once, so there is none while others wait.
  if (HasFreeTurn(ticket.work_)) {
    ++line.running;
    ticket.runs_ = true;
    return true;
  }
  Waiter waiter = {ticket};
  const auto place = line.ready.insert(line.ready.end(), &waiter);
  while (!ticket.runs_ && waiter.wake.WaitUntil(mutex_, deadline)) {
  }
  if (ticket.runs_) return !deadline.expired();
  line.ready.erase(place);
  GiveTurns();  // Bulk work may have been held back for this call.
  return false;
}

void WorkQueue::Leave(const Ticket& ticket) {
  const MutexLock lock(mutex_);
  Line& line = LineOf(ticket.work_);
  --line.tickets;
  if (!ticket.runs_) return;
  --line.running;
  GiveTurns();
}

bool WorkQueue::HasFreeTurn(Work work) {
  const bool gives_way = work != Work::kLookup && !LineOf(Work::kLookup).ready.empty();
  return LineOf(work).running < (gives_way ? 1 : LineOf(work).most_running);
}

void WorkQueue::GiveTurns() {
  for (const Work work : {Work::kLookup, Work::kWrite, Work::kScan}) {
    for (Line& line = LineOf(work); !line.ready.empty() && HasFreeTurn(work);) {
      ++line.running;
      line.ready.front()->ticket.runs_ = true;
      line.ready.front()->wake.NotifyOne();
      line.ready.pop_front();
    }
  }
}

}  // namespace hotrow::service
