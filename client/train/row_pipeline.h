#ifndef HOTROW_CLIENT_TRAIN_ROW_PIPELINE_H_
#define HOTROW_CLIENT_TRAIN_ROW_PIPELINE_H_

#include <atomic>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "client/train/cached_rows.h"
#include "common/mutex.h"

namespace hotrow::internal {

// The thread that runs a trainer's CachedRows beside its steps. It does what it is asked in order,
// and between those jobs publishes dirty rows. While it sleeps, a job that is cheaper than waking
// it runs on the calling thread. One thread at a time calls it.
class RowPipeline {
 public:
  // A job has `timeout` from when it starts.
  RowPipeline(CachedRows& rows, std::optional<Seconds> publish_interval, Seconds timeout);
  ~RowPipeline();  // Abandons the jobs that have not started.

  // These return at once.
  void Admit(const std::vector<std::shared_ptr<Claim>>& claims);
  // As RowCache::MarkDirty.
  void MarkDirty(const std::shared_ptr<Claim>& claim, std::optional<std::vector<uint32_t>> numbers);
  void Unpin(const std::shared_ptr<Claim>& claim);

  absl::Status AwaitAdmission(const Claim& claim, Deadline deadline);

  // Runs `job` after the others, and waits for it. It goes on if the deadline passes first.
  absl::Status Await(std::function<absl::Status(Deadline)> job, Deadline deadline);

  void AddStats(TrainerStats& stats) const;

 private:
  struct Job {
    std::function<absl::Status(Deadline)> run;
    std::promise<absl::Status> result;
  };

  // `is_cheap` is asked only when the job could run at once, and may use `rows_`.
  std::shared_future<absl::Status> Submit(std::function<absl::Status(Deadline)> job,
                                          absl::FunctionRef<bool()> is_cheap);
  bool HasAllRows(const Claim& claim) const;
  void Run();
  // Does a piece of the publishing that is due, and returns when there will be more.
  Deadline Publish();

  CachedRows& rows_;
  const std::optional<Deadline::Clock::duration> publish_interval_;
  const Deadline::Clock::duration timeout_;
  Deadline next_round_;
  std::optional<RowId> publishing_from_;
  std::atomic<Deadline::Clock::rep> fetching_{0};
  std::atomic<Deadline::Clock::rep> waiting_{0};

  Mutex mutex_;
  CondVar queued_;
  std::deque<Job> jobs_ ABSL_GUARDED_BY(mutex_);
  bool asleep_ ABSL_GUARDED_BY(mutex_) = false;  // Then whoever holds `mutex_` may use `rows_`.
  std::atomic<bool> stopping_{false};            // Set under `mutex_`.
  std::thread thread_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_ROW_PIPELINE_H_
