// A worker's cache while another process writes: how soon it shows a write, and how much slower its
// lookups are.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <future>

#include "bench/benchmarks.h"
#include "bench/updater.h"

namespace hotrow::bench {
namespace {

constexpr size_t kUpdatesPerSecond = 100'000;
constexpr Clock::duration kLookupInterval = std::chrono::milliseconds(1);

// A table whose cache has been warmed, and the keys that go on from there.
struct WarmTable : ServedTable {
  explicit WarmTable(size_t shrink) : ServedTable(shrink) {
    LookUpAll(cache, zipf.NextKeys(kWarmingLookups / shrink));
  }

  std::vector<Key> KeysDuring(const UpdatePlan& plan) {
    return zipf.NextKeys(plan.DueAfter(plan.batches) / kLookupInterval * kServingBatch);
  }

  Zipf zipf{rows, /*seed=*/1};
};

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
std::string DescribeUpdates(const UpdatePlan& plan, Updater& updater, uint64_t refreshed) {
  const double late_ms =
      Milliseconds(updater.Finish().back() - updater.start() - plan.DueAfter(plan.batches - 1));
  const auto written = static_cast<double>(plan.batches * plan.batch_rows);
  return fmt::format(
      "{:.0f} updates a second, {:.0f}% of them refreshed in the cache",
      1000 * written / (Milliseconds(plan.interval() * (plan.batches - 1)) + late_ms),
      100 * static_cast<double>(refreshed) / written);
}

// Adds two measurements. The p99 of all lookups is the one that users see, but a few stalls of the
// machine decide it, for better or worse. That of the median slice shows what updates always cost.
void CompareSlices(WarmTable& served, const UpdatePlan& plan, Results& results) {
  const std::vector<Key> keys = served.KeysDuring(plan);
  const uint64_t refreshed_before = served.cache.stats().refreshed;
  Updater updater(served.server.target(), plan);
  const std::vector<double> latencies = LookUpOnSchedule(served.cache, keys, updater.start());
  std::vector<std::vector<double>> slices(2 * plan.batches / plan.batches_per_slice);
  for (size_t batch = 0; batch < latencies.size(); ++batch) {
    const Clock::duration length = plan.interval() * plan.batches_per_slice;
    const size_t slice = kLookupInterval * batch / length;
    // What updates leave behind must not raise the baseline.
    if (slice % 2 == 1 && kLookupInterval * batch % length < length / 5) continue;
    slices.at(slice).push_back(latencies[batch]);
  }
  std::array<std::vector<double>, 2> all;  // With updates, and without.
  std::array<std::vector<double>, 2> p99s;
  for (size_t i = 0; i < slices.size(); ++i) {
    all[i % 2].insert(all[i % 2].end(), slices[i].begin(), slices[i].end());
    p99s[i % 2].push_back(Percentile(slices[i], 99));
  }
  const auto add = [&](std::string_view which, const auto& values, double percent,
                       const std::string& more) {
    const double with = Percentile(values[0], percent);
    const double without = Percentile(values[1], percent);
    results.measurements.push_back(
        {fmt::format("lookup p99 with 100,000 updates a second in writes of {}, over none: {}",
                     plan.batch_rows, which),
         with / without, 1.5, fmt::format("{:.3f} and {:.3f} ms; {}", with, without, more)});
  };
  add("all lookups", all, 99,
      DescribeUpdates(plan, updater, served.cache.stats().refreshed - refreshed_before));
  add("median slice", p99s, 50,
      fmt::format("median lookups {:.3f} and {:.3f} ms", Percentile(all[0], 50),
                  Percentile(all[1], 50)));
}

}  // namespace

Results UpdateVisibility(size_t shrink) {
  WarmTable served(shrink);
  const UpdatePlan plan = {served.rows, kUpdatesPerSecond, kServingBatch, 1000 / shrink};
  const Clock::duration length = plan.DueAfter(plan.batches);
  const std::vector<Key> keys = served.KeysDuring(plan);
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
  return {.measurements = {
              {"ms until an acknowledged write shows in another process's cache, at p99",
               Percentile(delays, 99), 10,
               fmt::format("median {:.2f}, longest {:.2f}; {}", Percentile(delays, 50),
                           Percentile(delays, 100),
                           DescribeUpdates(plan, updater, served.cache.stats().refreshed))}}};
}

Results LookupsUnderUpdates(size_t shrink) {
  WarmTable served(shrink);
  const size_t slices = shrink == 1 ? 15 : 1;
  const size_t rows_per_slice = (shrink == 1 ? 50 : 5) * kServingBatch;
  Results results;
  for (const size_t batch_rows : {kServingBatch, kServingBatch / 8}) {
    const size_t per_slice = rows_per_slice / batch_rows;
    CompareSlices(served,
                  {served.rows, kUpdatesPerSecond, batch_rows, slices * per_slice, per_slice},
                  results);
  }
  return results;
}

}  // namespace hotrow::bench
