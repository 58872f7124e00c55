// Times the GPU's work on a training batch, below the trainer and so without its index: each call
// alone, and whole steps while a later batch is de-duplicated. Builds that compute the same bits
// print the same digests.
//
// Usage: gpu_batch_bench [SHAPE...]

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cmath>
#include <deque>
#include <numeric>
#include <random>

#include "client/cuda/train/cache/row_tiers.h"
#include "client/train/train_device.h"
#include "common/key_hash.h"
#include "common/row_ops.h"
#include "tests/cuda/gpu_memory.h"

namespace hotrow::bench {
namespace {

using test::GpuArray;
using test::ThrowIfFailed;
using Clock = std::chrono::steady_clock;

struct BatchShape {
  std::string_view name;
  uint32_t tables;
  uint32_t dim;
  uint32_t bags;              // Of each feature.
  uint32_t keys_per_bag = 0;  // 0: no pooling.
  Optimizer optimizer = Optimizer::kSgd;
  Dtype dtype = Dtype::kFp32;
  uint32_t possible_keys = 1'600'000;
  uint32_t features_per_table = 1;
  bool mean = false;
  bool uniform = false;  // Or else by a power law of 1.05.
};

constexpr Optimizer kRowwise = Optimizer::kRowwiseAdagrad;
constexpr BatchShape kShapes[] = {
    {"sgd", 10, 128, 104'857},
    {"adam", 10, 128, 104'857, 0, Optimizer::kAdam},
    {"pooled", 26, 128, 8192, 10, kRowwise, Dtype::kFp32, 1'000'000},
    {"pooled-sgd", 26, 128, 8192, 10, Optimizer::kSgd, Dtype::kFp32, 1'000'000},
    {.name = "mean", .tables = 26, .dim = 128, .bags = 4096, .keys_per_bag = 10, .mean = true},
    {"dim4", 10, 4, 104'857},
    {"dim16", 26, 16, 32'768, 1, Optimizer::kAdagrad},
    {"dim33", 10, 33, 50'000, 0, Optimizer::kFtrl},
    {"dim64", 26, 64, 16'384, 1, kRowwise},
    {"dim512", 4, 512, 50'000, 0, kRowwise},
    {"bf16", 10, 128, 50'000, 0, Optimizer::kSgd, Dtype::kBf16},
    {"fp16-pooled", 10, 128, 8192, 10, kRowwise, Dtype::kFp16},
    {"tables300", 300, 32, 1024, 3, Optimizer::kAdagrad},
    {"batch32", 26, 64, 32, 1},
    {"batch2048", 26, 64, 2048, 1},
    {"long-bags", 2, 64, 64, 5000},
    {"one-table", 1, 128, 1 << 20},
    {.name = "shared", .tables = 1, .dim = 64, .bags = 16'384, .features_per_table = 26},
    {.name = "uniform", .tables = 4, .dim = 128, .bags = 100'000, .uniform = true},
    {.name = "three-keys", .tables = 4, .dim = 32, .bags = 100'000, .possible_keys = 3},
};

void Check(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Checked(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

Deadline Soon() { return Deadline::After(std::chrono::seconds(10)); }

double MicrosecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

// Fills it with values from 1 to 2, whose halves are finite as 16-bit values too.
void FillWithValues(std::span<float> array, cudaStream_t stream) {
  std::vector<uint32_t> words(std::min<size_t>(array.size(), 100'003));
  for (size_t i = 0; i < words.size(); ++i) words[i] = 0x3f800000 | (HashKey(i) & 0x7f3fff);
  ThrowIfFailed(cudaMemcpyAsync(array.data(), words.data(), words.size() * sizeof(float),
                                cudaMemcpyDefault, stream));
  for (size_t done = words.size(); done < array.size(); done *= 2) {
    ThrowIfFailed(cudaMemcpyAsync(&array[done], array.data(),
                                  std::min(done, array.size() - done) * sizeof(float),
                                  cudaMemcpyDefault, stream));
  }
}

class BatchBench {
 public:
  explicit BatchBench(const BatchShape& shape)
      : shape_(shape),
        spec_{.dim = shape.dim, .dtype = shape.dtype, .optimizer = shape.optimizer},
        features_(shape.tables * shape.features_per_table),
        keys_(shape.bags * std::max(shape.keys_per_bag, 1U)),
        device_(Checked(internal::OpenCudaTrainDevice(0, {std::vector(shape.tables, spec_)}))),
        lrs_(shape.tables, 0.01),
        offsets_(Offsets(), stream()),
        results_(size_t{features_} * shape.bags * shape.dim, stream()),
        gradients_(results_.span().size(), stream()) {
    FillWithValues(gradients_.span(), stream());
    const size_t floats = size_t{shape.bags} * shape.dim;
    for (uint32_t i = 0; i < features_; ++i) {
      result_spans_.push_back(results_.span().subspan(i * floats, floats));
      gradient_spans_.emplace_back(gradients_.span().subspan(i * floats, floats));
    }
    for (Round& round : rounds_) Draw(round);
    PlaceRows();
  }

  void Run() {
    Round& first = rounds_[0];
    const double distinct = Median([&] {
      Load(first);
      Deduplicate(first);
      // It waits for the batch's own stream, and has nothing to do.
      Check(first.batch->KeepGradients(no_gradients_, nullptr, stream()));
    });
    const double forward = Median([&] { Pool(first); });
    const double step = Median([&] { Step(first); });
    const uint32_t digest = Digest();

    constexpr int kSteps = 30;
    Pipeline(kRounds);
    host_ = {};
    const Clock::time_point start = Clock::now();
    Pipeline(kSteps);
    const double whole = MicrosecondsSince(start) / kSteps;
    const double bytes = (2.0 * results_.span().size() +
                          first.distinct * (ValueWords(spec_) + 2.0 * FullRowFloats(spec_))) *
                         sizeof(float);
    fmt::print("{:12}{:9}{:9.0f}{:9.0f}{:7.0f}{:7.0f}{:7.0f}{:7.1f}{:7.1f}{:7.1f}  {:08x}\n",
               shape_.name, first.distinct, distinct, forward, step, whole, bytes / whole / 1e3,
               host_[0] / kSteps, host_[1] / kSteps, host_[2] / kSteps, digest);
    std::fflush(stdout);
  }

 private:
  static constexpr size_t kRounds = 3;

  struct Round {
    std::optional<GpuArray<Key>> keys;
    std::vector<internal::BatchPart> parts;
    std::optional<GpuArray<float*>> rows, stepped;
    std::unique_ptr<internal::DeviceBatch> batch;
    size_t distinct = 0;
  };

  cudaStream_t stream() const { return stream_.get(); }

  std::vector<int64_t> Offsets() const {
    std::vector<int64_t> offsets(shape_.bags);
    for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = i * shape_.keys_per_bag;
    return offsets;
  }

  void Draw(Round& round) {
    constexpr double kExponent = 1 - 1.05;
    const double tail = std::pow(shape_.possible_keys + 1.0, kExponent) - 1;
    std::vector<Key> keys(size_t{features_} * keys_);
    for (Key& key : keys) {
      const double unit = std::uniform_real_distribution()(random_);
      key = HashKey(shape_.uniform ? unit * shape_.possible_keys
                                   : std::pow(1 + unit * tail, 1 / kExponent));
    }
    const std::span<Key> all = round.keys.emplace(keys, stream()).span();
    for (uint32_t i = 0; i < features_; ++i) {
      Feature feature = {"t", all.subspan(size_t{i} * keys_, keys_)};
      if (shape_.keys_per_bag != 0) {
        feature.pooling = shape_.mean ? Pooling::kMean : Pooling::kSum;
        feature.offsets = offsets_.span();
      }
      round.parts.push_back({feature, i / shape_.features_per_table});
    }
    round.batch = Checked(device_->NewBatch());
    Load(round);
    Deduplicate(round);
  }

  // At random, as in a cache that has long been in use.
  void PlaceRows() {
    const size_t stride = gpu::train::GpuSlotFloats(spec_);
    size_t count = 0;
    for (const Round& round : rounds_) count += 2 * round.distinct;
    const std::span<float> memory = slots_.emplace(count * stride, stream()).span();
    FillWithValues(memory, stream());
    std::vector<float*> slots(count);
    for (size_t i = 0; i < count; ++i) slots[i] = &memory[i * stride];
    std::ranges::shuffle(slots, random_);
    auto next = slots.begin();
    for (Round& round : rounds_) {
      for (auto* list : {&round.rows, &round.stepped}) {
        list->emplace(std::vector(next, next + round.distinct), stream());
        next += round.distinct;
      }
    }
  }

  void Load(Round& round) const { Check(round.batch->Load(round.parts, stream())); }

  static void Deduplicate(Round& round) {
    round.distinct = Checked(round.batch->Deduplicate(Soon())).keys.size();
  }

  // NOLINTBEGIN(bugprone-unchecked-optional-access): the constructor sets them.
  void Pool(Round& round) const {
    Check(round.batch->Pool(round.rows->span(), result_spans_, stream(), Soon()));
  }

  void Step(Round& round) const {
    Check(round.batch->Step({.borrowed = gradient_spans_}, round.rows->span(),
                            round.stepped->span(), lrs_, 1, stream()));
  }

  uint32_t Digest() const {
    uint64_t digest = 0;
    for (const std::span<float> array : {results_.span(), slots_->span()}) {
      std::vector<uint32_t> sample(std::min<size_t>(array.size(), 1 << 20));
      ThrowIfFailed(cudaMemcpyAsync(sample.data(), array.last(sample.size()).data(),
                                    sample.size() * sizeof(float), cudaMemcpyDefault, stream()));
      ThrowIfFailed(cudaStreamSynchronize(stream()));
      for (const uint32_t word : sample) digest = digest * kGoldenGamma + word;
    }
    return HashKey(digest);
  }
  // NOLINTEND(bugprone-unchecked-optional-access)

  // In microseconds, from the call until its work is done.
  template <typename Work>
  double Median(Work work) const {
    std::array<double, 7> times;
    for (double& time : times) {
      const Clock::time_point start = Clock::now();
      work();
      ThrowIfFailed(cudaStreamSynchronize(stream()));
      time = MicrosecondsSince(start);
    }
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

  void Pipeline(size_t steps) {
    for (size_t step = 0; step < steps; ++step) {
      Round& now = rounds_[step % kRounds];
      Round& later = rounds_[(step + 2) % kRounds];
      const auto timed = [](double& total, auto call) {
        const Clock::time_point start = Clock::now();
        call();
        total += MicrosecondsSince(start);
      };
      timed(host_[0], [&] { Load(later); });
      timed(host_[1], [&] { Pool(now); });
      timed(host_[2], [&] {
        Step(now);
        Check(device_->TakeFaults(stream()).status());
      });
      Deduplicate(later);
    }
    ThrowIfFailed(cudaStreamSynchronize(stream()));
  }

  const BatchShape shape_;
  const TableSpec spec_;
  const uint32_t features_;
  const uint32_t keys_;  // Of each feature.
  const test::GpuStream stream_;
  const std::unique_ptr<internal::TrainDevice> device_;
  const std::vector<double> lrs_;
  const GpuArray<int64_t> offsets_;
  const GpuArray<float> results_, gradients_;
  std::optional<GpuArray<float>> slots_;
  std::vector<RowArray> result_spans_;
  std::vector<ConstRowArray> gradient_spans_;
  const std::vector<ConstRowArray> no_gradients_{features_};
  std::mt19937_64 random_{1};
  std::array<Round, kRounds> rounds_;
  std::array<double, 3> host_ = {};  // Spent in Load, Pool and Step.
};

}  // namespace
}  // namespace hotrow::bench

int main(int argc, char** argv) try {
  using hotrow::bench::kShapes;
  const std::vector<std::string_view> names(argv + 1, argv + argc);
  for (const std::string_view name : names) {
    if (std::ranges::count(kShapes, name, &hotrow::bench::BatchShape::name) == 0) {
      throw std::runtime_error(fmt::format("there is no shape {}", name));
    }
  }
  fmt::print("{:21}{:>32}{:7}{:>21}\n", "", "microseconds", "", "of the host's");
  fmt::print("{:12}{:>9}{:>9}{:>9}{:>7}{:>7}{:>7}{:>7}{:>7}{:>7}  {}\n", "shape", "rows",
             "distinct", "forward", "step", "whole", "GB/s", "load", "pool", "step", "digest");
  for (const auto& shape : kShapes) {
    if (names.empty() || std::ranges::count(names, shape.name) != 0) {
      hotrow::bench::BatchBench(shape).Run();
    }
  }
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "gpu_batch_bench: {}\n", error.what());
  return 1;
}
