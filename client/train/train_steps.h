#ifndef HOTROW_CLIENT_TRAIN_TRAIN_STEPS_H_
#define HOTROW_CLIENT_TRAIN_TRAIN_STEPS_H_

#include <memory>
#include <span>
#include <vector>

#include "client/train/live_batches.h"

namespace hotrow::internal {

// The work of forward passes, backward passes and steps, once the ranks have agreed on them and the
// rows are cached. Owners send the rows of distinct keys, and get back a summed gradient for each.
// They add those up, by backward pass and then by rank, and step their rows. A lone rank
// pools straight from its cache, and after one backward pass sums and steps in one go.
//
// An error is this rank's alone. One thread at a time.
class TrainSteps {
 public:
  // The gradients of all passes for this rank's rows, as a batch that has yet to be summed.
  struct Merged {
    DeviceBatch* batch;
    Gradients gradients;
    SteppedRows rows;
  };

  TrainSteps(TrainDevice& device, RankGroup& group, CachedRows& rows, RowPipeline& pipeline,
             std::span<const TableInfo> tables);

  // Arrays are in the order of the batch's parts.
  absl::Status Forward(const CallBatches& batches, std::span<const RowArray> results,
                       const Turn& turn);
  // With `may_borrow`, the gradients stay as they are until they have been used up or discarded.
  absl::Status Backward(CallBatches batches, std::span<const ConstRowArray> gradients,
                        bool may_borrow, const Turn& turn);

  // Gets the cache ready for a step on these batches alone, while a failure can still be retried.
  absl::Status PrepareStep(const CallBatches& batches, Deadline deadline);

  // Scales down those of this rank's rows that the batches use and whose norm is above `max_norm`.
  absl::Status Renorm(const CallBatches& batches, double max_norm, double norm_type,
                      const Turn& turn);

  // By table, of the summed gradients of this rank's rows. The gradients stay.
  absl::StatusOr<std::vector<double>> GradientNorms(double norm_type, const Turn& turn);

  bool has_gradients() const { return !passes_.empty(); }
  void DiscardGradients() { passes_.clear(); }

  // A step is these in turn. There must be gradients, and only the last uses them up.
  absl::StatusOr<Merged> Merge(const Turn& turn);
  // Whether the cache may not be ready, as only each pass alone was prepared. All ranks say alike.
  bool needs_preparing() const { return passes_.size() > 1 && cache_.commits_steps(); }
  absl::Status PrepareStep(const Merged& merged, Deadline deadline);
  absl::Status Step(const Merged& merged, std::span<const double> lrs, float divisor,
                    const Turn& turn);

 private:
  // One side of an exchange: where each rank's floats lie in a buffer.
  struct Shares {
    std::vector<size_t> floats;
    std::vector<float*> starts;

    size_t total() const;
    void PlaceAt(float* buffer);
  };

  struct Pass : CallBatches {
    std::vector<ConstRowArray> borrowed;  // Empty if the gradients were copied.
  };

  // What this rank asks of each owner for its own batch, and what each rank asks of this one.
  Shares Asked(const OwnBatch* batch, std::span<const uint32_t> widths) const;
  static Shares Owned(const CallBatches& batches, std::span<const uint32_t> widths);
  // The values of the claim's rows, side by side from `packed` on. Only within RowCache::Use.
  absl::Status AddValueRuns(Claim& claim, float* packed, StreamHandle stream,
                            std::vector<RowRun>& runs);
  Gradients GradientsOf(size_t pass) const;
  absl::Status ProvideSpares(std::span<const uint64_t> counts, Deadline deadline);
  absl::Status Swap(const Shares& out, const Shares& in, const Turn& turn);

  absl::Status SendGradients(size_t pass, const Shares& in, const Turn& turn);

  TrainDevice& device_;
  RankGroup& group_;
  CachedRows& rows_;
  RowCache& cache_ = rows_.cache();
  RowPipeline& pipeline_;
  const std::span<const TableInfo> tables_;
  std::vector<uint32_t> value_words_;
  std::vector<uint32_t> dims_;

  std::vector<Pass> passes_;
  std::vector<ScratchBuffer> kept_;  // The copied gradients of each pass.
  ScratchBuffer asked_{device_};
  ScratchBuffer owned_{device_};
  std::vector<float> on_host_;           // What norms are taken of.
  std::unique_ptr<DeviceBatch> merged_;  // Of the keys that the passes have asked of this rank.
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_TRAIN_STEPS_H_
