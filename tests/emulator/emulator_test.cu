// The emulator shows the faults that it is there to show, and no others.

#include <gtest/gtest.h>

#include <cmath>
#include <set>
#include <thread>
#include <vector>

#include "client/cuda/kernel_support.cuh"
#include "tests/cuda/gpu_memory.h"
#include "tests/cuda/gpu_scenes.h"

namespace hotrow::test {
namespace {

using gpu::kBlockThreads;
using gpu::Load;
using gpu::Store;
using gpu::ThreadInGrid;
using Words = uint32_t*;

void Queue(void (*kernel)(Words), uint32_t blocks, cudaStream_t stream, Words words) {
  ThrowIfFailed(gpu::Preload(kernel));
  ThrowIfFailed(gpu::Launch(kernel, blocks, stream, words));
}

// The words that one block of `kernel` leaves, from zeros.
std::vector<uint32_t> RunBlock(void (*kernel)(Words), size_t words = kBlockThreads) {
  const GpuArray<uint32_t> array(std::vector<uint32_t>(words), nullptr);
  Queue(kernel, 1, nullptr, array.data());
  return array.Read();
}

HOTROW_KERNEL StoreOne(Words words) { Store(words + ThreadInGrid(), 1U); }
HOTROW_KERNEL Double(Words words) {
  Store(words + ThreadInGrid(), 2 * Load(words + ThreadInGrid()));
}

TEST(EmulatorTest, DeviceMemoryStartsAsNan) {
  for (const float value : GpuArray<float>(100, nullptr).Read()) EXPECT_TRUE(std::isnan(value));
}

TEST(EmulatorTest, ARaceLosesUpdatesAndAnAtomicDoesNot) {
  const auto sums = RunBlock([](Words words) {
    Store(words, Load(words) + 1);
    gpu::AddRelaxed(words + 1, 1);
  });
  EXPECT_LT(sums[0], kBlockThreads);
  EXPECT_EQ(sums[1], kBlockThreads);
}

template <bool kBarrier>
HOTROW_KERNEL ReadNeighbour(Words words) {
  auto& shared = gpu::Shared<uint32_t[kBlockThreads]>();
  shared[threadIdx.x] = 7;
  if (kBarrier) __syncthreads();
  Store(words + threadIdx.x, shared[threadIdx.x ^ 1]);
}

TEST(EmulatorTest, EvenOneWarpNeedsABarrierToShareMemory) {
  const std::vector<uint32_t> sevens(kBlockThreads, 7);
  EXPECT_EQ(RunBlock(ReadNeighbour<true>), sevens);
  EXPECT_NE(RunBlock(ReadNeighbour<false>), sevens);
}

TEST(EmulatorTest, WarpPrimitivesSeeEveryLane) {
  const auto words = RunBlock([](Words words) {
    const uint32_t votes = __ballot_sync(gpu::kWholeWarp, threadIdx.x % 32 < 3);
    Store(words + threadIdx.x, 1000 * votes + __shfl_sync(gpu::kWholeWarp, threadIdx.x, 5));
  });
  for (uint32_t i = 0; i < kBlockThreads; ++i) EXPECT_EQ(words[i], 7000 + i / 32 * 32 + 5);
}

// The values that are ever left when one stream stores ones and a second doubles them.
std::set<uint32_t> Outcomes(cudaStream_t first, cudaStream_t second, bool wait) {
  std::set<uint32_t> outcomes;
  cudaEvent_t stored = nullptr;
  ThrowIfFailed(cudaEventCreateWithFlags(&stored, cudaEventDisableTiming));
  for (int round = 0; round < 30; ++round) {
    const GpuArray<uint32_t> words(std::vector<uint32_t>(kBlockThreads), first);
    Queue(StoreOne, 1, first, words.data());
    ThrowIfFailed(cudaEventRecord(stored, first));
    if (wait) ThrowIfFailed(cudaStreamWaitEvent(second, stored, 0));
    Queue(Double, 1, second, words.data());
    ThrowIfFailed(cudaStreamSynchronize(second));
    for (const uint32_t word : words.Read()) outcomes.insert(word);
  }
  ThrowIfFailed(cudaEventDestroy(stored));
  return outcomes;
}

TEST(EmulatorTest, StreamsInterleaveUnlessSomethingOrdersThem) {
  const GpuStream first;
  const GpuStream second;
  cudaStream_t blocking = nullptr;
  ThrowIfFailed(cudaStreamCreateWithPriority(&blocking, cudaStreamDefault, 0));
  const std::set<uint32_t> in_order = {2};
  EXPECT_EQ(Outcomes(first.get(), second.get(), true), in_order);
  EXPECT_EQ(Outcomes(blocking, nullptr, false), in_order);
  EXPECT_NE(Outcomes(first.get(), nullptr, false), in_order);
  EXPECT_TRUE(Outcomes(first.get(), second.get(), false).contains(1));
  ThrowIfFailed(cudaStreamDestroy(blocking));
}

TEST(EmulatorTest, AnEmptyLaunchIsAnError) {
  Words words = nullptr;
  void* parameters[] = {&words};
  ThrowIfFailed(gpu::Preload(StoreOne));
  EXPECT_EQ(cudaLaunchKernel(StoreOne, dim3(0), dim3(32), parameters, 0, nullptr),
            cudaErrorInvalidConfiguration);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidConfiguration);
}

TEST(EmulatorTest, OnlyARelaxedThreadMayAllocateBesideAGlobalCapture) {
  for (const auto mode : {cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed}) {
    const bool relaxed = mode == cudaStreamCaptureModeRelaxed;
    GraphCapture capture;
    std::thread([&, own = mode]() mutable {
      ThrowIfFailed(cudaThreadExchangeStreamCaptureMode(&own));
      void* memory = nullptr;
      EXPECT_EQ(cudaMalloc(&memory, 1), relaxed ? cudaSuccess : cudaErrorStreamCaptureUnsupported);
      cudaFree(memory);
    }).join();
    EXPECT_EQ(capture.End(), relaxed ? cudaSuccess : cudaErrorStreamCaptureInvalidated);
  }
}

TEST(EmulatorDeathTest, BadAccessesFault) {
  EXPECT_DEATH(RunBlock(StoreOne, kBlockThreads - 1), "out of bounds");
  EXPECT_DEATH(RunBlock([](Words words) { Store(words - 1, 1U); }), "out of bounds");
  EXPECT_DEATH(RunBlock([](Words words) { Load(reinterpret_cast<float4*>(words + 1)); }),
               "misaligned");
  static uint32_t pageable = 0;
  EXPECT_DEATH(RunBlock([](Words) { Load(&pageable); }), "pageable");
}

TEST(EmulatorDeathTest, AKernelThatWasNotPreloadedOnThisGpuFaults) {
  void (*const kernel)(Words) = [](Words) {};
  EXPECT_DEATH(gpu::Launch(kernel, 1, nullptr, Words{}), "preloaded");
  RunBlock(kernel);
  EXPECT_DEATH((cudaSetDevice(1), gpu::Launch(kernel, 1, nullptr, Words{})), "preloaded");
}

TEST(EmulatorDeathTest, TheHostCannotTouchDeviceMemory) {
  const GpuArray<uint32_t> words(1, nullptr);
  EXPECT_DEATH(*static_cast<volatile uint32_t*>(words.data()) = 1, "");
}

TEST(EmulatorDeathTest, ABarrierThatSomeThreadsSkipFaults) {
  const auto diverge = [](Words) {
    if (threadIdx.x != 0) __syncthreads();
  };
  EXPECT_DEATH(RunBlock(diverge), "barrier");
}

}  // namespace
}  // namespace hotrow::test
