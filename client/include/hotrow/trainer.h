#ifndef HOTROW_TRAINER_H_
#define HOTROW_TRAINER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "hotrow/arrays.h"
#include "hotrow/cache.h"
#include "hotrow/call_options.h"
#include "hotrow/checkpoint.h"
#include "hotrow/key.h"
#include "hotrow/size.h"

namespace hotrow {

namespace internal {
class TrainerCore;
struct BatchState;
}  // namespace internal

inline constexpr uint32_t kMaxRanks = 1024;
inline constexpr size_t kMaxBatchKeys = (size_t{1} << 31) - 1;  // And as many bags.

struct TrainerOptions {
  // For this rank's rows of all the tables, with their optimizer state. At least 64 KiB. On a GPU
  // it is reserved at once.
  uint64_t cache_bytes = 256 * kMiB;

  // As CacheOptions::device, except that "auto" and "cuda" take GPU LOCAL_RANK if that is set.
  // If any rank is on the CPU, "auto" is too.
  std::string device = "auto";
  uint32_t threads = 0;  // That a step on the CPU uses. 0: the cores, shared by LOCAL_WORLD_SIZE.

  // How often changed rows are written to the store. Unset: only when evicted or flushed.
  std::optional<Seconds> publish_interval = Seconds(1.0);

  // Unset: RANK and WORLD_SIZE, and without those, rank 0 of 1.
  std::optional<uint32_t> rank;
  std::optional<uint32_t> world_size;
  bool average_gradients = true;  // Over the ranks. False: they are summed.

  // The ranks meet under this name, and a newer attempt with the same name takes the write lease
  // from an older one at once. Empty: HOTROW_JOB, and without that, a name that no other job has.
  std::string job;
  Seconds lease_duration{30.0};  // How long the lease outlives a job that has died.

  // For meeting the other ranks, and for every call that sets none. Unset: the store's, but a rank
  // waits at least ten minutes for the others to come to a call.
  std::optional<Seconds> timeout;

  // If the last job on one of the tables did not end cleanly, its rows may be of different steps.
  // Forward then fails with FailedPrecondition, until a checkpoint is restored or unless this is
  // set.
  bool continue_unfinished = false;
  std::string restore;  // A checkpoint to Restore as the trainer is made, or empty.

  // Whether ranks on several hosts may train on a store that has TLS. They send each other keys,
  // rows and gradients without it.
  bool insecure = false;

  // Pinned host memory, allocated as it fills, for the rows that a GPU's cache has no room for.
  // Unset: twice cache_bytes, but at most a quarter of the host's memory for all of its ranks.
  std::optional<uint64_t> host_cache_bytes;
};

// One input of a batch. Any number of them may name the same table. With a CUDA trainer each array
// may be in host or device memory.
struct Feature {
  std::string_view table;  // May be empty if the trainer has only one.
  KeyArray keys;

  // As in TableLookup.
  Pooling pooling = Pooling::kNone;
  OffsetArray offsets;
  std::span<const float> weights;
};

// Features on their way through a Trainer. Their rows stay cached until the last copy of this
// handle is gone and their gradients have been applied.
class Batch {
 public:
  Batch() = default;

 private:
  friend class internal::TrainerCore;
  explicit Batch(std::shared_ptr<internal::BatchState> state) : state_(std::move(state)) {}

  std::shared_ptr<internal::BatchState> state_;
};

struct TrainCallOptions {
  std::optional<Seconds> timeout;  // Unset: the trainer's.
  void* stream = nullptr;          // The cudaStream_t to work on. A CPU trainer ignores it.
};

struct StepOptions {
  // For this step only. A table takes its entry in `table_lrs`, or else `lr`, or else the learning
  // rate that it had when the trainer was made.
  std::optional<double> lr;
  std::map<std::string, double> table_lrs;

  // For mixed precision: gradients are divided by this, and a NaN or an infinity in one, on any
  // rank, makes all ranks skip the step. Unset: such a gradient is an error.
  std::optional<double> loss_scale;
  bool skip = false;  // True on any rank makes all skip, as when dense gradients overflowed.

  std::optional<Seconds> timeout;
  void* stream = nullptr;
};

// A row whose norm is above `max_norm` is scaled down to it.
struct RenormOptions {
  double max_norm = 1;
  double norm_type = 2;  // The p of the p-norm: above 0, or infinity.

  std::optional<Seconds> timeout;
  void* stream = nullptr;
};

enum class StepOutcome : uint8_t { kApplied, kSkipped };

// Of one rank, since it was made.
struct TrainerStats {
  std::string device;   // "cpu" or "cuda:N".
  std::string warning;  // Why "auto" passed over a GPU, if it did.
  uint64_t steps = 0;
  uint64_t skipped_steps = 0;
  uint64_t hits = 0;  // Of the keys that this rank owns, counted once for each rank's batch.
  uint64_t misses = 0;
  uint64_t rows = 0;          // Cached now.
  uint64_t memory_bytes = 0;  // That they take. Above cache_bytes if the live batches need more.
  uint64_t written_rows = 0;  // That the store has acknowledged.
  uint64_t sent_bytes = 0;    // To other ranks.
  Seconds fetching{0};        // Spent in the background on making batches' rows ready.
  Seconds waiting{0};         // Spent by calls on waiting for that.

  // Of a GPU's host tier.
  uint64_t host_hits = 0;  // Among `hits`.
  uint64_t host_rows = 0;  // Not among `rows`.
  uint64_t host_memory_bytes = 0;
};

// Trains tables of any size through a cache in GPU or host memory, alone or as one rank of a
// synchronous job, with the result that one big memory would give. docs/training.md shows how.
//
// All calls but Prefetch and stats are collective: every rank makes them in the same order, with
// the same tables and settings. Bad input on one rank, or ranks that disagree, fail the call on
// every rank and change no row, and the job can go on. After a rank has died or missed a deadline
// it cannot. Evaluate, GradientNorms and Snapshot may also be called by only some ranks: the others
// then take part from within their next call, or with Serve.
//
// Host arrays are done with when a call returns, and device arrays in the order of its stream.
//
// A cheap handle: copies share one trainer. Calls from several threads take turns.
class Trainer {
 public:
  uint32_t rank() const;
  uint32_t world_size() const;

  // Copies the features, and starts to fetch their rows. Call it for coming batches before the
  // Forward of the current one. If the features are wrong, Forward says so, on every rank.
  Batch Prefetch(const std::vector<Feature>& features, const TrainCallOptions& options = {}) const;

  // Gives each feature its `rows`: dim values for each key, or with pooling for each bag. They
  // reflect every step so far, whenever the batch was prefetched. The first Forward takes the
  // tables' write lease.
  absl::Status Forward(const Batch& batch, const ArrayList<RowArray>& rows,
                       const TrainCallOptions& options = {}) const;

  // The same rows, but it takes no lease and Backward cannot follow. While the job has no lease,
  // this reads every row from the store.
  absl::Status Evaluate(const Batch& batch, const ArrayList<RowArray>& rows,
                        const TrainCallOptions& options = {}) const;

  // Copies the gradients of a Forward's rows, which have their shapes, for the next step. Their
  // dtypes and strides are their own.
  absl::Status Backward(const Batch& batch, const ArrayList<ConstRowArray>& gradients,
                        const TrainCallOptions& options = {}) const;

  // As Backward, but it may read the gradients where they lie instead of copying them. They must
  // stay as they are until the next step or Restore has been called and its stream has done that.
  absl::Status BackwardInPlace(const Batch& batch, const ArrayList<ConstRowArray>& gradients,
                               const TrainCallOptions& options = {}) const;

  // The p-norm of the gradient that a Step would now apply, for each table in the order of their
  // names. That is after each key's gradients have been summed, and averaged over the ranks.
  absl::StatusOr<std::vector<double>> GradientNorms(double norm_type = 2,
                                                    const TrainCallOptions& options = {}) const;

  // Changes the batch's rows for good, as torch's `max_norm` does, and so takes the write lease.
  absl::Status Renorm(const Batch& batch, const RenormOptions& options) const;

  // Sums each key's gradients from all ranks' Backward calls since the last step, and takes one
  // optimizer step on its row. A skipped step, or one refused for a NaN, discards them. A row
  // that would overflow is left as it was, with an OutOfRange error, but the others are stepped.
  // A lone rank's step that times out waiting for its GPU may still be taken, and is then not taken
  // again.
  absl::StatusOr<StepOutcome> Step(const StepOptions& options = {}) const;

  // As Step, with the same effect on the rows, but a lone rank does not wait for its GPU. The error
  // for a NaN or an overflow then comes from a later QueueStep, or at the latest from the next Step
  // or call that flushes. That call has still done its own work, and gives the first error of
  // several.
  absl::Status QueueStep(const StepOptions& options = {}) const;

  // Replaces `values` with their mean over the ranks, or their sum without average_gradients. It
  // adds in the order of the ranks, so all get the same bits. For the gradients of dense weights.
  absl::Status AllReduce(std::span<float> values, const TrainCallOptions& options = {}) const;

  // For a rank that has no more batches: takes part in the others' calls, with no keys and zeros
  // for AllReduce, until all have joined. Then `dense_weights` become those of a rank that joined
  // last. The time-out is for each of the others' calls, and one that fails ends this one too.
  absl::Status Join(std::span<float> dense_weights = {},
                    const TrainCallOptions& options = {}) const;

  // When it returns, the store holds every step of every rank, safe from power loss. It goes on for
  // as long as the store takes some rows within each time-out, and loses nothing if it fails.
  absl::Status Flush(const CallOptions& options = {}) const;

  // Flushes, and saves the tables exactly as of the last step. All ranks give the same name and get
  // the same result. The other options count on the lowest rank that has not joined, but each
  // rank's `progress` is called, and can ask for an early end. No `tables` means the trainer's.
  absl::StatusOr<CheckpointInfo> Checkpoint(std::string_view name,
                                            const CheckpointOptions& options = {}) const;

  // A Checkpoint of the trainer's tables that no `keep` deletes, unless its `keep_prefix` asks for
  // that. A rank that has already taken part in the Snapshot of this name gets its outcome at once.
  absl::Status Snapshot(std::string_view name, const CallOptions& options = {}) const;

  // Discards gradients that await a step, does a Release, and restores the tables, with arguments
  // as for Checkpoint. It breaks the lease of an earlier attempt with the same job name. Prefetched
  // batches stay valid, and the tables' learning rates become those of the checkpoint.
  absl::StatusOr<CheckpointInfo> Restore(std::string_view name,
                                         const RestoreOptions& options = {}) const;

  // Restores the trainer's tables if that is safe: if they are empty, or their last job died or was
  // suspended. Otherwise it does nothing if they hold the checkpoint's rows, and fails with
  // FailedPrecondition if they do not. Like Restore, it does a Release first.
  absl::Status Resume(std::string_view name, const CallOptions& options = {}) const;

  // Flushes and gives up the lease, so that others can write to the tables. The next Forward takes
  // the lease again, and sees what they wrote.
  absl::Status Release(const CallOptions& options = {}) const;

  // Flushes, gives up the lease and makes later calls fail. If the store does not take the rows,
  // the trainer stays open. Closing the Store closes it too, and so does letting go of all handles,
  // which can only log a failure.
  absl::Status Close(const CallOptions& options = {}) const;

  // As Close, for a job that an error or a signal has cut short. The next job may go on from these
  // rows, or Resume an earlier checkpoint. It is enough that one rank suspends as the others close.
  absl::Status Suspend(const CallOptions& options = {}) const;

  // For ranks that may be waiting elsewhere, as at a framework's barrier, while one makes a call
  // alone. Another thread of that rank gets the call's number from `awaited_call`, which is 0
  // unless the rank is waiting, and sends it to the others. A thread of each then passes it to
  // Serve. That returns false at once if the call is over, or if the rank is in a call of its own.
  // It uses none of the application's streams.
  uint64_t awaited_call() const;
  absl::StatusOr<bool> Serve(uint64_t call) const;

  TrainerStats stats() const;

 private:
  friend class Store;
  explicit Trainer(std::shared_ptr<internal::TrainerCore> core) : core_(std::move(core)) {}

  std::shared_ptr<internal::TrainerCore> core_;
};

}  // namespace hotrow

#endif  // HOTROW_TRAINER_H_
