// Hits and misses together: Zipf keys from host memory, through a cache of a tenth of the rows, to
// device memory. Misses are computed on the host and admitted, so the time leaves out only the
// store.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>

#include "bench/gpu/harness.h"
#include "client/cache/cache_device.h"
#include "hotrow/size.h"
#include "tests/cuda/gpu_memory.h"

namespace hotrow::bench {
namespace {

constexpr uint32_t kDim = 64;

std::vector<Key> ZipfKeys(uint32_t rows, size_t count) {
  std::vector<double> weights(rows);
  for (uint32_t rank = 0; rank < rows; ++rank) weights[rank] = std::pow(rank + 1, -1.05);
  std::discrete_distribution<Key> zipf(weights.begin(), weights.end());
  std::mt19937_64 random(2);
  std::vector<Key> keys(count);
  for (Key& key : keys) key = zipf(random);
  return keys;
}

Figure ReadThrough(uint32_t table_rows, std::span<const Key> keys, uint32_t batch) {
  const uint64_t bytes = std::max(table_rows / 10 * (kDim * sizeof(float) + 32), 64 * kKiB);
  const auto opened = internal::OpenCudaDevice(-1, {{kDim}, bytes});
  ThrowIfError(opened.status());
  internal::CacheDevice& cache = **opened;
  const test::GpuStream stream;
  const test::GpuArray<float> rows(size_t{batch} * kDim, stream.get());

  uint64_t admits = 0;
  const auto fetch = [&](std::span<const internal::RowBatch> missed) {
    MakeRows(missed[0].keys, kDim, missed[0].rows);
    std::ranges::fill(missed[0].found, 1);
    return cache.Admit(++admits, missed, 0, internal::CacheDevice::Demand::Missed());
  };

  // The first three quarters warm the cache. Some of the rest are checked, outside the timing.
  const size_t batches = keys.size() / batch;
  std::vector<double> seconds;
  uint64_t misses = 0;
  for (size_t i = 0; i < batches; ++i) {
    const auto own = keys.subspan(i * batch, batch);
    const internal::CacheDevice::Part part = {{"t", own, rows.span()}};
    const internal::CacheDevice::Query query = {
        .parts = {&part, 1},
        .stream = stream.get(),
        .deadline = Deadline::After(std::chrono::seconds(30))};
    const auto start = std::chrono::steady_clock::now();
    const absl::StatusOr<internal::LookupCounts> counts = cache.Lookup(query, fetch);
    test::ThrowIfFailed(cudaStreamSynchronize(stream.get()));
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    ThrowIfError(counts.status());
    if (i < batches * 3 / 4) continue;
    if (seconds.size() % 16 == 0) CheckRows(own, kDim, rows.Read());
    seconds.push_back(took.count());
    misses += counts->misses;
  }

  std::sort(seconds.begin(), seconds.end());
  const double median = seconds[seconds.size() / 2];
  return {fmt::format("read_through_batch{}_us", batch), median * 1e6,
          fmt::format("p99 {:.1f} us; {:.1f}% hits", seconds[seconds.size() * 99 / 100] * 1e6,
                      100 - 100.0 * misses / (seconds.size() * batch))};
}

}  // namespace

std::vector<Figure> MeasureReadThrough(const Scale& scale) {
  const uint32_t rows = scale.rows / 4;
  const std::vector<Key> keys = ZipfKeys(rows, size_t{16} * rows);
  return {ReadThrough(rows, keys, scale.small_batch),
          ReadThrough(rows, keys, scale.large_batch / 16)};
}

}  // namespace hotrow::bench
