// Jobs of two ranks on machines that only the emulator can arrange.

#include <optional>

#include "tests/cuda/gpu_memory.h"
#include "tests/cuda/gpu_scenes.h"
#include "tests/emulator/emulator.h"
#include "tests/support/eventually.h"
#include "tests/support/stall_free_clock.h"
#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

using absl::StatusCode;
using ::testing::HasSubstr;

class EmulatedRanksTest : public TrainTest {
 protected:
  absl::StatusOr<Trainer> Join(uint32_t rank, const std::string& device,
                               uint64_t cache_bytes = kMiB) const {
    return store_.CreateTrainer(
        {"t"}, {.cache_bytes = cache_bytes, .device = device, .rank = rank, .world_size = 2});
  }

  void ExpectOneStepOf(const Keys& keys) const {
    EXPECT_EQ(Must(table_.Lookup(keys)), Floats(2 * keys.size(), 1));
  }
};
HOTROW_TEST_ON(EmulatedRanksTest, GpuDevices());

TEST_P(EmulatedRanksTest, ARankThatMayChooseFollowsOneOnTheCpu) {
  OnEachRank(2, [&](uint32_t rank) {
    const Trainer trainer = Must(Join(rank, rank == 0 ? "auto" : "cpu"));
    EXPECT_EQ(trainer.stats().device, "cpu");
    if (rank == 0) {
      EXPECT_THAT(trainer.stats().warning, HasSubstr("since rank 1's is"));
    }
    CountUp(trainer, table_, Sequence(0, 20));
  });
  ExpectOneStepOf(Sequence(0, 20));
}

TEST_P(EmulatedRanksTest, ARankThatWasToldToUseAGpuDoesNot) {
  OnEachRank(2, [&](uint32_t rank) {
    EXPECT_TRUE(Fails(Join(rank, rank == 0 ? "cuda" : "cpu"), StatusCode::kInvalidArgument,
                      "rank 0 has its rows on a GPU, but rank 1 has its rows on the CPU"));
    EXPECT_EQ(Must(Join(rank, rank == 0 ? "cuda" : "auto")).stats().device, "cuda:0");
  });
}

TEST_P(EmulatedRanksTest, AllHearOfACacheThatDoesNotFitOrAMissingNccl) {
  OnEachRank(2, [&](uint32_t rank) {
    EXPECT_TRUE(Fails(Join(rank, "cuda", rank == 0 ? kMiB : 8 * MoreThanTheCard()),
                      StatusCode::kResourceExhausted, "rank 1: "));
  });
  const emulator::ScopedHardware without({.has_nccl = false});
  OnEachRank(2, [&](uint32_t rank) {
    EXPECT_TRUE(Fails(Join(rank, "auto"), StatusCode::kFailedPrecondition, "NCCL"));
  });
}

TEST_P(EmulatedRanksTest, AStepIsTwoNcclGroupsAndNothingElseNeedsAny) {
  constexpr int kSteps = 3;
  const uint64_t before = emulator::NcclGroups();
  OnEachRank(2, [&](uint32_t rank) {
    const Trainer trainer = Must(Join(rank, "cuda"));
    for (Key step = 0; step < kSteps; ++step) CountUp(trainer, table_, Sequence(100 * step, 100));
    ASSERT_OK(trainer.Close());
  });
  EXPECT_EQ(emulator::NcclGroups() - before, 2 * kSteps * 2);
  ExpectOneStepOf(Sequence(0, 100 * kSteps));
}

// A barrier over NCCL is a kernel that holds the stream until the other ranks come.
TEST_P(EmulatedRanksTest, ARankAtABarrierServesALoneCallThatNeedsMoreMemory) {
  auto joining = std::async(std::launch::async, [&] { return Must(Join(1, "cuda", 64 * kKiB)); });
  const Trainer alone = Must(Join(0, "cuda", 64 * kKiB));
  const Trainer waiting = joining.get();
  OnEachRank(2, [&](uint32_t rank) { CountUp(rank == 0 ? alone : waiting, table_, {9}); });
  const GpuStream own;
  const TrainCallOptions on_own = {.stream = own.get()};
  ThrowIfFailed(cudaStreamSynchronize(nullptr));
  {
    const Batch batch = alone.Prefetch({{"t", Sequence(0, 10000)}}, on_own);
    const StalledStream barrier(nullptr);
    const emulator::ScopedHardware busy({.frees_hang = true});
    Floats rows(20000);
    auto evaluated =
        std::async(std::launch::async, [&] { return alone.Evaluate(batch, {rows}, on_own); });
    ASSERT_TRUE(Eventually([&] { return alone.awaited_call() != 0; }));
    EXPECT_TRUE(Must(waiting.Serve(alone.awaited_call())));
    EXPECT_OK(evaluated.get());
    EXPECT_EQ(rows[19], 1);
  }
  OnEachRank(2, [&](uint32_t rank) { ASSERT_OK((rank == 0 ? alone : waiting).Close()); });
}

TEST_P(EmulatedRanksTest, ArraysOnAnotherGpuAreAnErrorOnAllAndTheJobGoesOn) {
  ThrowIfFailed(cudaSetDevice(1));
  const GpuArray<float> far(4, nullptr);
  const GpuArray<Key> far_keys(2, nullptr);
  ThrowIfFailed(cudaSetDevice(0));
  const Keys keys = {1, 2};
  OnEachRank(2, [&](uint32_t rank) {
    const auto refused = [](const absl::Status& status, const std::string& what) {
      return Fails(status, StatusCode::kInvalidArgument,
                   "rank 1: the " + what + " are on cuda:1, but the cache is on cuda:0");
    };
    const Trainer trainer = Must(Join(rank, "cuda:0"));
    Floats near(4);
    const std::span<float> array = rank == 0 ? near : far.span();
    const Batch wrong = trainer.Prefetch({{"t", rank == 0 ? std::span(keys) : far_keys.span()}});
    EXPECT_TRUE(refused(trainer.Forward(wrong, {near}), "keys"));
    const Batch batch = Backpropagate(trainer, table_, keys, -1);
    EXPECT_TRUE(refused(trainer.Forward(batch, {array}), "rows"));
    EXPECT_TRUE(refused(trainer.Backward(batch, {array}), "gradients"));
    EXPECT_TRUE(refused(trainer.AllReduce(array), "values"));
    EXPECT_OK(trainer.Step());
  });
  ExpectOneStepOf(keys);
}

TEST_P(EmulatedRanksTest, ABatchWhoseKeysCameTooLateCanBeTriedAgain) {
  const StallFreeClock clock;
  const Keys keys = {4, 5};
  OnEachRank(2, [&](uint32_t rank) {
    const Trainer trainer = Must(Join(rank, "cuda"));
    ForwardOf(trainer, trainer.Prefetch({{"t", keys}}), 4);
    // That of the first batch, on which the next is de-duplicated too.
    std::optional<StalledStream> stall;
    if (rank == 1) stall.emplace(emulator::NewestStream());
    const Batch batch = trainer.Prefetch({{"t", keys}});
    Floats rows(4);
    EXPECT_TRUE(Fails(trainer.Forward(batch, {rows}, {.timeout = Seconds(rank == 1 ? 4 : 60)}),
                      StatusCode::kDeadlineExceeded, "rank 1: the GPU did not finish"));
    stall.reset();
    ASSERT_OK(trainer.Forward(batch, {rows}));
    ASSERT_OK(trainer.Backward(batch, {Floats(4, -1)}));
    ASSERT_OK(trainer.Step());
  });
  ExpectOneStepOf(keys);
}

}  // namespace
}  // namespace hotrow::test
