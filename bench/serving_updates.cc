// A worker's cache while another process writes: how soon it shows a write, and how much slower its
// lookups are.

#include <fmt/core.h>

#include <algorithm>
#include <future>

#include "bench/benchmarks.h"
#include "bench/updater.h"

namespace hotrow::bench {
namespace {

constexpr size_t kUpdatesPerSecond = 100'000;
constexpr Clock::duration kLookupInterval = std::chrono::milliseconds(1);

// Draws keys for lookups that last this long.
std::vector<Key> WarmAndDrawKeys(const ServedTable& served, size_t shrink, Clock::duration length) {
  Zipf zipf(served.rows, /*seed=*/1);
  LookUpAll(served.cache, zipf.NextKeys(kWarmingLookups / shrink));
  return zipf.NextKeys(length / kLookupInterval * kServingBatch);
}

// Returns each batch's milliseconds from when it was due, so a delay counts against all that it
// holds up.
std::vector<double> LookUpOnSchedule(const Cache& cache, std::span<const Key> keys,
                                     Clock::time_point start) {
  constexpr size_t kCheckedRows = 16;
  std::vector<double> latencies(keys.size() / kServingBatch);
  std::vector<float> rows(kServingBatch * kDim);
  for (size_t batch = 0; batch < latencies.size(); ++batch) {
    const Clock::time_point due = start + kLookupInterval * batch;
    SleepExactlyUntil(due);
    Check(cache.Lookup(BatchOf(keys, batch), rows));
    latencies[batch] = Milliseconds(Clock::now() - due);
    CheckVersionedRows(BatchOf(keys, batch).first(kCheckedRows), rows);
  }
  return latencies;
}

// When the cache first showed each batch in all of the rows that every batch writes.
std::vector<Clock::time_point> WatchForBatches(const Cache& cache, size_t batches,
                                               Clock::time_point give_up) {
  std::vector<Key> keys(UpdatePlan::kAlwaysUpdated);
  for (size_t row = 0; row < keys.size(); ++row) keys[row] = KeyOfRow(row);
  std::vector<float> rows(keys.size() * kDim);
  std::vector<Clock::time_point> seen;
  while (seen.size() < batches) {
    if (Clock::now() > give_up) throw std::runtime_error("a write never showed in the cache");
    SleepExactlyUntil(Clock::now() + std::chrono::microseconds(200));
    Check(cache.Lookup(keys, rows));
    uint32_t oldest = UINT32_MAX;
    for (size_t i = 0; i < keys.size(); ++i) {
      oldest = std::min(oldest, CheckedVersion(keys[i], &rows[i * kDim]));
    }
    if (oldest < seen.size()) throw std::runtime_error("a row went back in time");
    seen.resize(oldest, Clock::now());
  }
  return seen;
}

// The load that there really was.
std::string DescribeUpdates(const UpdatePlan& plan, Updater& updater, const Cache& cache) {
  const double late_ms =
      Milliseconds(updater.Finish().back() - updater.start() - plan.DueAfter(plan.batches - 1));
  const auto written = static_cast<double>(plan.batches * kServingBatch);
  return fmt::format(
      "{:.0f} updates a second, {:.0f}% of them refreshed in the cache",
      1000 * written / (Milliseconds(plan.interval() * (plan.batches - 1)) + late_ms),
      100 * static_cast<double>(cache.stats().refreshed) / written);
}

}  // namespace

Results UpdateVisibility(size_t shrink) {
  const ServedTable served(shrink);
  const UpdatePlan plan = {served.rows, kUpdatesPerSecond, 1500 / shrink};
  const Clock::duration length = plan.DueAfter(plan.batches);
  const std::vector<Key> keys = WarmAndDrawKeys(served, shrink, length);
  Updater updater(served.server.target(), plan);
  auto lookups = std::async(std::launch::async,
                            [&] { LookUpOnSchedule(served.cache, keys, updater.start()); });
  const std::vector<Clock::time_point> seen = WatchForBatches(
      served.cache, plan.batches, updater.start() + length + std::chrono::minutes(1));
  lookups.get();
  const std::vector<Clock::time_point> acknowledged = updater.Finish();
  std::vector<double> delays(seen.size());
  for (size_t i = 0; i < seen.size(); ++i) {
    delays[i] = std::max(0.0, Milliseconds(seen[i] - acknowledged.at(i)));
  }
  return {
      .measurements = {
          {"ms until an acknowledged write shows in another process's cache, at p99",
           Percentile(delays, 99), 10,
           fmt::format("median {:.2f}, longest {:.2f}; {}", Percentile(delays, 50),
                       Percentile(delays, 100), DescribeUpdates(plan, updater, served.cache))}}};
}

Results LookupsUnderUpdates(size_t shrink) {
  const ServedTable served(shrink);
  const size_t slices = shrink == 1 ? 30 : 2;
  const size_t per_slice = shrink == 1 ? 50 : 5;
  const UpdatePlan plan = {served.rows, kUpdatesPerSecond, slices * per_slice, per_slice};
  const std::vector<Key> keys = WarmAndDrawKeys(served, shrink, plan.DueAfter(plan.batches));
  Updater updater(served.server.target(), plan);
  const std::vector<double> latencies = LookUpOnSchedule(served.cache, keys, updater.start());
  std::vector<double> with;
  std::vector<double> without;
  for (size_t batch = 0; batch < latencies.size(); ++batch) {
    const bool updating = kLookupInterval * batch / (plan.interval() * per_slice) % 2 == 0;
    (updating ? with : without).push_back(latencies[batch]);
  }
  return {.measurements = {{"lookup p99 with 100,000 updates a second, over that without",
                            Percentile(with, 99) / Percentile(without, 99), 1.5,
                            fmt::format("{:.3f} and {:.3f} ms; medians {:.3f} and {:.3f} ms; {}",
                                        Percentile(with, 99), Percentile(without, 99),
                                        Percentile(with, 50), Percentile(without, 50),
                                        DescribeUpdates(plan, updater, served.cache))}}};
}

}  // namespace hotrow::bench
