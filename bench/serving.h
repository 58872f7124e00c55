// What the benchmarks of the worker cache share.

#ifndef HOTROW_BENCH_SERVING_H_
#define HOTROW_BENCH_SERVING_H_

#include <chrono>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "absl/random/discrete_distribution.h"
#include "bench/workload.h"
#include "tests/support/process.h"
#include "tests/support/temp_dir.h"

namespace hotrow::bench {

// On Linux it is the same in every process.
using Clock = std::chrono::steady_clock;

inline constexpr size_t kServingRows = 1'000'000;
inline constexpr size_t kServingBatch = 1024;
inline constexpr size_t kWarmingLookups = 10'000'000;

// Draws rows by Zipf's law with exponent 1.05. Row 0 is the most frequent.
class Zipf {
 public:
  Zipf(size_t rows, uint64_t seed);

  uint32_t NextRow() { return distribution_(random_); }
  // Whole batches of keys, as many as make up at least `count`.
  std::vector<Key> NextKeys(size_t count);

 private:
  absl::discrete_distribution<uint32_t> distribution_;
  std::mt19937_64 random_;
};

inline std::span<const Key> BatchOf(std::span<const Key> keys, size_t number) {
  return keys.subspan(number * kServingBatch % keys.size(), kServingBatch);
}

// These rows tell their version, so that they can be checked while they change.
void MakeVersionedRow(Key key, uint32_t version, float* row);
uint32_t CheckedVersion(Key key, const float* row);
void CheckVersionedRows(std::span<const Key> keys, std::span<const float> rows);

// Creates the table "t", with version 0 of each row, and returns when the store is idle.
Table LoadVersionedTable(const Store& store, size_t rows);

// Options for a CPU cache that holds a tenth of the rows, or just under. It tries sizes.
CacheOptions TenthOf(const Table& table, size_t rows);

// Looks the keys up in batches, checks some of the rows, and returns the share of hits.
double LookUpAll(const Cache& cache, std::span<const Key> keys);

// A server process with a table, and a cache of it that is still empty.
struct ServedTable {
  explicit ServedTable(size_t shrink) : rows(kServingRows / shrink) {}

  const size_t rows;
  test::TempDir directory;
  test::ServerProcess server{directory.path(), {"--memory", "1GiB"}};
  Store store = Checked(Store::Open(server.target()));
  Table table = LoadVersionedTable(store, rows);
  Cache cache = Checked(table.CreateCache(TenthOf(table, rows)));
};

// Without the 50 microseconds that Linux adds by default, which would pad every latency.
void SleepExactlyUntil(Clock::time_point when);

inline double Milliseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

double Percentile(std::vector<double> values, double percent);

}  // namespace hotrow::bench

#endif  // HOTROW_BENCH_SERVING_H_
