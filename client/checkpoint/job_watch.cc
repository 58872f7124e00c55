#include "client/checkpoint/job_watch.h"

#include <algorithm>

#include "common/catalog.h"
#include "common/status_macros.h"

namespace hotrow::internal {

absl::Status JobWatch::Look() {
  HOTROW_ASSIGN_OR_RETURN(const Session::Call call, session_.Begin(options_.timeout));
  std::set<uint64_t> paused = paused_leases_;
  if (!options_.paused_jobs.empty()) {
    HOTROW_ASSIGN_OR_RETURN(const auto leases, call.backend().ListLeases(call.deadline()));
    for (const LeaseInfo& lease : leases) {
      if (lease.remaining.count() != 0 &&
          std::ranges::count(options_.paused_jobs, lease.job) != 0) {
        paused.insert(lease.token);
      }
    }
  }
  HOTROW_ASSIGN_OR_RETURN(const auto jobs,
                          call.backend().catalog()->ListUnfinishedJobs(call.deadline()));
  const MutexLock lock(mutex_);
  for (const UnfinishedJob& job : jobs) {
    if (job.suspended || paused.contains(job.token)) continue;
    for (const uint64_t generation : job.generations) jobs_.emplace(generation, job.job);
  }
  return absl::OkStatus();
}

absl::Status JobWatch::LookIfDue() {
  {
    const MutexLock lock(mutex_);
    if (!next_look_.expired()) return absl::OkStatus();
    next_look_ = Deadline::After(kInterval);
  }
  return Look();
}

std::string JobWatch::JobOf(const TableInfo& table) const {
  const MutexLock lock(mutex_);
  const auto found = jobs_.find(table.generation);
  return found != jobs_.end() ? found->second : "";
}

}  // namespace hotrow::internal
