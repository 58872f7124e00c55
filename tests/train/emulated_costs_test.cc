// What a step costs a GPU and its host, as far as the emulator can count it.

#include <cmath>
#include <random>
#include <set>

#include "tests/cuda/gpu_memory.h"
#include "tests/emulator/emulator.h"
#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

class StepCostTest : public TrainTest {
 protected:
  struct Cost {
    uint64_t launches = 0;
    emulator::Traffic traffic;
    uint64_t distinct = 0;
  };

  // Of a step whose rows are all on the GPU. Keys follow a power law of 1.05. Results and gradients
  // are of `dtype`, and have a `gap` between their rows.
  Cost Measure(size_t tables, size_t keys_each, uint32_t dim, Optimizer optimizer,
               Dtype dtype = Dtype::kFp32, size_t gap = 0) {
    std::vector<std::string> names;
    std::mt19937_64 random(1);
    Keys keys(tables * keys_each);
    Cost cost;
    for (size_t table = 0; table < tables; ++table) {
      names.push_back("c" + std::to_string(made_++));
      Must(store_.CreateTable(names.back(), {.dim = dim, .optimizer = optimizer}));
      const std::span<Key> own = std::span(keys).subspan(table * keys_each, keys_each);
      for (Key& key : own) {
        const double top = std::pow(16.0 * keys_each, -0.05) - 1;
        key = std::pow(1 + std::uniform_real_distribution(0.0, 1.0)(random) * top, -20);
      }
      cost.distinct += std::set(own.begin(), own.end()).size();
    }
    const GpuStream stream;
    const GpuArray<Key> on_gpu(keys, stream.get());
    const size_t stride = dim + gap;
    const GpuArray<float> rows(keys.size() * stride, stream.get());
    const GpuArray<float> gradients(Floats(keys.size() * stride, 1), stream.get());
    std::vector<Feature> features;
    std::vector<RowArray> results;
    std::vector<ConstRowArray> lent;
    for (size_t table = 0; table < tables; ++table) {
      features.push_back({names[table], on_gpu.span().subspan(table * keys_each, keys_each)});
      const size_t first = table * keys_each * stride;
      results.emplace_back(dtype, rows.data() + first, keys_each * dim, stride);
      lent.emplace_back(dtype, gradients.data() + first, keys_each * dim, stride);
    }
    const Trainer trainer = NewTrainer({.cache_bytes = 16 * kMiB, .publish_interval = {}}, names);
    const auto step = [&] {
      const TrainCallOptions on_stream = {.stream = stream.get()};
      const Batch batch = trainer.Prefetch(features, on_stream);
      for (int pass = 0; pass < passes_; ++pass) {
        Check(trainer.Forward(batch, results, on_stream));
        Check(trainer.BackwardInPlace(batch, lent, on_stream));
      }
      if (clips_) Must(trainer.GradientNorms(2, on_stream));
      Must(trainer.Step({.stream = stream.get()}));
    };
    step();
    const uint64_t before = emulator::CurrentUsage().launches;
    cost.traffic = emulator::MeasureTraffic(step);
    cost.launches = emulator::CurrentUsage().launches - before;
    return cost;
  }

  int passes_ = 1;  // In a step.
  bool clips_ = false;

 private:
  int made_ = 0;
};
HOTROW_TEST_ON(StepCostTest, GpuDevices());

TEST_P(StepCostTest, LaunchesDoNotDependOnTheNumberOfTables) {
  EXPECT_EQ(Measure(2, 300, 4, Optimizer::kSgd).launches,
            Measure(9, 300, 4, Optimizer::kSgd).launches);
}

// The host can do nothing for a key that it is not told of.
TEST_P(StepCostTest, NoMoreCrossesTheBusForMoreKeys) {
  const Cost few = Measure(2, 300, 4, Optimizer::kSgd);
  EXPECT_GT(few.traffic.pinned_bytes, 0);
  EXPECT_EQ(Measure(2, 3000, 4, Optimizer::kSgd).traffic.pinned_bytes, few.traffic.pinned_bytes);
}

TEST_P(StepCostTest, SeveralPassesAndANormSendTheHostNoKeyAndLaunchNoMoreForMoreTables) {
  clips_ = true;
  for (passes_ = 1; passes_ <= 2; ++passes_) {
    const Cost few = Measure(2, 100, 4, Optimizer::kSgd);
    EXPECT_EQ(Measure(2, 1500, 4, Optimizer::kSgd).traffic.pinned_bytes, few.traffic.pinned_bytes);
    EXPECT_EQ(Measure(5, 100, 4, Optimizer::kSgd).launches, few.launches);
  }
}

// At the least, a step writes the results and reads their gradients, and for each distinct key
// reads the values and then reads and writes the full row.
TEST_P(StepCostTest, TheGpuMovesLittleMoreThanItMust) {
  constexpr size_t kKeys = 1500;
  constexpr uint32_t kDim = 128;
  for (const auto& [optimizer, full] :
       {std::pair(Optimizer::kSgd, kDim), std::pair(Optimizer::kAdam, 3 * kDim + 1)}) {
    const Cost cost = Measure(1, kKeys, kDim, optimizer);
    const uint64_t least = (2 * kKeys * kDim + cost.distinct * (kDim + 2 * full)) * sizeof(float);
    EXPECT_GE(cost.traffic.device_bytes, least);
    EXPECT_LE(cost.traffic.device_bytes, least * 5 / 4);
  }
}

TEST_P(StepCostTest, RowsInSixteenBitsOrWithGapsAreWrittenAndReadWhereTheyLie) {
  constexpr size_t kKeys = 300;
  constexpr uint32_t kDim = 128;
  const Cost plain = Measure(1, kKeys, kDim, Optimizer::kSgd);
  const Cost apart = Measure(1, kKeys, kDim, Optimizer::kSgd, Dtype::kFp32, 32);
  const Cost halves = Measure(1, kKeys, kDim, Optimizer::kSgd, Dtype::kBf16, 32);
  EXPECT_EQ(apart.launches, plain.launches);
  EXPECT_EQ(halves.launches, plain.launches);
  EXPECT_LE(apart.traffic.device_bytes, plain.traffic.device_bytes * 1.02);
  EXPECT_LE(halves.traffic.device_bytes + 2 * kKeys * kDim * sizeof(uint16_t),
            plain.traffic.device_bytes * 1.02);
}

using CacheCostTest = TrainTest;
HOTROW_TEST_ON(CacheCostTest, GpuDevices());

TEST_P(CacheCostTest, AHostTierThatGetsNoPageStillEvictsManyRowsAtOnce) {
  const emulator::ScopedHardware hardware({.largest_pinned_bytes = 2 * kMiB});
  const Table wide = Must(store_.CreateTable("wide", CounterSpec(64)));
  const Trainer trainer = NewTrainer(
      {.cache_bytes = 128 * kKiB, .publish_interval = {}, .host_cache_bytes = 128 * kMiB},
      {"wide"});
  for (Key first = 0; first < 600; first += 100) CountUp(trainer, wide, Sequence(first, 100));
  const uint64_t launches = emulator::CurrentUsage().launches;
  CountUp(trainer, wide, Sequence(600, 100));
  EXPECT_LT(emulator::CurrentUsage().launches - launches, 100);
  EXPECT_EQ(trainer.stats().host_rows, 0);
  ASSERT_OK(trainer.Close());
  EXPECT_EQ(Must(wide.Lookup(Sequence(0, 700))), Floats(700 * 64, 1));
}

TEST_P(CacheCostTest, ATrainerReservesItsBudgetAndLittleMore) {
  Must(store_.CreateTable("wide", CounterSpec(128)));
  const uint64_t budget = TrainerOptions().cache_bytes;
  const uint64_t before = emulator::CurrentUsage().device_bytes;
  const Trainer trainer = NewTrainer({}, {"wide"});
  const uint64_t reserved = emulator::CurrentUsage().device_bytes - before;
  EXPECT_GT(reserved, budget / 16 * 15);
  EXPECT_LT(reserved, budget + budget / 100);
}

}  // namespace
}  // namespace hotrow::test
