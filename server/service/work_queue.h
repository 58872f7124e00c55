#ifndef HOTROW_SERVER_SERVICE_WORK_QUEUE_H_
#define HOTROW_SERVER_SERVICE_WORK_QUEUE_H_

#include <array>
#include <cstdint>
#include <list>
#include <utility>

#include "absl/status/statusor.h"
#include "common/mutex.h"
#include "hotrow/store_status.h"
#include "server/service/work_limits.h"

namespace hotrow::service {

// The calls that wait their turn. Scans include counts and verification.
enum class Work : uint8_t { kLookup, kWrite, kScan };

// Bounds the calls of each kind that run and that wait, and starts them in the order in which they
// became ready. No kind takes another's turns, so lookups never wait for bulk work. While lookups
// wait for each other, one write and one scan run at a time, and no fewer. Thread-safe.
class WorkQueue {
 public:
  // A call's place in line, and then its turn, until it is destroyed.
  class Ticket {
   public:
    Ticket(Ticket&& other) noexcept
        : queue_(std::exchange(other.queue_, nullptr)), work_(other.work_), runs_(other.runs_) {}
    Ticket& operator=(Ticket&&) = delete;
    ~Ticket() {
      if (queue_ != nullptr) queue_->Leave(*this);
    }

    // False if the deadline passes first, or has passed. Call it once.
    [[nodiscard]] bool AwaitTurn(Deadline deadline) { return queue_->AwaitTurn(*this, deadline); }

   private:
    friend class WorkQueue;
    Ticket(WorkQueue& queue, Work work) : queue_(&queue), work_(work) {}

    WorkQueue* queue_;
    const Work work_;
    bool runs_ = false;  // Under the queue's mutex.
  };

  explicit WorkQueue(const WorkLimits& limits);

  // Never waits. If the line is full it fails with an error for which IsOverloaded holds.
  absl::StatusOr<Ticket> Join(Work work);

  // Whether calls wait for a turn, or a line is more than half full.
  bool IsCrowded() const;

  // For calls that are refused or dropped elsewhere. The second returns the error for the call.
  void CountRefused();
  absl::Status Drop();

  // Adds this server's figures to those of `total`.
  void AddCountsTo(OverloadCounts& total) const;

 private:
  struct Waiter {
    Ticket& ticket;
    CondVar wake;
  };

  struct Line {
    const char* name;
    uint64_t most_running;
    uint64_t tickets = 0;  // Including calls that are still being read, or wait for memory.
    uint64_t running = 0;
    std::list<Waiter*> ready;
  };

  bool AwaitTurn(Ticket& ticket, Deadline deadline);
  void Leave(const Ticket& ticket);

  Line& LineOf(Work work) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return lines_[static_cast<size_t>(work)];
  }
  bool HasFreeTurn(Work work) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void GiveTurns() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const uint64_t most_waiting_;
  mutable Mutex mutex_;
  std::array<Line, 3> lines_ ABSL_GUARDED_BY(mutex_);
  uint64_t refused_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t dropped_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace hotrow::service

#endif  // HOTROW_SERVER_SERVICE_WORK_QUEUE_H_
