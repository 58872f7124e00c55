#ifndef HOTROW_EXAMPLES_RECOMMENDER_WORKER_H_
#define HOTROW_EXAMPLES_RECOMMENDER_WORKER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "examples/recommender/ratings.h"
#include "hotrow/hotrow.h"

namespace recommender {

// A table needs no size and no list of keys: a key that was never written has its initial row.
absl::StatusOr<hotrow::Table> CreateTable(const hotrow::Store& store, std::string_view name);

struct WorkerOptions {
  std::string target;
  uint32_t rank = 0;
  uint32_t workers = 1;
  bool async = false;
  uint64_t cache_bytes = 0;
};

// Trains on an equal share of every batch, in one of the two ways. Synchronous workers are the
// ranks of one job. Asynchronous ones know nothing of each other.
class Worker {
 public:
  static absl::StatusOr<Worker> Start(const Dataset& data, const WorkerOptions& options);

  // Returns the training error: of all the workers, or if they are asynchronous of this one.
  absl::StatusOr<double> TrainEpoch() const;
  // Once this has returned on every worker, the store has all their steps.
  absl::Status Finish() const { return trainer_ ? trainer_->Close() : absl::OkStatus(); }

  // Unset for an asynchronous worker, which has no cache.
  std::optional<hotrow::TrainerStats> stats() const {
    return trainer_ ? std::optional(trainer_->stats()) : std::nullopt;
  }

 private:
  Worker(const Dataset& data, hotrow::Table users, hotrow::Table items)
      : data_(data), users_(std::move(users)), items_(std::move(items)) {}

  absl::StatusOr<double> StepThroughEpoch() const;
  absl::StatusOr<double> PushThroughEpoch() const;

  const Dataset& data_;
  hotrow::Table users_;
  hotrow::Table items_;
  std::vector<Batch> share_;
  std::optional<hotrow::Trainer> trainer_;
};

}  // namespace recommender

#endif  // HOTROW_EXAMPLES_RECOMMENDER_WORKER_H_
