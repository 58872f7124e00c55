#ifndef HOTROW_CLIENT_TRAIN_TRAINER_CORE_H_
#define HOTROW_CLIENT_TRAIN_TRAINER_CORE_H_

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/session.h"
#include "client/train/job_rank.h"
#include "common/fork.h"
#include "common/mutex.h"
#include "hotrow/trainer.h"

namespace hotrow::internal {

// The numbers of the batches whose last handle has gone, on whatever thread.
struct DroppedBatches {
  const uint64_t fork_depth = ForkDepth();
  Mutex mutex;
  std::vector<uint64_t> numbers ABSL_GUARDED_BY(mutex);
};

// What the copies of a Batch share. It holds nothing of the trainer's, and so may outlive it.
struct BatchState {
  BatchState(std::shared_ptr<DroppedBatches> dropped, uint64_t number)
      : dropped(std::move(dropped)), number(number) {}
  ~BatchState();

  const std::shared_ptr<DroppedBatches> dropped;
  const uint64_t number;
};

// What the handles of a Trainer share: it lets their calls take turns, and turns their arguments
// into requests for the JobRank, with whatever is wrong with them. Thread-safe.
class TrainerCore : public SessionDependent {
 public:
  static absl::StatusOr<std::shared_ptr<TrainerCore>> Create(std::shared_ptr<Session> session,
                                                             const std::vector<std::string>& tables,
                                                             const TrainerOptions& options);
  ~TrainerCore() override;

  uint32_t rank() const { return rank_; }
  uint32_t world_size() const { return world_size_; }
  TrainerStats stats() const;
  uint64_t awaited_call() const;
  absl::StatusOr<bool> Serve(uint64_t call);

  Batch Prefetch(std::span<const Feature> features, StreamHandle stream);
  absl::Status Forward(TrainCall call, const Batch& batch, std::span<const RowArray> rows,
                       const TrainCallOptions& options);
  absl::Status Backward(const Batch& batch, std::span<const ConstRowArray> gradients, bool in_place,
                        const TrainCallOptions& options);
  absl::StatusOr<std::vector<double>> GradientNorms(double norm_type,
                                                    const TrainCallOptions& options);
  absl::Status Renorm(const Batch& batch, const RenormOptions& options);
  absl::StatusOr<StepOutcome> Step(const StepOptions& options, bool waits);
  absl::StatusOr<CheckpointInfo> Checkpoint(std::string_view name,
                                            const CheckpointOptions& options);
  absl::StatusOr<CheckpointInfo> Restore(std::string_view name, const RestoreOptions& options);
  absl::Status Snapshot(std::string_view name, std::optional<Seconds> timeout);
  absl::Status Resume(std::string_view name, std::optional<Seconds> timeout);
  // A call that takes no more than these `values`.
  absl::Status Plain(TrainCall call, std::span<float> values, const TrainCallOptions& options);
  absl::Status End(bool suspends, std::optional<Seconds> timeout);
  absl::Status Close(std::optional<Seconds> timeout) override { return End(false, timeout); }

 private:
  // Fills in a request, and returns what is wrong with the caller's arguments.
  using Prepare = absl::FunctionRef<absl::Status(JobRank&, TrainRequest&)>;

  TrainerCore(std::shared_ptr<Session> session, std::unique_ptr<JobRank> job,
              std::optional<Seconds> timeout);

  absl::StatusOr<StepOutcome> Run(TrainCall call, const TrainCallOptions& options, Prepare prepare);
  absl::StatusOr<StepOutcome> RunInTurn(TrainCall call, const TrainCallOptions& options,
                                        Prepare prepare) ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_mutex_);
  absl::StatusOr<CheckpointInfo> RunOnCheckpoint(TrainCall call, std::string_view name,
                                                 CheckpointRequest arguments,
                                                 std::optional<Seconds> timeout);
  absl::StatusOr<const OwnBatch*> Name(const Batch& batch, JobRank& job,
                                       TrainRequest& request) const;
  void ForgetDropped() ABSL_EXCLUSIVE_LOCKS_REQUIRED(turn_mutex_);
  bool forked() const { return dropped_->fork_depth != ForkDepth(); }

  const std::shared_ptr<Session> session_;
  const Seconds timeout_;
  const Seconds wait_for_ranks_;
  const uint32_t rank_;
  const uint32_t world_size_;
  const std::shared_ptr<DroppedBatches> dropped_ = std::make_shared<DroppedBatches>();

  // Held around a collective call. Serve must never wait for one, which may be waiting for its
  // thread to tell the other ranks.
  std::mutex call_mutex_;
  Mutex turn_mutex_;
  uint64_t last_batch_ ABSL_GUARDED_BY(turn_mutex_) = 0;
  std::atomic<bool> close_failed_{false};  // In the last call.
  mutable Mutex stats_mutex_;
  std::unique_ptr<JobRank> job_;  // Null once closed. Changed under both mutexes.
  TrainerStats last_stats_ ABSL_GUARDED_BY(stats_mutex_);
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_TRAINER_CORE_H_
