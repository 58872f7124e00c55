// What only a CUDA trainer has: arrays in device memory, and the caller's streams.

#include <cstdlib>
#include <optional>

#include "tests/cuda/gpu_memory.h"
#include "tests/cuda/gpu_scenes.h"
#include "tests/support/eventually.h"
#include "tests/support/stall_free_clock.h"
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

TEST_P(GpuTrainerTest, RowsArePublishedBesideTheApplicationsGraphCapture) {
  const Trainer trainer = NewTrainer({.publish_interval = Seconds(0.001)});
  const GpuStream stream;
  const TrainCallOptions on_stream = {.stream = stream.get()};
  const Batch batch = Backpropagate(trainer, table_, {1}, -1);

  GraphCapture capture;
  ASSERT_OK(trainer.Step({.stream = stream.get()}));
  const Batch coming = trainer.Prefetch({{"t", Sequence(1, 5000)}}, on_stream);
  EXPECT_TRUE(Eventually([&] { return trainer.stats().written_rows == 1; }));
  EXPECT_EQ(capture.End(), cudaSuccess);
  EXPECT_EQ(ForwardOf(trainer, coming, 10000)[0], 1);
  ASSERT_OK(trainer.Close());
  EXPECT_EQ(StoredRows(table_), (StoredRowMap{{1, {1, 1}}}));
}

TEST_P(GpuTrainerTest, ACallInACaptureIsRefusedAndHarmsNeither) {
  const Trainer trainer = NewTrainer();
  const Batch batch = Backpropagate(trainer, table_, {1}, -1);
  const auto refused = [](const auto& result) {
    return Fails(result, absl::StatusCode::kInvalidArgument, "a CUDA graph cannot capture it");
  };
  Floats rows(2);

  GraphCapture capture;
  const Batch captured = trainer.Prefetch({{"t", Keys{1}}}, {.stream = capture.stream()});
  EXPECT_TRUE(refused(trainer.Forward(batch, {rows}, {.stream = capture.stream()})));
  EXPECT_TRUE(refused(trainer.Step({.stream = capture.stream()})));
  EXPECT_EQ(capture.End(), cudaSuccess);
  EXPECT_TRUE(refused(trainer.Forward(captured, {rows})));
  ASSERT_OK(trainer.Step());
  EXPECT_EQ(ForwardOf(trainer, batch, 2), Floats(2, 1));
}

TEST_P(GpuTrainerTest, ABatchWhoseKeysCameTooLateCanBeTriedAgain) {
  const StallFreeClock clock;
  const Trainer trainer = NewTrainer({.timeout = Seconds(1)});
  const GpuStream stream;
  const GpuArray<Key> keys(Keys{4, 5}, stream.get());
  const TrainCallOptions patient = {.timeout = Seconds(60), .stream = stream.get()};
  Floats rows(4, -99);
  // Allocating, or loading a kernel, would wait for the stall.
  ASSERT_OK(trainer.Forward(trainer.Prefetch({{"t", keys.span()}}, patient), {rows}, patient));
  ASSERT_OK(trainer.Flush({patient.timeout}));

  std::optional<StalledStream> stall(stream.get());
  const Seconds fetching = trainer.stats().fetching;
  const Batch batch = trainer.Prefetch({{"t", keys.span()}}, patient);
  ASSERT_TRUE(Eventually([&] { return trainer.stats().fetching >= fetching + Seconds(0.9); }));
  EXPECT_TRUE(
      absl::IsDeadlineExceeded(trainer.Forward(batch, {rows}, {Seconds(0.01), stream.get()})));
  stall.reset();
  std::ranges::fill(rows, -99);
  ASSERT_OK(trainer.Forward(batch, {rows}, patient));
  EXPECT_EQ(rows, Floats(4, 0));
  ASSERT_OK(trainer.Close({patient.timeout}));
}

TEST_P(GpuTrainerTest, ACacheLargerThanTheCardIsRefusedAtOnce) {
  Must(store_.CreateTable("wide", CounterSpec(1024)));
  for (const char* const device : {"cuda", "auto"}) {
    EXPECT_TRUE(
        Fails(store_.CreateTrainer({"wide"}, {.cache_bytes = MoreThanTheCard(), .device = device}),
              absl::StatusCode::kResourceExhausted, "the cache does not fit"));
  }
}

// Tables of two row sizes take turns at the whole budget, so pages must change hands.
TEST_P(GpuTrainerTest, TrainingGoesOnWhenTheApplicationTakesAllOtherMemory) {
  if (GetParam() == "gpu" && std::getenv("HOTROW_EXCLUSIVE_GPU") == nullptr) {
    GTEST_SKIP() << "it fills the card, so it needs HOTROW_EXCLUSIVE_GPU";
  }
  const Table wide = Must(store_.CreateTable("wide", CounterSpec(250)));
  const Table wider = Must(store_.CreateTable("wider", CounterSpec(500)));
  const Trainer trainer =
      NewTrainer({.cache_bytes = 256 * kKiB, .publish_interval = {}}, {"wide", "wider"});
  // A flush sees the batch's scratch memory back, so the next batch needs no other.
  const auto count_up = [&](const Table& table, Key first) {
    CountUp(trainer, table, Sequence(first, 20));
    Check(trainer.Flush());
  };
  count_up(wider, 1000);

  const FullCard full;
  for (const Table* const table : {&wide, &wider, &wide, &wider}) {
    for (Key first = 0; first < 300; first += 20) count_up(*table, first);
  }
  ASSERT_OK(trainer.Close());
  EXPECT_EQ(Must(wide.Lookup(Sequence(0, 300))), Floats(300 * 250, 2));
  EXPECT_EQ(Must(wider.Lookup(Sequence(0, 300))), Floats(300 * 500, 2));
}

}  // namespace
}  // namespace hotrow::test
