#include "client/train/lease_keeper.h"

#include "client/train/row_writer.h"
#include "common/status.h"

namespace hotrow::internal {

absl::StatusOr<std::unique_ptr<LeaseKeeper>> LeaseKeeper::Take(
    Session& session, std::span<const TableInfo> tables, const LeaseTerms& terms,
    std::function<void(const absl::Status&)> on_loss, Deadline deadline) {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session.Begin({}));
  HOTROW_ASSIGN_OR_RETURN(const uint64_t token, call.backend().TakeLease(tables, terms, deadline));
  std::unique_ptr<LeaseKeeper> keeper(new LeaseKeeper(session, tables, token));
  keeper->thread_ =
      std::thread([self = keeper.get(), period = terms.duration / 4, lost = std::move(on_loss)] {
        const absl::Status status = self->Renew(period);
        if (!status.ok()) lost(Annotate(status, "the trainer has lost its write lease"));
      });
  return keeper;
}

LeaseKeeper::~LeaseKeeper() { Stop(); }

absl::Status LeaseKeeper::End(Deadline deadline) {
  Stop();
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin({}));
  return call.backend().EndLease(tables_, token_, deadline);
}

absl::Status LeaseKeeper::Renew(Deadline::Clock::duration period) {
  for (;;) {
    {
      const Deadline next = Deadline::After(period);
      const MutexLock lock(mutex_);
      while (!stopping_ && stopped_.WaitUntil(mutex_, next)) continue;
      if (stopping_) return absl::OkStatus();
    }
    HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin({}));
    absl::Status status =
        call.backend().RenewLease(tables_, token_, call.Within(period).deadline());
    if (IsFinal(status)) return status;
  }
}

void LeaseKeeper::Stop() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    stopped_.NotifyOne();
  }
  if (thread_.joinable()) thread_.join();
}

}  // namespace hotrow::internal
