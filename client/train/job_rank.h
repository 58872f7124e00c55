#ifndef HOTROW_CLIENT_TRAIN_JOB_RANK_H_
#define HOTROW_CLIENT_TRAIN_JOB_RANK_H_

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "client/train/job_setup.h"
#include "client/train/lease_keeper.h"
#include "client/train/step_outcomes.h"
#include "client/train/train_steps.h"

namespace hotrow::internal {

// The arguments of a call that names a checkpoint.
struct CheckpointRequest {
  const CheckpointOptions* save = nullptr;
  const RestoreOptions* restore = nullptr;
  OnCheckpointProgress progress;

  CheckpointInfo result;
};

// A collective call, as one rank makes it.
struct TrainRequest {
  RankNote note;
  std::vector<RowArray> results;  // These two are in the order of the batch's parts.
  std::vector<ConstRowArray> gradients;
  bool in_place = false;  // Whether the gradients may be borrowed.
  bool waits = true;      // For the outcome of a step.
  std::span<float> values;
  std::vector<double>* norms = nullptr;
  CheckpointRequest* checkpoint = nullptr;
  StreamHandle stream = nullptr;
  Deadline::Clock::duration timeout{};
  Deadline::Clock::duration wait_for_ranks{};  // To come to the call.

  StepOutcome outcome = StepOutcome::kSkipped;
};

// One rank of a running job: it agrees on each call with the others, and carries it out.
//
// Whatever decides the course of a call is known to all ranks, so they make the same exchanges. An
// error that one meets alone is either settled with the others or breaks the group.
//
// One thread at a time, except for `stats` and `awaited_round`.
class JobRank {
 public:
  static absl::StatusOr<std::unique_ptr<JobRank>> Start(Session& session,
                                                        const std::vector<std::string>& tables,
                                                        const TrainerOptions& options);

  const RankGroup& group() const { return *job_.group; }
  std::span<const TableInfo> tables() const { return job_.tables; }
  StreamHandle side_stream() const { return job_.device->side_stream(); }
  LiveBatches& batches() { return batches_; }
  TrainerStats stats() const;
  // The ranks number their rounds of agreement alike, from 1.
  uint64_t next_round() const { return next_round_; }
  // That in which this rank waits with a call that may be alone, or 0.
  uint64_t awaited_round() const { return awaited_round_; }

  void Prefetch(uint64_t number, std::span<const Feature> features, StreamHandle stream);
  absl::Status CheckForwarded(const OwnBatch& batch) const;
  absl::Status Run(TrainRequest& request);
  // Whether a Close has left nothing more to do, even if it failed.
  bool finished() const { return finished_; }

 private:
  using Ending = LeaseKeeper::Ending;

  struct Agreed {
    std::vector<RankNote> notes;
    Intent intent;
  };

  JobRank(Session& session, const TrainerOptions& options, std::unique_ptr<JobSetup> job,
          std::unique_ptr<CachedRows> rows, std::unique_ptr<Marker> last_call);

  absl::Status AgreeAndCarryOut(TrainRequest& request);
  absl::StatusOr<Agreed> Agree(const TrainRequest& request, const Turn& turn);
  absl::Status CarryOut(const Agreed& agreed, TrainRequest& request, const Turn& turn);
  absl::Status Forward(const Agreed& agreed, const TrainRequest& request, const Turn& turn);
  absl::Status TakeLease(const Turn& turn);
  absl::Status AwaitRows(const CallBatches& batches, bool train, Deadline deadline);
  absl::Status GradientNorms(double norm_type, const TrainRequest& request, const Turn& turn);
  absl::Status Step(const Agreed& agreed, TrainRequest& request, const Turn& turn);
  absl::Status StepRows(const Intent& intent, const Turn& turn);
  absl::Status DiscardGradients(StreamHandle stream);
  absl::Status WriteRows(const TrainRequest& request, bool together);
  absl::Status Flush(const TrainRequest& request);
  absl::Status Release(const TrainRequest& request);
  absl::Status Close(const TrainRequest& request);
  absl::Status CloseAlone(const TrainRequest& request, const absl::Status& why);
  Deadline OwnShareOf(Deadline deadline) const;
  // Whether a step may be queued before anyone knows that its gradients are finite.
  bool steps_unchecked() const { return group_.size() == 1 && job_.cache->commits_steps(); }

  // These are in job_checkpoints.cc.
  absl::Status Checkpoint(const std::string& name, const TrainRequest& request);
  absl::Status Snapshot(const std::string& name, const TrainRequest& request);
  // Or with `only_if_safe`, Resume.
  absl::Status Restore(const std::string& name, bool only_if_safe, const TrainRequest& request);
  // Without the lease, moves on to the tables that have taken the place of the job's, and returns
  // whether there were any.
  absl::StatusOr<bool> FollowTables(Deadline deadline);

  Session& session_;
  const bool average_;
  const bool continues_unfinished_;
  const std::unique_ptr<JobSetup> setup_;
  const JobSetup& job_ = *setup_;
  RankGroup& group_ = *job_.group;
  const std::unique_ptr<Marker> last_call_;  // Orders calls that come on different streams.
  const std::unique_ptr<CachedRows> rows_;
  RowPipeline pipeline_;
  LiveBatches batches_;
  TrainSteps steps_;
  StepOutcomes outcomes_;
  std::unique_ptr<LeaseKeeper> keeper_;  // On rank 0.

  uint64_t lease_ = 0;
  bool reads_under_lease_ = false;  // Whether every rank's cache has begun the lease.
  uint32_t last_leader_ = 0;
  uint64_t next_round_ = 1;
  std::atomic<uint64_t> awaited_round_{0};
  std::string last_snapshot_;
  absl::Status last_snapshot_status_;
  Ending ending_ = Ending::kFinished;  // Should the present call give up the lease.
  bool finished_ = false;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_JOB_RANK_H_
