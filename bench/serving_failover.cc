// A fleet of workers, each with its own connections and cache, while a node of the cluster dies.

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <future>
#include <list>

#include "bench/benchmarks.h"
#include "bench/updater.h"
#include "tests/support/local_cluster.h"

namespace hotrow::bench {
namespace {

constexpr std::array<std::string_view, 3> kPhases = {"before", "during", "after"};
constexpr int kFleetNodes = 3;  // The last one dies.

// How often each worker looks up a batch, and how often the servers' load is sampled.
constexpr Clock::duration kWorkerInterval = std::chrono::milliseconds(500);

constexpr Seconds kFailoverTarget{5};

struct Worker {
  Worker(const std::string& target, const CacheOptions& options)
      : cache(Checked(Checked(Checked(Store::Open(target)).GetTable("t")).CreateCache(options))) {}

  // A batch that is held up makes the next ones late, and that counts against them.
  void Run(Clock::time_point start) {
    std::vector<float> rows(kServingBatch * kDim);
    for (size_t batch = 0; batch < keys.size() / kServingBatch; ++batch) {
      const Clock::time_point due = start + kWorkerInterval * batch;
      SleepExactlyUntil(due);
      const bool ok = cache.Lookup(BatchOf(keys, batch), rows, {.timeout = kFailoverTarget}).ok();
      latencies.push_back(Milliseconds(Clock::now() - due));
      failed.push_back(!ok);
      if (ok) CheckVersionedRows(BatchOf(keys, batch).first(64), rows);
    }
  }

  Cache cache;
  std::vector<Key> keys;
  std::vector<double> latencies;
  std::vector<bool> failed;
};

// Totals since the start.
struct LoadSample {
  double survivors_cpu_s = 0;
  double victim_cpu_s = 0;
  double rows_fetched = 0;  // By all caches, for misses and refreshes.
  double misses = 0;
};

LoadSample SampleLoad(test::LocalCluster& nodes, const std::list<Worker>& workers) {
  LoadSample sample;
  for (int node = 0; node < kFleetNodes; ++node) {
    if (!nodes.node(node).started()) continue;
    (node + 1 < kFleetNodes ? sample.survivors_cpu_s : sample.victim_cpu_s) +=
        nodes.node(node).process().CpuSeconds();
  }
  for (const Worker& worker : workers) {
    const CacheStats stats = worker.cache.stats();
    sample.rows_fetched += static_cast<double>(stats.misses + stats.refreshed);
    sample.misses += static_cast<double>(stats.misses);
  }
  return sample;
}

double PerSecond(std::span<const LoadSample> samples, double LoadSample::*total) {
  return 1000 * (samples.back().*total - samples.front().*total) /
         Milliseconds(kWorkerInterval * (samples.size() - 1));
}

double PeakPerSecond(std::span<const LoadSample> samples, double LoadSample::*total) {
  double peak = 0;
  for (size_t i = 0; i + 1 < samples.size(); ++i) {
    peak = std::max(peak, PerSecond(samples.subspan(i, 2), total));
  }
  return peak;
}

Results ReportFleet(const std::list<Worker>& workers, std::span<const LoadSample> samples,
                    const OverloadCounts& overload) {
  constexpr auto kCpu = &LoadSample::survivors_cpu_s;
  constexpr auto kRows = &LoadSample::rows_fetched;
  const size_t steps = (samples.size() - 1) / kPhases.size();
  Results results;
  size_t all_failed = 0;
  for (size_t phase = 0; phase < kPhases.size(); ++phase) {
    std::vector<double> latencies;
    size_t failed = 0;
    for (const Worker& worker : workers) {
      for (size_t batch = phase * steps; batch < (phase + 1) * steps; ++batch) {
        latencies.push_back(worker.latencies[batch]);
        failed += worker.failed[batch] ? 1 : 0;
      }
    }
    all_failed += failed;
    const std::span<const LoadSample> load = samples.subspan(phase * steps, steps + 1);
    results.measurements.push_back(
        {fmt::format("ms of lookup p99 for {} subscribers, {} a node's death", workers.size(),
                     kPhases[phase]),
         Percentile(latencies, 99), std::nullopt,
         fmt::format(
             "median {:.2f}; {} of {} failed; the survivors use {:.2f} cores (peak {:.2f}), "
             "and the caches fetch {:.0f} rows a second (peak {:.0f})",
             Percentile(latencies, 50), failed, latencies.size(), PerSecond(load, kCpu),
             PeakPerSecond(load, kCpu), PerSecond(load, kRows), PeakPerSecond(load, kRows))});
  }
  results.measurements.push_back({"lookups that failed", static_cast<double>(all_failed), 0,
                                  fmt::format("the survivors refused {} calls and dropped {}",
                                              overload.refused, overload.dropped)});

  // The survivors must take over the victim's share. A stampede is what comes on top of that.
  const std::span<const LoadSample> before = samples.first(steps + 1);
  const std::span<const LoadSample> during = samples.subspan(steps, steps + 1);
  const double all_cores = PerSecond(before, kCpu) + PerSecond(before, &LoadSample::victim_cpu_s);
  results.measurements.push_back(
      {"the survivors' CPU time during it, over that of all nodes before",
       PerSecond(during, kCpu) / all_cores, 1.5, fmt::format("{:.2f} cores before", all_cores)});
  // During it, lookups bypass the shards that are not fresh. Caches that had lost their rows would
  // go on missing afterwards.
  const auto misses = [](std::span<const LoadSample> phase) {
    return PerSecond(phase, &LoadSample::misses);
  };
  results.measurements.push_back({"the caches' misses after it, over those before",
                                  misses(samples.last(steps + 1)) / misses(before), 1.5,
                                  fmt::format("{:.0f} a second before, and {:.0f} during it",
                                              misses(before), misses(during))});
  return results;
}

// Each worker has a few connections to each node.
void AllowManySockets() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

Results Subscribers(size_t shrink) {
  const size_t rows = kServingRows / shrink;
  const size_t count = shrink == 1 ? 200 : 4;
  const size_t steps = shrink == 1 ? 10 : 1;  // In each phase.
  const size_t all_steps = steps * kPhases.size();
  AllowManySockets();
  const test::TempDir directory;
  test::LocalCluster nodes(directory.path(), kFleetNodes, {"--memory", "1GiB", "--replicas", "2"});
  nodes.AwaitHealthy();
  const Store store = Checked(Store::Open(nodes.target()));
  Checked(Checked(store.GetCluster()).Rebalance());
  const CacheOptions options = TenthOf(LoadVersionedTable(store, rows), rows);

  Zipf zipf(rows, /*seed=*/1);
  const std::string hot_keys = directory / "hot.keys";
  {
    const Worker veteran(nodes.target(), options);
    LookUpAll(veteran.cache, zipf.NextKeys(kWarmingLookups / shrink));
    Checked(veteran.cache.SaveHotKeys(hot_keys));
  }
  std::list<Worker> workers;
  while (workers.size() < count) {
    Worker& worker = workers.emplace_back(nodes.target(), options);
    Checked(worker.cache.Preload(hot_keys));
    worker.keys = zipf.NextKeys(all_steps * kServingBatch);
  }

  Updater updater(nodes.target(), {rows, 2 * kServingBatch, kServingBatch, all_steps});
  std::vector<std::future<void>> running;
  for (Worker& worker : workers) {
    const Clock::time_point start = updater.start() + kWorkerInterval * running.size() / count;
    running.push_back(std::async(std::launch::async, [&worker, start] { worker.Run(start); }));
  }
  std::vector<LoadSample> samples;
  for (size_t step = 0; step <= all_steps; ++step) {
    SleepExactlyUntil(updater.start() + kWorkerInterval * step);
    samples.push_back(SampleLoad(nodes, workers));
    if (step == steps) nodes.node(kFleetNodes - 1).Kill();
  }
  for (std::future<void>& worker : running) worker.get();
  updater.Finish();
  Results results = ReportFleet(workers, samples, Checked(store.GetStatus()).overload);
  // Closing a cache waits for its polls, so they all close at once.
  running.clear();
  for (Worker& worker : workers) {
    running.push_back(std::async(std::launch::async,
                                 [&worker] { const Cache closing = std::move(worker.cache); }));
  }
  return results;
}

}  // namespace hotrow::bench
