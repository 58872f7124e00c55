#include "bench/serving.h"

#include <sys/prctl.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <thread>

#include "common/mapped_memory.h"

namespace hotrow::bench {

Zipf::Zipf(size_t rows, uint64_t seed) : random_(seed) {
  std::vector<double> weights(rows);
  for (size_t row = 0; row < rows; ++row) weights[row] = std::pow(row + 1, -1.05);
  distribution_ = absl::discrete_distribution<uint32_t>(weights.begin(), weights.end());
}

std::vector<Key> Zipf::NextKeys(size_t count) {
  std::vector<Key> keys(RoundUp(count, kServingBatch));
  for (Key& key : keys) key = KeyOfRow(NextRow());
  return keys;
}

void MakeVersionedRow(Key key, uint32_t version, float* row) {
  MakeRow(key, version, row);
  row[0] = static_cast<float>(version);
}

uint32_t CheckedVersion(Key key, const float* row) {
  const auto version = static_cast<uint32_t>(std::clamp(row[0], 0.0F, 1e9F));
  std::array<float, kDim> expected{};
  MakeVersionedRow(key, version, expected.data());
  if (std::equal(expected.begin(), expected.end(), row)) return version;
  throw std::runtime_error("wrong row for key " + std::to_string(key));
}

void CheckVersionedRows(std::span<const Key> keys, std::span<const float> rows) {
  for (size_t i = 0; i < keys.size(); ++i) CheckedVersion(keys[i], &rows[i * kDim]);
}

Table LoadVersionedTable(const Store& store, size_t rows) {
  Table table = Checked(store.CreateTable("t", {.dim = kDim}));
  LoadRows(rows, [&](std::span<const Key> keys, std::span<const float> plain) {
    std::vector<float> values(plain.size());
    for (size_t i = 0; i < keys.size(); ++i) MakeVersionedRow(keys[i], 0, &values[i * kDim]);
    Check(table.Assign(keys, values));
  });
  Check(store.Flush());
  WaitUntilIdle(store);
  // This also brings every row into the servers' host tiers.
  std::vector<Key> keys(RoundUp(rows, kServingBatch));
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = KeyOfRow(i % rows);
  std::vector<float> values(kServingBatch * kDim);
  for (size_t batch = 0; batch < keys.size() / kServingBatch; ++batch) {
    Check(table.Lookup(BatchOf(keys, batch), values));
  }
  return table;
}

CacheOptions TenthOf(const Table& table, size_t rows) {
  const size_t wanted = rows / 10;
  std::vector<Key> keys(RoundUp(2 * wanted, kServingBatch));
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = KeyOfRow(i % rows);
  CacheOptions options = {.size_bytes = wanted * kRowBytes * 3 / 2, .device = "cpu"};
  for (;;) {
    const Cache cache = Checked(table.CreateCache(options));
    LookUpAll(cache, keys);
    const uint64_t held = cache.stats().rows;
    if (held <= wanted) return options;
    options.size_bytes = options.size_bytes * wanted / held * 999 / 1000;
  }
}

double LookUpAll(const Cache& cache, std::span<const Key> keys) {
  const uint64_t hits_before = cache.stats().hits;
  std::vector<float> rows(kServingBatch * kDim);
  for (size_t batch = 0; batch < keys.size() / kServingBatch; ++batch) {
    Check(cache.Lookup(BatchOf(keys, batch), rows));
    if (batch % 16 == 0) CheckVersionedRows(BatchOf(keys, batch), rows);
  }
  return static_cast<double>(cache.stats().hits - hits_before) / static_cast<double>(keys.size());
}

void SleepExactlyUntil(Clock::time_point when) {
  [[maybe_unused]] thread_local const int result = prctl(PR_SET_TIMERSLACK, 1);
  std::this_thread::sleep_until(when);
}

double Percentile(std::vector<double> values, double percent) {
  if (values.empty()) throw std::runtime_error("nothing was measured");
  std::sort(values.begin(), values.end());
  const double rank = std::ceil(percent / 100 * static_cast<double>(values.size()));
  return values[static_cast<size_t>(rank) - 1];
}

}  // namespace hotrow::bench
