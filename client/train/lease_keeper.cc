#include "client/train/lease_keeper.h"

#include <algorithm>

#include "client/train/row_writer.h"
#include "common/catalog.h"
#include "common/status.h"
#include "common/training_backend.h"

namespace hotrow::internal {

absl::Status CheckNoneUnfinished(Backend& store, std::span<const TableInfo> tables,
                                 const std::string& own_job, Deadline deadline) {
  HOTROW_ASSIGN_OR_RETURN(const auto jobs, store.catalog()->ListUnfinishedJobs(deadline));
  for (const UnfinishedJob& job : jobs) {
    const auto table =
        std::ranges::find_first_of(tables, job.generations, {}, &TableInfo::generation);
    if (table == tables.end() || job.suspended) continue;
    HOTROW_ASSIGN_OR_RETURN(const std::vector<LeaseInfo> leases, store.ListLeases(deadline));
    const auto lease = std::ranges::find(leases, job.token, &LeaseInfo::token);
    if (lease == leases.end() || lease->remaining.count() == 0 || lease->job == own_job) {
      return UnfinishedJobRefusal(table->name, job.job);
    }
    return Error(absl::StatusCode::kFailedPrecondition,
                 "{}; if it has died, the next job must then either restore a checkpoint or set "
                 "continue_unfinished",
                 Message(LeaseRefusal(*table, {lease->job, lease->holder})));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<LeaseKeeper>> LeaseKeeper::Take(
    Session& session, std::span<const TableInfo> tables, const LeaseTerms& terms, bool takes_over,
    std::function<void(const absl::Status&)> on_loss, Deadline deadline) {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session.Begin({}));
  // Before the lease is taken, since that would be the end of a job that is only paused.
  if (!takes_over) {
    HOTROW_RETURN_IF_ERROR(CheckNoneUnfinished(call.backend(), tables, terms.job, deadline));
  }
  HOTROW_ASSIGN_OR_RETURN(const uint64_t token, call.backend().TakeLease(tables, terms, deadline));
  std::unique_ptr<LeaseKeeper> keeper(new LeaseKeeper(session, tables, token));
  NoteJob note = {{token, terms.job}, takes_over};
  for (const TableInfo& table : tables) note.job.generations.push_back(table.generation);
  if (const auto noted = call.backend().catalog()->ChangeCatalog(note, deadline); !noted.ok()) {
    // It has changed no row, but it has not finished what it may have taken over either.
    keeper
        ->End(takes_over ? Ending::kUnfinished : Ending::kFinished,
              Deadline::After(std::chrono::seconds(1)))
        .IgnoreError();
    return absl::Status(noted.status().code(), noted.status().message());
  }
  keeper->thread_ =
      std::thread([self = keeper.get(), period = terms.duration / 4, lost = std::move(on_loss)] {
        const absl::Status status = self->Renew(period);
        if (!status.ok()) lost(Annotate(status, "the trainer has lost its write lease"));
      });
  return keeper;
}

LeaseKeeper::~LeaseKeeper() { Stop(); }

absl::Status LeaseKeeper::End(Ending ending, Deadline deadline) {
  Stop();
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin({}));
  absl::Status status;
  // A cluster without etcd can end the lease all the same, so time is left for that.
  if (ending != Ending::kUnfinished) {
    NoteJob note = {{.token = token_, .suspended = ending == Ending::kSuspended}};
    if (note.job.suspended) note.job.generations = {tables_[0].generation};
    const Deadline half = Deadline::After(deadline.remaining() / 2);
    status = Annotate(call.backend().catalog()->ChangeCatalog(note, half).status(),
                      "the store has every step, but cannot note that the job has finished");
  }
  status.Update(call.backend().EndLease(tables_, token_, deadline));
  return status;
}

absl::Status LeaseKeeper::Renew(Deadline::Clock::duration period) {
  while (stop_.Pause(period)) {
    HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin({}));
    absl::Status status =
        call.backend().RenewLease(tables_, token_, call.Within(period).deadline());
    if (IsFinal(status)) return status;
  }
  return absl::OkStatus();
}

void LeaseKeeper::Stop() {
  stop_.Raise();
  if (thread_.joinable()) thread_.join();
}

}  // namespace hotrow::internal
