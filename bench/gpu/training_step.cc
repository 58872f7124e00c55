// The workload for which NVIDIA publishes FBGEMM's and DynamicEmb's times, through the public
// Trainer: ten tables of dim 128 with SGD, and unpooled keys from a power law, in device memory.
// Theirs keep what the GPU cannot hold in host memory, so the store here is an embedded one with no
// log, and nothing is published.

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <random>
#include <stdexcept>

#include "bench/gpu/harness.h"
#include "hotrow/store.h"
#include "tests/cuda/gpu_memory.h"
#include "tests/support/temp_dir.h"

namespace hotrow::bench {
namespace {

constexpr uint32_t kTrainedTables = 10;
constexpr uint32_t kTrainedDim = 128;
constexpr uint64_t kIndexBytes = 32;
constexpr uint64_t kCachedRowBytes = kTrainedDim * sizeof(float) + kIndexBytes;
constexpr size_t kPrefetched = 2;
constexpr int kPasses = 2;  // Over the batches. The last is timed.

// Rows start at 0, and gradients and the rate are powers of two, so the result is known exactly.
constexpr float kRate = 0.125;
uint32_t GradientOfPosition(size_t position) { return 1 + position % 2; }
float GradientOfColumn(size_t column) { return static_cast<float>(1 << column % 8); }

struct TrainingWorkload {
  std::vector<Key> keys;  // By batch, and then by table.
  uint64_t keys_in_use = 0;
  std::vector<uint32_t> first_batch_totals;  // Of each of its keys' gradients, over one pass.
};

TrainingWorkload MakeWorkload(const TrainingScale& scale, uint32_t table_rows) {
  const size_t batch_keys = size_t{kTrainedTables} * scale.keys_per_table;
  std::mt19937_64 random(3);
  TrainingWorkload workload = {.keys = std::vector<Key>(scale.batches * batch_keys)};
  for (uint32_t table = 0; table < kTrainedTables; ++table) {
    std::vector<uint32_t> totals(table_rows + 2);
    const size_t first = size_t{table} * scale.keys_per_table;
    for (size_t batch = 0; batch < scale.batches; ++batch) {
      for (size_t at = first; at < first + scale.keys_per_table; ++at) {
        const Key key = PowerLawRank(table_rows, random);
        workload.keys[batch * batch_keys + at] = key;
        workload.keys_in_use += totals[key] == 0 ? 1 : 0;
        totals[key] += GradientOfPosition(at);
      }
    }
    for (size_t at = first; at < first + scale.keys_per_table; ++at) {
      workload.first_batch_totals.push_back(totals[workload.keys[at]]);
    }
  }
  return workload;
}

// For each position of a batch, `factor(position)` times the gradients of the columns.
template <typename Factor>
std::vector<float> ScaledColumns(size_t positions, Factor factor) {
  std::vector<float> rows(positions * kTrainedDim);
  for (size_t i = 0; i < rows.size(); ++i) {
    rows[i] = factor(i / kTrainedDim) * GradientOfColumn(i % kTrainedDim);
  }
  return rows;
}

class TrainingLoop {
 public:
  TrainingLoop(const TrainingScale& scale, const TrainingWorkload& workload, double cached_share)
      : scale_(scale),
        batch_keys_(workload.first_batch_totals.size()),
        keys_(workload.keys, stream_.get()),
        rows_(batch_keys_ * kTrainedDim, stream_.get()),
        gradients_(ScaledColumns(batch_keys_, GradientOfPosition), stream_.get()),
        store_(OpenStore(workload.keys_in_use)),
        trainer_(MakeTrainer(workload.keys_in_use, cached_share)) {
    const size_t floats = size_t{scale.keys_per_table} * kTrainedDim;
    for (size_t table = 0; table < kTrainedTables; ++table) {
      row_spans_.push_back(rows_.span().subspan(table * floats, floats));
      gradient_spans_.emplace_back(gradients_.span().subspan(table * floats, floats));
    }
  }

  TrainerStats stats() const { return trainer_.stats(); }

  // Returns the seconds for a step.
  double Pass() {
    const auto start = std::chrono::steady_clock::now();
    std::deque<Batch> coming;
    for (size_t step = 0; step < scale_.batches; ++step, coming.pop_front()) {
      while (coming.size() <= kPrefetched && step + coming.size() < scale_.batches) {
        coming.push_back(Prefetch(step + coming.size()));
      }
      ThrowIfError(trainer_.Forward(coming.front(), row_spans_, {.stream = stream_.get()}));
      ThrowIfError(
          trainer_.BackwardInPlace(coming.front(), gradient_spans_, {.stream = stream_.get()}));
      ThrowIfError(trainer_.QueueStep({.stream = stream_.get()}));
    }
    test::ThrowIfFailed(cudaStreamSynchronize(stream_.get()));
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
           scale_.batches;
  }

  std::vector<float> RowsOfFirstBatch() {
    ThrowIfError(trainer_.Evaluate(Prefetch(0), row_spans_, {.stream = stream_.get()}));
    return rows_.Read();
  }

 private:
  Store OpenStore(uint64_t rows) const {
    const uint64_t host_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return ValueOf(Store::Open(
        directory_.path(),
        {.timeout = Seconds(120),
         .memory_bytes = std::min(64 * kMiB + 2 * rows * kCachedRowBytes, host_bytes / 2),
         .durability = Durability::kNone}));
  }

  // The host's tier has room for the rest of the rows, and the GPU's budget pays for their index.
  Trainer MakeTrainer(uint64_t rows, double cached_share) {
    const auto cached_rows = static_cast<uint64_t>(cached_share * rows);
    const uint64_t host_rows = cached_share < 1 ? rows / 2 : 0;
    for (uint32_t table = 0; table < kTrainedTables; ++table) {
      const TableSpec spec = {
          .dim = kTrainedDim, .init = Init::kZeros, .optimizer = Optimizer::kSgd, .lr = kRate};
      ThrowIfError(
          store_.CreateTable(names_.emplace_back(fmt::format("t{}", table)), spec).status());
    }
    return ValueOf(store_.CreateTrainer(
        names_, {.cache_bytes = cached_rows * kCachedRowBytes + host_rows * kIndexBytes,
                 .device = "cuda",
                 .publish_interval = std::nullopt,
                 .rank = 0,
                 .world_size = 1,
                 .host_cache_bytes = host_rows * kCachedRowBytes}));
  }

  Batch Prefetch(size_t batch) const {
    std::vector<Feature> features;
    for (size_t table = 0; table < kTrainedTables; ++table) {
      const size_t first = batch * batch_keys_ + table * scale_.keys_per_table;
      features.push_back({names_[table], keys_.span().subspan(first, scale_.keys_per_table)});
    }
    return trainer_.Prefetch(features, {.stream = stream_.get()});
  }

  const TrainingScale scale_;
  const size_t batch_keys_;
  const test::GpuStream stream_;
  const test::GpuArray<Key> keys_;
  const test::GpuArray<float> rows_;
  const test::GpuArray<float> gradients_;
  std::vector<std::span<float>> row_spans_;
  std::vector<std::span<const float>> gradient_spans_;
  std::vector<std::string> names_;
  const test::TempDir directory_;
  const Store store_;
  const Trainer trainer_;
};

struct TrainingCase {
  const char* name;
  uint32_t table_rows;
  double cached_share;  // Of the keys in use.
};

Figure TimeTraining(const TrainingScale& scale, const TrainingCase& work) {
  const TrainingWorkload workload = MakeWorkload(scale, work.table_rows);
  TrainingLoop loop(scale, workload, work.cached_share);
  for (int pass = 1; pass < kPasses; ++pass) loop.Pass();
  const TrainerStats before = loop.stats();
  const double seconds = loop.Pass();
  const TrainerStats after = loop.stats();

  const uint64_t misses = after.misses + after.host_hits - before.misses - before.host_hits;
  if ((misses == 0) != (work.cached_share > 1)) {
    throw std::runtime_error(fmt::format("{} rows missed with {}", misses, work.name));
  }
  const std::vector<uint32_t>& totals = workload.first_batch_totals;
  const auto trained = [&](size_t at) { return -kRate * kPasses * static_cast<float>(totals[at]); };
  if (loop.RowsOfFirstBatch() != ScaledColumns(totals.size(), trained)) {
    throw std::runtime_error("training gave wrong rows");
  }
  return {work.name, seconds * 1e3,
          fmt::format("{:.2f} ms waiting for rows; {} of {} rows cached, {} missed a step",
                      (after.waiting - before.waiting).count() * 1e3 / scale.batches, after.rows,
                      workload.keys_in_use, misses / scale.batches)};
}

}  // namespace

Figure MeasureResidentTraining(const TrainingScale& scale) {
  return TimeTraining(scale, {"sgd_cpp_ms", scale.table_rows, 1.25});
}

Figure MeasureCachedTraining(const TrainingScale& scale) {
  return TimeTraining(scale, {"sgd_cached_cpp_ms", 16 * scale.table_rows, 0.8});
}

}  // namespace hotrow::bench
