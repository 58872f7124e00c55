#include "client/checkpoint/step_runner.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "common/mutex.h"
#include "hotrow/interrupt.h"

namespace hotrow::internal {
namespace {

// What the threads of one RunSteps share.
class StepBoard {
 public:
  StepBoard(size_t jobs, size_t workers) : jobs_(jobs), workers_(workers) {}

  void Work(absl::FunctionRef<absl::StatusOr<StepDone>(size_t)> step) {
    // Or a step at a stalled server would hold up the caller for its whole time-out.
    const InterruptScope scope([this] { return stopped_.load(); });
    const MutexLock lock(mutex_);
    for (std::optional<size_t> job; status_.ok() && (job || next_job_ < jobs_);) {
      if (!job) job = next_job_++;
      mutex_.Unlock();
      const absl::StatusOr<StepDone> done = step(*job);
      mutex_.Lock();
      status_.Update(done.status());
      if (!done.ok()) break;
      progress_.fraction = std::min(1.0, progress_.fraction + done->made.fraction);
      progress_.rows += done->made.rows;
      if (done->ends_job) job.reset();
      changed_.NotifyOne();
    }
    --workers_;
    changed_.NotifyOne();
  }

  absl::Status Watch(const OnCheckpointProgress& report) {
    constexpr auto kLongestSilence = std::chrono::milliseconds(100);
    for (bool over = false; !over;) {
      CheckpointProgress progress;
      {
        const MutexLock lock(mutex_);
        if (workers_ != 0) changed_.WaitUntil(mutex_, Deadline::After(kLongestSilence));
        if (!status_.ok()) return status_;
        over = workers_ == 0;
        progress = {over ? 1 : progress_.fraction, progress_.rows};
      }
      absl::Status status = report ? report(progress) : absl::OkStatus();
      if (!status.ok()) return status;
      // Only the caller's InterruptScope ends this deadline, and the workers cannot ask that one.
      if (Deadline::After(Deadline::Clock::duration::max()).expired()) {
        return absl::DeadlineExceededError("the call was interrupted");
      }
    }
    return absl::OkStatus();
  }

  void Stop() {
    const MutexLock lock(mutex_);
    status_.Update(absl::CancelledError());
    stopped_ = true;
  }

 private:
  const size_t jobs_;
  std::atomic<bool> stopped_ = false;
  Mutex mutex_;
  CondVar changed_;
  size_t workers_ ABSL_GUARDED_BY(mutex_);
  size_t next_job_ ABSL_GUARDED_BY(mutex_) = 0;
  CheckpointProgress progress_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::Status RunSteps(size_t jobs, size_t width,
                      absl::FunctionRef<absl::StatusOr<StepDone>(size_t job)> step,
                      const OnCheckpointProgress& report) {
  std::vector<std::thread> workers(std::min(jobs, width));
  StepBoard board(jobs, workers.size());
  for (std::thread& worker : workers) worker = std::thread([&] { board.Work(step); });
  const absl::Cleanup join = [&] {
    board.Stop();
    for (std::thread& worker : workers) worker.join();
  };
  return board.Watch(report);
}

}  // namespace hotrow::internal
