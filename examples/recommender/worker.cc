#include "examples/recommender/worker.h"

#include "common/status_macros.h"
#include "examples/recommender/model.h"

namespace recommender {
namespace {

Batch ShareOf(const Batch& batch, uint32_t rank, uint32_t workers) {
  const auto slice = [&](const auto& column) {
    // Rounded up, so that worker 0 has some of every batch.
    const auto bound = [&](size_t n) {
      return column.begin() + (column.size() * n + workers - 1) / workers;
    };
    return std::vector(bound(rank), bound(rank + 1));
  };
  return {slice(batch.users), slice(batch.items), slice(batch.values)};
}

// NCCL needs a GPU for each rank.
std::string DeviceFor(const hotrow::Table& table, const WorkerOptions& options) {
  if (options.workers == 1) return "auto";
  const std::string last = "cuda:" + std::to_string(options.workers - 1);
  const bool enough = table.CreateCache({.size_bytes = hotrow::kMiB, .device = last}).ok();
  return enough ? "cuda:" + std::to_string(options.rank) : "cpu";
}

}  // namespace

absl::StatusOr<hotrow::Table> CreateTable(const hotrow::Store& store, std::string_view name) {
  return store.CreateTable(name, {.dim = kDim,
                                  .optimizer = hotrow::Optimizer::kAdagrad,
                                  .lr = 0.1,
                                  .initial_accumulator = 0.1});
}

absl::StatusOr<Worker> Worker::Start(const Dataset& data, const WorkerOptions& options) {
  HOTROW_ASSIGN_OR_RETURN(const hotrow::Store store, hotrow::Store::Open(options.target));
  HOTROW_ASSIGN_OR_RETURN(const hotrow::Table users, CreateTable(store, "users"));
  HOTROW_ASSIGN_OR_RETURN(const hotrow::Table items, CreateTable(store, "items"));
  Worker worker(data, users, items);
  for (const Batch& batch : data.training) {
    worker.share_.push_back(ShareOf(batch, options.rank, options.workers));
  }
  if (options.async) return worker;
  // The loss is a sum over the batch, so the workers' gradients are summed too.
  const hotrow::TrainerOptions job = {.cache_bytes = options.cache_bytes,
                                      .device = DeviceFor(users, options),
                                      .publish_interval = hotrow::Seconds(0.1),
                                      .rank = options.rank,
                                      .world_size = options.workers,
                                      .average_gradients = false,
                                      .job = "recommender"};
  HOTROW_ASSIGN_OR_RETURN(worker.trainer_, store.CreateTrainer({"users", "items"}, job));
  return worker;
}

absl::StatusOr<double> Worker::TrainEpoch() const {
  return trainer_ ? StepThroughEpoch() : PushThroughEpoch();
}

// Adagrad runs in the workers' caches, while the next batch's rows are fetched.
absl::StatusOr<double> Worker::StepThroughEpoch() const {
  const auto prefetch = [&](size_t i) {
    if (i == share_.size()) return hotrow::Batch();
    return trainer_->Prefetch({{"users", share_[i].users}, {"items", share_[i].items}});
  };
  double squared_error = 0;
  hotrow::Batch next = prefetch(0);
  for (size_t i = 0; i < share_.size(); ++i) {
    const hotrow::Batch batch = std::exchange(next, prefetch(i + 1));
    std::vector<float> user_rows(share_[i].users.size() * kDim);
    std::vector<float> item_rows(share_[i].items.size() * kDim);
    HOTROW_RETURN_IF_ERROR(trainer_->Forward(batch, {user_rows, item_rows}));
    const Fit fit = Evaluate(share_[i], user_rows, item_rows);
    HOTROW_RETURN_IF_ERROR(trainer_->Backward(batch, {fit.user_gradients, fit.item_gradients}));
    HOTROW_RETURN_IF_ERROR(trainer_->Step().status());
    squared_error += fit.squared_error;
  }
  auto total = static_cast<float>(squared_error);
  HOTROW_RETURN_IF_ERROR(trainer_->AllReduce({&total, 1}));
  return Rmse(data_, data_.training, total);
}

// The server applies Adagrad and keeps its state.
absl::StatusOr<double> Worker::PushThroughEpoch() const {
  double squared_error = 0;
  for (const Batch& batch : share_) {
    HOTROW_ASSIGN_OR_RETURN(const std::vector<float> user_rows, users_.Lookup(batch.users));
    HOTROW_ASSIGN_OR_RETURN(const std::vector<float> item_rows, items_.Lookup(batch.items));
    const Fit fit = Evaluate(batch, user_rows, item_rows);
    HOTROW_RETURN_IF_ERROR(users_.Push(batch.users, fit.user_gradients));
    HOTROW_RETURN_IF_ERROR(items_.Push(batch.items, fit.item_gradients));
    squared_error += fit.squared_error;
  }
  return Rmse(data_, share_, squared_error);
}

}  // namespace recommender
