// A JobRank's part in checkpoints and restores.

#include <algorithm>

#include "client/checkpoint/load.h"
#include "client/checkpoint/save.h"
#include "client/train/job_rank.h"
#include "client/train/led_work.h"
#include "common/catalog.h"
#include "common/status.h"

namespace hotrow::internal {
namespace {

// A rank that has joined takes part without arguments, and never leads.
absl::Status ShareWithJob(RankGroup& group, uint32_t leader, const TrainRequest& request,
                          LedWork work) {
  CheckpointRequest* const own = request.checkpoint;
  HOTROW_ASSIGN_OR_RETURN(
      CheckpointInfo info,
      ShareLedWork(group, leader, work, own != nullptr ? own->progress : nullptr, request.stream,
                   request.timeout));
  if (own != nullptr) own->result = std::move(info);
  return absl::OkStatus();
}

// The job's own lease, or 0, and those of its process's trainers for other tables: whoever names
// those in a trainer's checkpoint has flushed them.
absl::StatusOr<std::vector<uint64_t>> PausedLeases(Session& session, uint64_t own,
                                                   std::string holder,
                                                   std::span<const TableInfo> trained,
                                                   const CheckpointOptions& options) {
  const auto is_trained = [&](const std::string& table) {
    return std::ranges::count(trained, table, &TableInfo::name) != 0;
  };
  std::vector<uint64_t> paused = {own};
  if (std::ranges::all_of(options.tables, is_trained)) return paused;
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session.Begin(options.timeout));
  HOTROW_ASSIGN_OR_RETURN(const auto leases, call.backend().ListLeases(call.deadline()));
  // Rank 0 holds the leases, whichever rank leads.
  const auto held = std::ranges::find(leases, own, &LeaseInfo::token);
  if (held != leases.end()) holder = held->holder;
  for (const LeaseInfo& lease : leases) {
    if (lease.holder == holder && lease.remaining.count() != 0 &&
        std::ranges::none_of(lease.tables, is_trained)) {
      paused.push_back(lease.token);
    }
  }
  return paused;
}

absl::StatusOr<bool> IsEmpty(Session& session, const TableInfo& table, Seconds timeout) {
  for (std::optional<uint64_t> from = 0; from;) {
    HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session.Begin(timeout));
    HOTROW_ASSIGN_OR_RETURN(const ScanPage page,
                            call.backend().Scan(table, Columns::kFullRow, *from, call.deadline()));
    if (!page.keys.empty()) return false;
    from = page.next_hash;
  }
  return true;
}

// Whether there is anything to restore. Fails if that would replace what a finished job has left.
absl::StatusOr<bool> NeedsResuming(Session& session, const std::string& name,
                                   const RestoreOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session.Begin(options.timeout));
  HOTROW_ASSIGN_OR_RETURN(const auto jobs,
                          call.backend().catalog()->ListUnfinishedJobs(call.deadline()));
  HOTROW_ASSIGN_OR_RETURN(const auto tables, call.backend().ListTables(call.deadline()));
  VerifyCheckpointOptions settled = {.progress = options.progress, .timeout = options.timeout};
  for (const TableInfo& table : tables) {
    const auto has_table = [&](const UnfinishedJob& job) {
      return std::ranges::count(job.generations, table.generation) != 0;
    };
    if (std::ranges::count(options.tables, table.name) == 0 || std::ranges::any_of(jobs, has_table))
      continue;
    HOTROW_ASSIGN_OR_RETURN(const bool empty, IsEmpty(session, table, *options.timeout));
    if (!empty) settled.tables.push_back(table.name);
  }
  if (settled.tables.empty()) return true;
  HOTROW_ASSIGN_OR_RETURN(const bool matches, CompareWithCheckpoint(session, name, settled));
  if (matches) return settled.tables.size() != options.tables.size();
  return Error(absl::StatusCode::kFailedPrecondition,
               "the tables have other rows than checkpoint {}, and their last job ended cleanly, "
               "so only a restore replaces them",
               Quote(name));
}

}  // namespace

// No rank can step until this returns, and the lease keeps everybody else from writing.
absl::Status JobRank::Checkpoint(const std::string& name, const TrainRequest& request) {
  if (lease_ != 0) {
    HOTROW_RETURN_IF_ERROR(WriteRows(request, /*together=*/true));
  } else {
    // Or a dead job's rows would pass for those of one step, and restoring them would hide that.
    const Turn turn = {request.stream, Deadline::After(request.timeout)};
    const auto check_finished = [&](Deadline deadline) -> absl::Status {
      if (group_.rank() != 0 || continues_unfinished_ || keeper_ != nullptr)
        return absl::OkStatus();
      HOTROW_RETURN_IF_ERROR(FollowTables(deadline).status());
      HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin({}));
      return CheckNoneUnfinished(call.backend(), job_.tables, job_.lease.job, deadline);
    };
    HOTROW_RETURN_IF_ERROR(group_.Settle(check_finished(OwnShareOf(turn.deadline)), turn));
  }
  const auto still_leased = [&]() -> absl::Status {
    if (lease_ == 0) return absl::OkStatus();
    HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin(request.timeout));
    return Annotate(call.backend().RenewLease(job_.tables, lease_, call.deadline()),
                    "the rows may not be those of one step");
  };
  const auto save = [&](const OnCheckpointProgress& progress) -> absl::StatusOr<CheckpointInfo> {
    CheckpointOptions options = *request.checkpoint->save;
    if (options.tables.empty()) {
      for (const TableInfo& table : job_.tables) options.tables.push_back(table.name);
    }
    options.progress = progress;
    options.timeout = request.timeout;
    HOTROW_ASSIGN_OR_RETURN(
        auto paused, PausedLeases(session_, lease_, job_.lease.holder, job_.tables, options));
    return SaveCheckpoint(session_, name, options, {std::move(paused), still_leased});
  };
  return ShareWithJob(group_, last_leader_, request, save);
}

absl::Status JobRank::Snapshot(const std::string& name, const TrainRequest& request) {
  last_snapshot_ = name;
  last_snapshot_status_ = Checkpoint(name, request);
  return last_snapshot_status_;
}

// The release comes first, so that a restore which fails has lost no step. The next Forward or
// Evaluate follows the tables, and reads every row afresh.
absl::Status JobRank::Restore(const std::string& name, bool only_if_safe,
                              const TrainRequest& request) {
  HOTROW_RETURN_IF_ERROR(group_.BreakOn(DiscardGradients(request.stream)));
  HOTROW_RETURN_IF_ERROR(Release(request));
  const auto restore = [&](const OnCheckpointProgress& progress) -> absl::StatusOr<CheckpointInfo> {
    RestoreOptions options = *request.checkpoint->restore;
    for (const TableInfo& table : job_.tables) {
      if (!request.checkpoint->restore->tables.empty()) break;
      if (!table.name.starts_with(options.prefix)) {
        return Invalid("the name of table {} does not begin with the prefix {}", Quote(table.name),
                       Quote(options.prefix));
      }
      options.tables.push_back(table.name.substr(options.prefix.size()));
    }
    options.progress = progress;
    options.timeout = request.timeout;
    if (only_if_safe) {
      HOTROW_ASSIGN_OR_RETURN(const bool needed, NeedsResuming(session_, name, options));
      if (!needed) return CheckpointInfo();
    }
    return RestoreCheckpoint(session_, name, options, {job_.lease.job, job_.tables});
  };
  return ShareWithJob(group_, last_leader_, request, restore);
}

absl::StatusOr<bool> JobRank::FollowTables(Deadline deadline) {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin({}));
  HOTROW_ASSIGN_OR_RETURN(const auto listed, call.backend().ListTables(deadline));
  bool followed = false;
  for (TableInfo& table : setup_->tables) {
    const auto named = std::ranges::lower_bound(listed, table.name, {}, &TableInfo::name);
    if (named == listed.end() || named->generation == table.generation ||
        !AreOfOneLine(*named, table)) {
      continue;
    }
    HOTROW_RETURN_IF_ERROR(CheckTrainsAlike(table, named->spec));
    // A read that was given up may still be running. Nothing else looks at these fields meanwhile.
    HOTROW_RETURN_IF_ERROR(pipeline_.Await([](Deadline) { return absl::OkStatus(); }, deadline));
    table.generation = named->generation;
    table.first_generation = named->first_generation;
    table.spec.lr = named->spec.lr;
    followed = true;
  }
  return followed;
}

}  // namespace hotrow::internal
