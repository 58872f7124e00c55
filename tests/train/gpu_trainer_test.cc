// What only a CUDA trainer has: arrays in device memory, and the caller's streams.

#include "tests/cuda/gpu_memory.h"
#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

using GpuTrainerTest = TrainTest;
HOTROW_TEST_ON(GpuTrainerTest, GpuDevices());

// Evictions and publishing run on the side stream meanwhile, and the test never waits for a stream.
TEST_P(GpuTrainerTest, CallsMayGoFromStreamToStreamWithArraysInDeviceMemory) {
  constexpr size_t kDim = 64;
  constexpr size_t kKeys = 120;
  constexpr int kSteps = 12;
  const Table wide = Must(store_.CreateTable("wide", CounterSpec(kDim)));
  const Trainer trainer =
      NewTrainer({.cache_bytes = 64 * kKiB, .publish_interval = Seconds(0.001)}, {"wide"});
  const GpuStream streams[4];
  const GpuArray<int64_t> offsets(Offsets{0}, streams[0].get());
  const GpuArray<float> gradient(Floats(kDim, -1), streams[2].get());
  std::vector<std::unique_ptr<GpuArray<Key>>> keys;
  std::vector<std::unique_ptr<GpuArray<float>>> sums;
  for (int step = 0; step < kSteps; ++step) {
    keys.push_back(
        std::make_unique<GpuArray<Key>>(Sequence(step % 3 * kKeys, kKeys), streams[0].get()));
    sums.push_back(std::make_unique<GpuArray<float>>(kDim, streams[1].get()));
  }
  for (int step = 0; step < kSteps; ++step) {
    const Batch batch =
        trainer.Prefetch({{"wide", keys[step]->span(), Pooling::kSum, offsets.span()}},
                         {.stream = streams[0].get()});
    ASSERT_OK(trainer.Forward(batch, {sums[step]->span()}, {.stream = streams[1].get()}));
    ASSERT_OK(trainer.Backward(batch, {gradient.span()}, {.stream = streams[2].get()}));
    ASSERT_OK(trainer.Step({.stream = streams[3].get()}));
  }
  ASSERT_OK(trainer.Flush());
  for (int step = 0; step < kSteps; ++step) {
    const size_t earlier_visits = step / 3;
    EXPECT_EQ(sums[step]->Read(), Floats(kDim, earlier_visits * kKeys)) << step;
  }
  EXPECT_EQ(Must(wide.Lookup(Sequence(0, 3 * kKeys))), Floats(3 * kKeys * kDim, 4));
  EXPECT_EQ(trainer.stats().device, "cuda:0");
}

TEST_P(GpuTrainerTest, WrongOffsetsInDeviceMemoryAreNamed) {
  const Trainer trainer = NewTrainer();
  const GpuStream stream;
  const GpuArray<int64_t> offsets(Offsets{0, 1000}, stream.get());
  const GpuArray<float> rows(4, stream.get());
  const TrainCallOptions on_stream = {.stream = stream.get()};
  const Batch batch = trainer.Prefetch({{"t", Keys{1}, Pooling::kSum, offsets.span()}}, on_stream);
  EXPECT_TRUE(Fails(trainer.Forward(batch, {rows.span()}, on_stream),
                    absl::StatusCode::kInvalidArgument, "reach 1000"));
}

}  // namespace
}  // namespace hotrow::test
