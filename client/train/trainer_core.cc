#include "client/train/trainer_core.h"

#include <algorithm>

#include "common/checkpoint_backend.h"
#include "common/logging.h"
#include "common/status.h"

namespace hotrow::internal {
namespace {

absl::Status PlanStep(const StepOptions& options, std::span<const TableInfo> tables,
                      Intent& intent) {
  for (const TableInfo& table : tables) intent.lrs.push_back(options.lr.value_or(table.spec.lr));
  for (const auto& [name, lr] : options.table_lrs) {
    HOTROW_ASSIGN_OR_RETURN(const uint32_t index, FindTrainedTable(tables, name));
    intent.lrs[index] = lr;
  }
  for (size_t i = 0; i < tables.size(); ++i) {
    TableSpec spec = tables[i].spec;
    if (std::exchange(spec.lr, intent.lrs[i]) == intent.lrs[i]) continue;
    const absl::Status valid = ValidateTableSpec(spec);
    if (!valid.ok()) return Annotate(valid, "the step of table " + Quote(tables[i].name));
  }
  if (std::ranges::count(intent.lrs, intent.lrs[0]) == std::ssize(tables)) intent.lrs.resize(1);

  constexpr double kLargestScale = 0x1p100;
  intent.loss_scale = options.loss_scale.value_or(0);
  if (options.loss_scale &&
      !(intent.loss_scale >= 1 / kLargestScale && intent.loss_scale <= kLargestScale)) {
    return Invalid("the loss scale is {}, but must be from 2^-100 to 2^100", intent.loss_scale);
  }
  return absl::OkStatus();
}

absl::Status CheckNormType(double norm_type) {
  return norm_type > 0 ? absl::OkStatus()
                       : Invalid("the norm's type is {}, but must be above 0", norm_type);
}

}  // namespace

BatchState::~BatchState() {
  if (dropped->fork_depth != ForkDepth()) return;
  const MutexLock lock(dropped->mutex);
  dropped->numbers.push_back(number);
}

absl::StatusOr<std::shared_ptr<TrainerCore>> TrainerCore::Create(
    std::shared_ptr<Session> session, const std::vector<std::string>& tables,
    const TrainerOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(auto job, JobRank::Start(*session, tables, options));
  std::shared_ptr<TrainerCore> core(
      new TrainerCore(std::move(session), std::move(job), options.timeout));
  core->session_->AddDependent(core);
  return core;
}

TrainerCore::TrainerCore(std::shared_ptr<Session> session, std::unique_ptr<JobRank> job,
                         std::optional<Seconds> timeout)
    : session_(std::move(session)),
      timeout_(timeout.value_or(session_->timeout())),
      wait_for_ranks_(timeout.value_or(std::max(timeout_, kWaitForRanks))),
      rank_(job->group().rank()),
      world_size_(job->group().size()),
      job_(std::move(job)) {}

TrainerCore::~TrainerCore() {
  if (forked()) {
    // Its threads, connections and CUDA context are the parent's.
    [[maybe_unused]] const JobRank* const leaked = job_.release();
    return;
  }
  // The user has just waited a whole time-out for the same thing.
  const absl::Status status =
      End(false, close_failed_ ? std::optional(Seconds(1.0)) : std::nullopt);
  if (!status.ok()) LogWarning(Message(Annotate(status, "closing a trainer")));
}

TrainerStats TrainerCore::stats() const {
  if (forked()) return {};
  const MutexLock lock(stats_mutex_);
  return job_ != nullptr ? job_->stats() : last_stats_;
}

void TrainerCore::ForgetDropped() {
  const MutexLock lock(dropped_->mutex);
  for (const uint64_t number : dropped_->numbers) job_->batches().Drop(number);
  dropped_->numbers.clear();
}

Batch TrainerCore::Prefetch(std::span<const Feature> features, StreamHandle stream) {
  if (forked()) return {};
  const MutexLock lock(turn_mutex_);
  if (job_ == nullptr) return {};
  ForgetDropped();
  job_->Prefetch(++last_batch_, features, stream);
  return Batch(std::make_shared<BatchState>(dropped_, last_batch_));
}

absl::StatusOr<StepOutcome> TrainerCore::Run(TrainCall call, const TrainCallOptions& options,
                                             Prepare prepare) {
  if (forked()) {
    return absl::FailedPreconditionError(
        "this trainer was made before the process forked, and belongs to the parent");
  }
  const std::scoped_lock in_call(call_mutex_);
  const MutexLock lock(turn_mutex_);
  return RunInTurn(call, options, prepare);
}

uint64_t TrainerCore::awaited_call() const {
  if (forked()) return 0;
  const MutexLock lock(stats_mutex_);
  return job_ != nullptr ? job_->awaited_round() : 0;
}

absl::StatusOr<bool> TrainerCore::Serve(uint64_t call) {
  if (forked()) return false;
  const std::unique_lock in_call(call_mutex_, std::try_to_lock);
  if (!in_call) return false;
  const MutexLock lock(turn_mutex_);
  if (job_ == nullptr || job_->next_round() != call) return false;
  const auto prepare = [](JobRank& /*job*/, TrainRequest& /*request*/) { return absl::OkStatus(); };
  // The application's streams may be held up by the barrier at which it waits.
  const TrainCallOptions aside = {.stream = job_->side_stream()};
  HOTROW_RETURN_IF_ERROR(RunInTurn(TrainCall::kServe, aside, prepare).status());
  return true;
}

absl::StatusOr<StepOutcome> TrainerCore::RunInTurn(TrainCall call, const TrainCallOptions& options,
                                                   Prepare prepare) {
  if (job_ == nullptr) {
    if (call == TrainCall::kClose) return StepOutcome::kSkipped;
    return absl::FailedPreconditionError("the trainer has been closed");
  }
  ForgetDropped();
  TrainRequest request = {.note = {.intent = {call}}, .stream = options.stream};
  const Seconds timeout = options.timeout.value_or(timeout_);
  request.note.status = DeadlineAfter(timeout).status();
  request.timeout = OnClock(request.note.status.ok() ? timeout : timeout_);
  request.wait_for_ranks = options.timeout ? request.timeout : OnClock(wait_for_ranks_);
  request.note.status.Update(prepare(*job_, request));
  const absl::Status status = job_->Run(request);
  close_failed_ = call == TrainCall::kClose && !status.ok();
  if (job_->finished()) {
    std::unique_ptr<JobRank> finished;  // Ends after the lock, as that may take a while.
    const MutexLock stats_lock(stats_mutex_);
    finished = std::move(job_);
    last_stats_ = finished->stats();
    last_stats_.rows = last_stats_.memory_bytes = 0;
    last_stats_.host_rows = last_stats_.host_memory_bytes = 0;
  }
  if (!status.ok()) return status;
  return request.outcome;
}

absl::StatusOr<const OwnBatch*> TrainerCore::Name(const Batch& batch, JobRank& job,
                                                  TrainRequest& request) const {
  if (batch.state_ == nullptr || batch.state_->dropped != dropped_) {
    return Invalid("the batch did not come from this trainer's Prefetch");
  }
  const OwnBatch* const own = job.batches().Find(batch.state_->number).get();
  HOTROW_RETURN_IF_ERROR(own->status);
  request.note.batch = own->number;
  request.note.intent.features = own->shape.kinds();
  return own;
}

absl::Status TrainerCore::Forward(TrainCall call, const Batch& batch,
                                  std::span<const RowArray> rows, const TrainCallOptions& options) {
  const auto prepare = [&](JobRank& job, TrainRequest& request) -> absl::Status {
    HOTROW_ASSIGN_OR_RETURN(const OwnBatch* const own, Name(batch, job, request));
    HOTROW_ASSIGN_OR_RETURN(request.results, own->shape.InPartOrder(rows, "rows"));
    return absl::OkStatus();
  };
  return Run(call, options, prepare).status();
}

absl::Status TrainerCore::Backward(const Batch& batch, std::span<const ConstRowArray> gradients,
                                   bool in_place, const TrainCallOptions& options) {
  const auto prepare = [&](JobRank& job, TrainRequest& request) -> absl::Status {
    HOTROW_ASSIGN_OR_RETURN(const OwnBatch* const own, Name(batch, job, request));
    HOTROW_ASSIGN_OR_RETURN(request.gradients, own->shape.InPartOrder(gradients, "gradients"));
    request.in_place = in_place;
    return job.CheckForwarded(*own);
  };
  return Run(TrainCall::kBackward, options, prepare).status();
}

absl::StatusOr<std::vector<double>> TrainerCore::GradientNorms(double norm_type,
                                                               const TrainCallOptions& options) {
  std::vector<double> norms;
  const auto prepare = [&](JobRank& /*job*/, TrainRequest& request) {
    request.note.intent.norm_type = norm_type;
    request.norms = &norms;
    return CheckNormType(norm_type);
  };
  HOTROW_RETURN_IF_ERROR(Run(TrainCall::kGradientNorms, options, prepare).status());
  return norms;
}

absl::Status TrainerCore::Renorm(const Batch& batch, const RenormOptions& options) {
  const auto prepare = [&](JobRank& job, TrainRequest& request) -> absl::Status {
    HOTROW_RETURN_IF_ERROR(Name(batch, job, request).status());
    if (!(options.max_norm >= 0)) {
      return Invalid("max_norm is {}, but must not be negative", options.max_norm);
    }
    request.note.intent.max_norm = options.max_norm;
    request.note.intent.norm_type = options.norm_type;
    return CheckNormType(options.norm_type);
  };
  return Run(TrainCall::kRenorm, {options.timeout, options.stream}, prepare).status();
}

absl::StatusOr<StepOutcome> TrainerCore::Step(const StepOptions& options, bool waits) {
  const auto prepare = [&](JobRank& job, TrainRequest& request) {
    request.waits = waits;
    request.note.skip = options.skip;
    return PlanStep(options, job.tables(), request.note.intent);
  };
  return Run(TrainCall::kStep, {options.timeout, options.stream}, prepare);
}

absl::StatusOr<CheckpointInfo> TrainerCore::Checkpoint(std::string_view name,
                                                       const CheckpointOptions& options) {
  return RunOnCheckpoint(TrainCall::kCheckpoint, name,
                         {.save = &options, .progress = options.progress}, options.timeout);
}

absl::StatusOr<CheckpointInfo> TrainerCore::Restore(std::string_view name,
                                                    const RestoreOptions& options) {
  return RunOnCheckpoint(TrainCall::kRestore, name,
                         {.restore = &options, .progress = options.progress}, options.timeout);
}

absl::Status TrainerCore::Snapshot(std::string_view name, std::optional<Seconds> timeout) {
  const CheckpointOptions options = {.metadata = {{kSnapshotMark, "yes"}}};
  return RunOnCheckpoint(TrainCall::kSnapshot, name, {.save = &options}, timeout).status();
}

absl::Status TrainerCore::Resume(std::string_view name, std::optional<Seconds> timeout) {
  const RestoreOptions options;
  return RunOnCheckpoint(TrainCall::kResume, name, {.restore = &options}, timeout).status();
}

absl::StatusOr<CheckpointInfo> TrainerCore::RunOnCheckpoint(TrainCall call, std::string_view name,
                                                            CheckpointRequest arguments,
                                                            std::optional<Seconds> timeout) {
  const auto prepare = [&](JobRank& /*job*/, TrainRequest& request) {
    request.checkpoint = &arguments;
    HOTROW_RETURN_IF_ERROR(ValidateCheckpointName(name));
    request.note.intent.checkpoint = name;
    return absl::OkStatus();
  };
  HOTROW_RETURN_IF_ERROR(Run(call, {timeout}, prepare).status());
  arguments.result.name = name;
  return std::move(arguments.result);
}

absl::Status TrainerCore::Plain(TrainCall call, std::span<float> values,
                                const TrainCallOptions& options) {
  const auto prepare = [&](JobRank& /*job*/, TrainRequest& request) {
    request.values = values;
    request.note.intent.values = values.size();
    return absl::OkStatus();
  };
  return Run(call, options, prepare).status();
}

absl::Status TrainerCore::End(bool suspends, std::optional<Seconds> timeout) {
  const auto prepare = [&](JobRank& /*job*/, TrainRequest& request) {
    request.note.suspends = suspends;
    // The others may be waiting elsewhere for this rank, and would not come in ten minutes either.
    if (suspends) request.wait_for_ranks = request.timeout;
    return absl::OkStatus();
  };
  return Run(TrainCall::kClose, {timeout}, prepare).status();
}

}  // namespace hotrow::internal
