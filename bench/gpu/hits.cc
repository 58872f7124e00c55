// Lookups that all hit, of uniformly random keys in a nearly full cache, beside a plain gather of
// the same rows. Keys and results are in device memory. The cache is put together from its parts,
// so that its kernel can be timed alone as well as in a whole call, and beside updates.

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "bench/gpu/gather_kernel.h"
#include "bench/gpu/harness.h"
#include "client/cuda/cache_kernels.h"
#include "client/cuda/reader.h"
#include "client/cuda/updater.h"
#include "common/duplicates.h"
#include "hotrow/size.h"
#include "tests/cuda/gpu_memory.h"

namespace hotrow::bench {
namespace {

using test::GpuArray;
using test::ThrowIfFailed;

gpu::Geometry GeometryFor(uint32_t dim, uint64_t rows) {
  const uint64_t bytes = std::max(rows * (dim * sizeof(float) + 32) * 21 / 20, 64 * kKiB);
  return ValueOf(gpu::Geometry::For({{dim}, bytes}));
}

// A miss would show as a wrong row.
class DeafListener final : public internal::MissListener {
  void OnProbed(uint32_t /*table*/, const internal::LookupCounts& /*counts*/,
                std::span<const Key> /*missed*/) override {}
  void OnPending() override {}
};

class HitBenchmark {
 public:
  HitBenchmark(uint32_t dim, const Scale& scale)
      : dim_(dim),
        repeats_(scale.repeats),
        geometry_(GeometryFor(dim, scale.rows)),
        updater_(geometry_, pool_),
        table_(size_t{scale.rows} * dim, stream_.get()) {
    ThrowIfFailed(cudaGetDevice(&ordinal_));
    ThrowIfFailed(gpu::PreloadCacheKernels());
    ThrowIfError(updater_.Open());
    std::vector<Key> keys(scale.rows);
    std::iota(keys.begin(), keys.end(), 0);
    constexpr size_t kStep = 1 << 16;
    for (const auto step : {&HitBenchmark::Load, &HitBenchmark::NoteCached}) {
      for (size_t first = 0; first < keys.size(); first += kStep) {
        (this->*step)(std::span(keys).subspan(first, std::min(kStep, keys.size() - first)));
      }
    }
  }

  // Before each launch, `updated_rows` of the batch's rows are replaced on the updater's stream.
  Figure Kernels(uint32_t batch, uint32_t updated_rows) {
    const std::vector<Key> keys = Sample(batch);
    const GpuArray<Key> device_keys(keys, stream_.get());
    const DistinctKeys distinct(keys);
    size_t launches = 0;
    const double lookup = Time(KernelSeconds, keys, [&](float* rows) {
      const size_t first = launches++ * updated_rows % (distinct.keys().size() - updated_rows);
      Offer(distinct.keys().subspan(first, updated_rows), gpu::Updater::Demand::Unasked());
      Probe(device_keys.span(), rows);
    });
    ThrowIfError(updater_.Finish());
    return Compare(updated_rows == 0 ? "kernel" : "updated_kernel", lookup, KernelSeconds, keys,
                   device_keys);
  }

  Figure Calls(uint32_t batch) {
    const std::vector<Key> keys = Sample(batch);
    const GpuArray<Key> device_keys(keys, stream_.get());
    const double lookup = Time(CallSeconds, keys, [&](float* rows) {
      Lookup(device_keys.span(), rows,
             [](auto) { return absl::InternalError("a cached row was missed"); });
    });
    return Compare("call", lookup, CallSeconds, keys, device_keys);
  }

 private:
  using Timer = decltype(&KernelSeconds);

  std::vector<float> Offer(std::span<const Key> keys, gpu::Updater::Demand demand) {
    std::vector<float> rows(keys.size() * dim_);
    std::vector<uint8_t> found(keys.size(), 1);
    MakeRows(keys, dim_, rows);
    const internal::RowBatch batch = {0, keys, rows, found};
    ThrowIfError(updater_.Admit({&batch, 1}, 0, demand));
    return rows;
  }

  // Puts the rows of consecutive keys in the plain table, and offers them to the cache.
  void Load(std::span<const Key> keys) {
    const std::vector<float> rows = Offer(keys, gpu::Updater::Demand::Missed());
    ThrowIfFailed(cudaMemcpyAsync(table_.data() + keys[0] * dim_, rows.data(),
                                  rows.size() * sizeof(float), cudaMemcpyHostToDevice,
                                  stream_.get()));
    ThrowIfError(updater_.Finish());
  }

  // Launches the kernel and does not wait. The cache has free slots for the updates, so every key
  // hits.
  void Probe(std::span<const Key> keys, float* rows) {
    Lookup(
        keys, rows, [](auto) { return absl::OkStatus(); }, &listener_);
  }

  // A few keys find their bucket full, and must be left out of the batches.
  void NoteCached(std::span<const Key> keys) {
    const GpuArray<float> rows(keys.size() * dim_, stream_.get());
    std::vector<bool> refused(keys.size());
    Lookup(keys, rows.data(), [&](std::span<const internal::RowBatch> missed) {
      for (const Key key : missed[0].keys) refused[key - keys[0]] = true;
      return absl::OkStatus();
    });
    for (const Key key : keys) {
      if (!refused[key - keys[0]]) cached_.push_back(key);
    }
  }

  void Lookup(std::span<const Key> keys, float* rows, internal::CacheDevice::Fetch fetch,
              internal::MissListener* listener = nullptr) {
    const internal::CacheDevice::Part part = {{"t", keys, {rows, keys.size() * dim_}}};
    const internal::CacheDevice::Query query = {
        .parts = {&part, 1},
        .listener = listener,
        .stream = stream_.get(),
        .deadline = Deadline::After(std::chrono::seconds(30))};
    ThrowIfError(
        gpu::ReadRows(ordinal_, geometry_, updater_.cache(), pool_, query, fetch).status());
  }

  std::vector<Key> Sample(uint32_t count) {
    std::vector<Key> keys(count);
    for (Key& key : keys) key = cached_[random_() % cached_.size()];
    return keys;
  }

  // Times `read`, and checks the rows that it wrote.
  double Time(Timer timer, const std::vector<Key>& keys, const std::function<void(float*)>& read) {
    const GpuArray<float> rows(keys.size() * dim_, stream_.get());
    ThrowIfFailed(cudaMemsetAsync(rows.data(), 0xff, rows.span().size_bytes(), stream_.get()));
    const double seconds = timer(stream_.get(), repeats_, [&] { read(rows.data()); });
    CheckRows(keys, dim_, rows.Read());
    return seconds;
  }

  Figure Compare(std::string_view what, double lookup, Timer timer, const std::vector<Key>& keys,
                 const GpuArray<Key>& device_keys) {
    const uint32_t batch = keys.size();
    const double gather = Time(timer, keys, [&](float* rows) {
      ThrowIfFailed(
          LaunchGather({table_.data(), dim_, device_keys.data(), batch, rows}, stream_.get()));
    });
    return {fmt::format("hits_dim{}_batch{}_{}_us", dim_, batch, what), lookup * 1e6,
            fmt::format("a gather takes {:.1f} us", gather * 1e6)};
  }

  const uint32_t dim_;
  const int repeats_;
  int ordinal_ = 0;
  const test::GpuStream stream_;
  const gpu::Geometry geometry_;
  DeafListener listener_;
  gpu::WorkspacePool pool_;
  gpu::Updater updater_;
  const GpuArray<float> table_;
  std::vector<Key> cached_;
  std::mt19937_64 random_{1};
};

}  // namespace

std::vector<Figure> MeasureHits(const Scale& scale) {
  std::vector<Figure> figures;
  for (const uint32_t dim : {8, 64, 128}) {
    HitBenchmark benchmark(dim, scale);
    figures.push_back(benchmark.Kernels(scale.large_batch, 0));
    figures.push_back(benchmark.Kernels(scale.large_batch, std::max(scale.rows / 16384, 1U)));
    figures.push_back(benchmark.Calls(scale.large_batch));
    figures.push_back(benchmark.Calls(scale.small_batch));
  }
  return figures;
}

}  // namespace hotrow::bench
