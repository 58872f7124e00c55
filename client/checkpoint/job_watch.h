#ifndef HOTROW_CLIENT_CHECKPOINT_JOB_WATCH_H_
#define HOTROW_CLIENT_CHECKPOINT_JOB_WATCH_H_

#include <chrono>
#include <map>
#include <set>
#include <span>
#include <string>

#include "client/session.h"
#include "common/mutex.h"
#include "hotrow/checkpoint.h"

namespace hotrow::internal {

// Finds the tables of a checkpoint whose rows may be of different steps. Thread-safe.
class JobWatch {
 public:
  // It passes over the options' paused jobs, and those with these leases. The references must
  // outlive it.
  JobWatch(Session& session, const CheckpointOptions& options,
           std::span<const uint64_t> paused_leases)
      : session_(session),
        options_(options),
        paused_leases_(paused_leases.begin(), paused_leases.end()) {}

  // Asks the store which jobs are unfinished now.
  absl::Status Look();
  // The same at most once a second, for jobs that begin and end while the rows are read.
  absl::Status LookIfDue();

  // One that any look has found, or empty.
  std::string JobOf(const TableInfo& table) const;

 private:
  static constexpr std::chrono::seconds kInterval{1};

  Session& session_;
  const CheckpointOptions& options_;
  const std::set<uint64_t> paused_leases_;
  mutable Mutex mutex_;
  std::map<uint64_t, std::string> jobs_ ABSL_GUARDED_BY(mutex_);  // By generation.
  Deadline next_look_ ABSL_GUARDED_BY(mutex_) = Deadline::After(kInterval);
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CHECKPOINT_JOB_WATCH_H_
