#include "client/train/row_pipeline.h"

#include <algorithm>

#include "common/status.h"
#include "hotrow/interrupt.h"

namespace hotrow::internal {
namespace {

using PipelineClock = Deadline::Clock;

absl::Status AwaitJob(const std::shared_future<absl::Status>& job, Deadline deadline) {
  if (deadline.Await(job)) return job.get();
  return absl::DeadlineExceededError(
      "the deadline passed while waiting for the store to give or take rows");
}

}  // namespace

RowPipeline::RowPipeline(CachedRows& rows, std::optional<Seconds> publish_interval, Seconds timeout)
    : rows_(rows),
      publish_interval_(publish_interval ? std::optional(OnClock(*publish_interval))
                                         : std::nullopt),
      timeout_(OnClock(timeout)),
      next_round_(Deadline::After(publish_interval_.value_or(PipelineClock::duration::max()))),
      thread_([this] { Run(); }) {}

RowPipeline::~RowPipeline() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    queued_.NotifyOne();
  }
  thread_.join();
}

void RowPipeline::Admit(const std::vector<std::shared_ptr<Claim>>& claims) {
  const auto admit = [this, claims](Deadline deadline) {
    const PipelineClock::time_point start = PipelineClock::now();
    absl::Status status = rows_.Admit(claims, deadline);
    fetching_ += (PipelineClock::now() - start).count();
    return status;
  };
  const auto only_pins = [this](const std::shared_ptr<Claim>& claim) {
    return rows_.cache().IsCheap(*claim) && HasAllRows(*claim);
  };
  const std::shared_future<absl::Status> admission =
      Submit(admit, [&] { return std::ranges::all_of(claims, only_pins); });
  for (const std::shared_ptr<Claim>& claim : claims) claim->admission = admission;
}

bool RowPipeline::HasAllRows(const Claim& claim) const {
  const absl::StatusOr<Distinct> keys = claim.find_keys(Deadline::After(timeout_));
  return keys.ok() && rows_.cache().HasAll(*keys);
}

void RowPipeline::MarkDirty(const std::shared_ptr<Claim>& claim,
                            std::optional<std::vector<uint32_t>> numbers) {
  auto mark = [this, claim, numbers = std::move(numbers)](Deadline /*deadline*/) {
    absl::Status status = rows_.cache().MarkDirty(*claim, numbers);
    if (!status.ok()) rows_.Fail(status);
    return status;
  };
  Submit(std::move(mark), [&] { return rows_.cache().IsCheap(*claim); });
}

void RowPipeline::Unpin(const std::shared_ptr<Claim>& claim) {
  const auto unpin = [this, claim](Deadline /*deadline*/) {
    rows_.cache().Unpin(claim);
    return absl::OkStatus();
  };
  Submit(unpin, [&] { return rows_.cache().IsCheap(*claim); });
}

absl::Status RowPipeline::AwaitAdmission(const Claim& claim, Deadline deadline) {
  const PipelineClock::time_point start = PipelineClock::now();
  absl::Status status = AwaitJob(claim.admission, deadline);
  waiting_ += (PipelineClock::now() - start).count();
  return status;
}

absl::Status RowPipeline::Await(std::function<absl::Status(Deadline)> job, Deadline deadline) {
  // The job gets the caller's deadline, and a moment more in which to say what kept it.
  const auto queued = Submit([job = std::move(job), deadline](Deadline) { return job(deadline); },
                             [] { return false; });
  return AwaitJob(queued, Deadline::After(deadline.remaining() + std::chrono::milliseconds(20)));
}

void RowPipeline::AddStats(TrainerStats& stats) const {
  stats.fetching = PipelineClock::duration(fetching_.load());
  stats.waiting = PipelineClock::duration(waiting_.load());
}

std::shared_future<absl::Status> RowPipeline::Submit(std::function<absl::Status(Deadline)> job,
                                                     absl::FunctionRef<bool()> is_cheap) {
  Job next = {.run = std::move(job)};
  std::shared_future<absl::Status> result = next.result.get_future();
  {
    const MutexLock lock(mutex_);
    if (asleep_ && jobs_.empty() && is_cheap()) {
      next.result.set_value(next.run(Deadline::After(timeout_)));
      return result;
    }
    jobs_.push_back(std::move(next));
  }
  // Under the lock, a thread that shares this core would wake only to wait for it.
  queued_.NotifyOne();
  return result;
}

void RowPipeline::Run() {
  rows_.cache().device().AdoptThread();
  const InterruptScope until_stopped([this] { return stopping_.load(); });
  for (;;) {
    const Deadline more_to_publish = Publish();
    Job job;
    {
      const MutexLock lock(mutex_);
      asleep_ = true;
      if (!stopping_ && jobs_.empty()) queued_.WaitUntil(mutex_, more_to_publish);
      asleep_ = false;
      if (stopping_) return;
      if (jobs_.empty()) continue;
      job = std::move(jobs_.front());
      jobs_.pop_front();
    }
    job.result.set_value(job.run(Deadline::After(timeout_)));
  }
}

Deadline RowPipeline::Publish() {
  if (!publishing_from_) {
    if (!next_round_.expired()) return next_round_;
    next_round_ = Deadline::After(publish_interval_.value_or(PipelineClock::duration::max()));
    publishing_from_ = 0;
  }
  // A failure that lasts is the writer's, which the next call reports.
  const RowId from = *publishing_from_;
  publishing_from_ = rows_.Publish(from, Deadline::After(timeout_)).value_or(std::nullopt);
  if (!publishing_from_) return next_round_;
  return Deadline::After(std::chrono::milliseconds(*publishing_from_ == from ? 1 : 0));
}

}  // namespace hotrow::internal
