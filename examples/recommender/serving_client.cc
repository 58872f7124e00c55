#include "examples/recommender/serving_client.h"

#include <chrono>
#include <thread>

#include "common/status_macros.h"
#include "examples/recommender/model.h"

namespace recommender {
namespace {

constexpr hotrow::Seconds kMaxStaleness{0.5};
constexpr hotrow::Seconds kPauseBetweenRequests{0.02};

}  // namespace

absl::StatusOr<std::unique_ptr<ServingClient>> ServingClient::Start(const std::string& target,
                                                                    const Dataset& data,
                                                                    uint64_t cache_bytes) {
  HOTROW_ASSIGN_OR_RETURN(const hotrow::Store store, hotrow::Store::Open(target));
  const hotrow::CacheOptions options = {
      .size_bytes = cache_bytes, .device = "auto", .max_staleness = kMaxStaleness};
  HOTROW_ASSIGN_OR_RETURN(hotrow::Cache cache, store.CreateCache({"users", "items"}, options));
  return std::unique_ptr<ServingClient>(new ServingClient(std::move(cache), data));
}

ServingClient::ServingClient(hotrow::Cache cache, const Dataset& data)
    : cache_(std::move(cache)),
      data_(data),
      result_(std::async(std::launch::async, [this] { return Serve(); })) {}

absl::StatusOr<ServingClient::Result> ServingClient::Finish() {
  stopping_ = true;
  HOTROW_ASSIGN_OR_RETURN(Result result, result_.get());
  std::this_thread::sleep_for(kMaxStaleness);
  double squared_error = 0;
  for (const Batch& batch : data_.held_out) {
    HOTROW_ASSIGN_OR_RETURN(const double batch_error, Score(batch));
    squared_error += batch_error;
  }
  result.rmse = Rmse(data_, data_.held_out, squared_error);
  result.cache = cache_.stats();
  return result;
}

absl::StatusOr<double> ServingClient::Score(const Batch& batch) const {
  std::vector<float> user_rows(batch.users.size() * kDim);
  std::vector<float> item_rows(batch.items.size() * kDim);
  HOTROW_RETURN_IF_ERROR(
      cache_.LookupMany({{"users", batch.users, user_rows}, {"items", batch.items, item_rows}}));
  return Evaluate(batch, user_rows, item_rows).squared_error;
}

absl::StatusOr<ServingClient::Result> ServingClient::Serve() const {
  hotrow::Seconds busy{0};
  for (size_t request = 0; request == 0 || !stopping_; ++request) {
    const auto start = std::chrono::steady_clock::now();
    HOTROW_RETURN_IF_ERROR(Score(data_.held_out[request % data_.held_out.size()]).status());
    busy += std::chrono::steady_clock::now() - start;
    std::this_thread::sleep_for(kPauseBetweenRequests);
  }
  const hotrow::CacheStats stats = cache_.stats();
  return Result{.keys_per_second = (stats.hits + stats.misses) / busy.count()};
}

}  // namespace recommender
