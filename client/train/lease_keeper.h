#ifndef HOTROW_CLIENT_TRAIN_LEASE_KEEPER_H_
#define HOTROW_CLIENT_TRAIN_LEASE_KEEPER_H_

#include <functional>
#include <memory>
#include <span>
#include <thread>

#include "client/session.h"
#include "common/backend.h"
#include "common/stop_signal.h"

namespace hotrow::internal {

// Fails if a job has left one of the tables unfinished, or is still at work on it.
absl::Status CheckNoneUnfinished(Backend& store, std::span<const TableInfo> tables,
                                 const std::string& own_job, Deadline deadline);

// Holds a job's write lease, and renews it in the background. Meanwhile the catalog has the job as
// unfinished, which outlasts a lease that lapses or is broken.
class LeaseKeeper {
 public:
  // `on_loss` is called, on another thread, if the lease is broken or taken over. Unless it
  // `takes_over`, it refuses tables that another job has left unfinished.
  static absl::StatusOr<std::unique_ptr<LeaseKeeper>> Take(
      Session& session, std::span<const TableInfo> tables, const LeaseTerms& terms, bool takes_over,
      std::function<void(const absl::Status&)> on_loss, Deadline deadline);

  ~LeaseKeeper();  // Without End, the lease is left to lapse.

  uint64_t token() const { return token_; }

  // Unless it is unfinished, the store has every step.
  enum class Ending : uint8_t { kFinished, kSuspended, kUnfinished };
  absl::Status End(Ending ending, Deadline deadline);

 private:
  LeaseKeeper(Session& session, std::span<const TableInfo> tables, uint64_t token)
      : session_(session), tables_(tables), token_(token) {}

  // Returns why the lease was lost, or OK once stopped.
  absl::Status Renew(Deadline::Clock::duration period);
  void Stop();

  Session& session_;
  const std::span<const TableInfo> tables_;
  const uint64_t token_;
  StopSignal stop_;
  std::thread thread_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_LEASE_KEEPER_H_
