#include "examples/inference/worker.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <optional>
#include <thread>

#include "common/status_macros.h"
#include "examples/inference/model.h"

namespace inference {
namespace {

using Clock = std::chrono::steady_clock;

struct Request {
  hotrow::Key user;
  std::vector<hotrow::Key> tags;
  std::vector<hotrow::Key> candidates;
};

// The best of the candidates that have a row.
absl::StatusOr<std::optional<hotrow::Key>> Rank(const hotrow::Cache& cache,
                                                const Request& request) {
  const int64_t one_bag[] = {0};
  std::vector<float> user(kDim), tags(kDim), items(request.candidates.size() * kDim);
  std::vector<uint8_t> found(request.candidates.size());
  // A new user adds nothing to the tags. A row that cannot be had in time does not fail the
  // request.
  HOTROW_RETURN_IF_ERROR(cache.LookupMany(
      {{.table = kUsers, .keys = {&request.user, 1}, .rows = user},
       {.table = kTags,
        .keys = request.tags,
        .rows = tags,
        .pooling = hotrow::Pooling::kMean,
        .offsets = one_bag},
       {.table = kItems, .keys = request.candidates, .rows = items, .found = found}},
      {.timeout = hotrow::Seconds(0.05),
       .unknown = hotrow::UnknownKeys::kZeros,
       .misses = hotrow::Misses::kFetchOrMask}));

  std::optional<hotrow::Key> best;
  float best_score = 0;
  for (size_t i = 0; i < found.size(); ++i) {
    float score = 0;
    for (uint32_t c = 0; c < kDim; ++c) score += (user[c] + tags[c]) * items[i * kDim + c];
    if (found[i] == 0 || (best && score <= best_score)) continue;
    best = request.candidates[i];
    best_score = score;
  }
  return best;
}

absl::Status ServeFor(const hotrow::Cache& cache, hotrow::Seconds duration,
                      std::mt19937_64& random) {
  const hotrow::CacheStats before = cache.stats();
  std::vector<hotrow::Seconds> times;
  size_t answered = 0;
  for (const auto start = Clock::now(); times.empty() || Clock::now() - start < duration;) {
    // Some users are newer than the model.
    const Request request = {PopularKeys(1, 2 * kKeysPerTable, random)[0],
                             PopularKeys(10, kKeysPerTable, random),
                             PopularKeys(200, kKeysPerTable, random)};
    const auto asked = Clock::now();
    HOTROW_ASSIGN_OR_RETURN(const std::optional<hotrow::Key> best, Rank(cache, request));
    times.emplace_back(Clock::now() - asked);
    answered += best ? 1 : 0;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  std::ranges::sort(times);
  const hotrow::CacheStats now = cache.stats();
  const uint64_t hits = now.hits - before.hits;
  fmt::print("answered {} of {}, p99 {:.2f} ms; {:.1f}% hits; refreshed {}, stale {}, masked {}\n",
             answered, times.size(), 1000 * times[times.size() * 99 / 100].count(),
             100.0 * hits / (hits + now.misses - before.misses), now.refreshed - before.refreshed,
             now.stale - before.stale, now.masked - before.masked);
  std::fflush(stdout);
  return absl::OkStatus();
}

}  // namespace

absl::Status Serve(const hotrow::Store& store, hotrow::Seconds duration,
                   const std::string& hot_keys) {
  // Rows are at most half a second old. While the store is away, ten minutes is better than
  // nothing.
  HOTROW_ASSIGN_OR_RETURN(
      const hotrow::Cache cache,
      store.CreateCache({kUsers, kItems, kTags}, {.size_bytes = 4 * hotrow::kMiB,
                                                  .max_staleness = hotrow::Seconds(0.5),
                                                  .outage_staleness = std::chrono::minutes(10)}));
  fmt::print("Serving on {}\n", cache.stats().device);
  if (!hot_keys.empty()) {
    const absl::StatusOr<uint64_t> loaded = cache.Preload(hot_keys);
    // Only a file that is absent may be written over unread.
    if (!loaded.ok() && !absl::IsNotFound(loaded.status())) return loaded.status();
    fmt::print("Preloaded {} keys\n", loaded.value_or(0));
  }

  std::mt19937_64 random(std::random_device{}());
  for (constexpr hotrow::Seconds kPeriod(1); duration.count() > 0; duration -= kPeriod) {
    HOTROW_RETURN_IF_ERROR(ServeFor(cache, std::min(duration, kPeriod), random));
  }
  if (hot_keys.empty()) return absl::OkStatus();
  HOTROW_ASSIGN_OR_RETURN(const uint64_t saved, cache.SaveHotKeys(hot_keys));
  fmt::print("Saved {} keys\n", saved);
  return absl::OkStatus();
}

}  // namespace inference
