// What only a GPU does, real or emulated: device memory, streams, and row maths in kernels.

#include <cmath>
#include <cstring>
#include <deque>
#include <future>
#include <random>

#include "common/row_ops.h"
#include "hotrow/hotrow.h"
#include "tests/cuda/device_driver.h"
#include "tests/cuda/devices.h"
#include "tests/cuda/gpu_memory.h"
#include "tests/cuda/row_math_kernels.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace hotrow::test {
namespace {

class GpuCacheTest : public DeviceTest {
 protected:
  static constexpr int kFetched = DeviceDriver::kFetched;

  static DeviceDriver Open(uint32_t dim, uint64_t size_bytes) {
    return {OpenDevice({{dim}, size_bytes}), {dim}};
  }

  // What a lookup of `keys` gives when those below `cached` are held in version 1.
  static std::vector<float> Expected(const DeviceDriver& cache, const std::vector<Key>& keys,
                                     Key cached) {
    std::vector<float> rows;
    for (const Key& key : keys) {
      const std::vector<float> row = cache.rows_of(0).Make({&key, 1}, key < cached ? 1 : kFetched);
      rows.insert(rows.end(), row.begin(), row.end());
    }
    return rows;
  }
};
HOTROW_TEST_ON(GpuCacheTest, GpuDevices());

TEST_P(GpuCacheTest, KeysAndRowsMayEachBeInHostOrDeviceMemory) {
  const GpuStream own_stream;
  for (const uint32_t dim : {1, 7, 64}) {
    DeviceDriver cache = Open(dim, kMiB);
    cache.Admit(0, KeyRange(0, 100), 1);
    std::vector<Key> keys = KeyRange(50, 131);
    keys.insert(keys.end(), {170, 60, 170});
    for (int places = 0; places < 8; ++places) {
      SCOPED_TRACE(::testing::Message() << "dim " << dim << ", places " << places);
      cudaStream_t stream = (places & 4) != 0 ? own_stream.get() : nullptr;
      const GpuArray<Key> device_keys(keys, stream);
      const GpuArray<float> device_rows(keys.size() * dim, stream);
      std::vector<float> host_rows(keys.size() * dim);
      const auto result =
          Must(cache.Run({0, (places & 1) != 0 ? device_keys.span() : std::span(keys),
                          (places & 2) != 0 ? device_rows.data() : host_rows.data(), stream}));
      EXPECT_EQ(result.misses, 83);
      EXPECT_EQ((places & 2) != 0 ? device_rows.Read() : host_rows, Expected(cache, keys, 100));
    }
  }
}

TEST_P(GpuCacheTest, ThePublicCacheTakesDeviceMemoryAndAStream) {
  const TempDir dir;
  const Table table = Must(Must(Store::Open(dir.path())).CreateTable("t", {.dim = 12}));
  const Cache cache = Must(table.CreateCache({kMiB, "cuda"}));
  const GpuStream stream;
  for (const Key first : {0, 50, 50}) {
    const std::vector<Key> keys = KeyRange(first, 100);
    const GpuArray<Key> device_keys(keys, stream.get());
    const GpuArray<float> rows(keys.size() * 12, stream.get());
    ASSERT_OK(cache.Lookup(device_keys.span(), rows.span(), {.stream = stream.get()}));
    EXPECT_EQ(rows.Read(), Must(table.Lookup(keys)));
  }
}

TEST_P(GpuCacheTest, PinnedAndManagedRowsAreCompleteOnReturn) {
  DeviceDriver cache = Open(8, kMiB);
  cache.Admit(0, KeyRange(0, 20), 1);
  const std::vector<Key> keys = KeyRange(0, 40);
  const std::vector<float> expected = Expected(cache, keys, 20);
  const size_t bytes = expected.size() * sizeof(float);
  void* pinned = nullptr;
  void* managed = nullptr;
  ThrowIfFailed(cudaHostAlloc(&pinned, bytes, 0));
  ThrowIfFailed(cudaMallocManaged(&managed, bytes));
  for (void* const rows : {pinned, managed}) {
    ASSERT_OK(cache.Run({0, keys, static_cast<float*>(rows)}));
    EXPECT_EQ(std::memcmp(rows, expected.data(), bytes), 0);
  }
  ThrowIfFailed(cudaFreeHost(pinned));
  ThrowIfFailed(cudaFree(managed));
}

TEST_P(GpuCacheTest, RowsNeedOnlyAFloatsAlignmentAndTheirNeighboursStay) {
  DeviceDriver cache = Open(8, kMiB);
  cache.Admit(0, KeyRange(0, 20), 1);
  const std::vector<Key> keys = KeyRange(0, 45);
  for (int offset = 0; offset < 4; ++offset) {
    std::vector<float> expected = Expected(cache, keys, 20);
    expected.insert(expected.begin(), offset, -1);
    expected.insert(expected.end(), 16, -1);
    const GpuArray<float> rows(std::vector<float>(expected.size(), -1), nullptr);
    ASSERT_OK(cache.Run({0, keys, rows.data() + offset}));
    EXPECT_EQ(rows.Read(), expected) << offset;
  }
}

TEST_P(GpuCacheTest, RefusesMisalignedDeviceMemory) {
  DeviceDriver cache = Open(1, kMiB);
  const GpuArray<char> bytes(64, nullptr);
  const std::span<const Key> keys(reinterpret_cast<const Key*>(bytes.data() + 4), 1);
  float row = 0;
  EXPECT_TRUE(Fails(cache.Run({0, keys, &row}), absl::StatusCode::kInvalidArgument,
                    "keys in GPU memory must be aligned"));
}

TEST_P(GpuCacheTest, FetchesInPiecesWhenTheMissesExceedTheScratchMemory) {
  DeviceDriver cache = Open(4096, kMiB);
  cache.Admit(0, KeyRange(0, 5), 1);
  std::vector<Key> keys = KeyRange(0, 150);
  keys.insert(keys.end(), {149, 5, 70});
  const GpuArray<float> rows(keys.size() * 4096, nullptr);
  const auto result = Must(cache.Run({0, keys, rows.data()}));
  EXPECT_EQ(result.fetches.size(), 3);  // 64 rows fit.
  EXPECT_TRUE(rows.Read() == Expected(cache, keys, 5));
}

// The misses of the part for the host lie across two fetches.
TEST_P(GpuCacheTest, PartsForTheHostAndForTheDeviceShareTheirFetches) {
  DeviceDriver cache = Open(4096, kMiB);
  cache.Admit(0, KeyRange(0, 5), 1);
  const std::vector<Key> few = KeyRange(0, 50);
  const std::vector<Key> many = KeyRange(0, 100);
  const GpuArray<float> before(few.size() * 4096, nullptr);
  std::vector<float> between(few.size() * 4096);
  const GpuArray<float> after(many.size() * 4096, nullptr);
  const internal::CacheDevice::Part parts[] = {
      {{"t", few, before.span()}, 0}, {{"t", few, between}, 0}, {{"t", many, after.span()}, 0}};
  int fetches = 0;
  const auto fetch = [&](std::span<const internal::RowBatch> batches) {
    ++fetches;
    for (const internal::RowBatch& batch : batches) {
      std::ranges::copy(cache.rows_of(0).Make(batch.keys, DeviceDriver::kFetched),
                        batch.rows.begin());
    }
    return absl::OkStatus();
  };
  ASSERT_OK(cache.device().Lookup(
      {.parts = parts, .deadline = Deadline::After(std::chrono::seconds(60))}, fetch));
  EXPECT_EQ(fetches, 3);  // Of 45, 45 and 95 misses, 64 fit.
  EXPECT_TRUE(before.Read() == Expected(cache, few, 5));
  EXPECT_TRUE(between == Expected(cache, few, 5));
  EXPECT_TRUE(after.Read() == Expected(cache, many, 5));
}

TEST_P(GpuCacheTest, OneThreadMayGoFromStreamToStreamWithoutWaiting) {
  DeviceDriver cache = Open(16, kMiB);
  const GpuStream streams[2];
  std::deque<GpuArray<float>> results;
  for (int i = 0; i < 40; ++i) results.emplace_back(60 * 16, streams[i % 2].get());
  for (int i = 0; i < 40; ++i) {
    ASSERT_OK(cache.Run({0, KeyRange(i * 100, 60), results[i].data(), streams[i % 2].get()}));
  }
  for (int i = 0; i < 40; ++i) {
    ASSERT_TRUE(results[i].Read() == Expected(cache, KeyRange(i * 100, 60), 0)) << "wrong rows";
  }
}

TEST_P(GpuCacheTest, MoreThreadsAndStreamsThanWorkspacesShareACache) {
  DeviceDriver cache = Open(8, kMiB);
  cache.Admit(0, KeyRange(0, 100), 1);
  const auto read = [&](Key first) {
    const GpuStream stream;
    const GpuArray<float> rows(50 * 8, stream.get());
    for (int round = 0; round < Rounds(4); ++round) {
      const std::vector<Key> keys = KeyRange(first + round, 50);
      ASSERT_OK(cache.Run({0, keys, rows.data(), stream.get()}));
      ASSERT_EQ(rows.Read(), Expected(cache, keys, 100));
    }
  };
  std::vector<std::future<void>> threads;
  for (Key i = 0; i < 24; ++i) threads.push_back(std::async(std::launch::async, read, 4 * i));
  for (std::future<void>& thread : threads) thread.get();
}

TEST_P(GpuCacheTest, UsesSlotsBeyond4GiB) {
  auto device = OpenDevice({{2048}, 5 * kGiB});
  if (absl::IsResourceExhausted(device.status())) GTEST_SKIP() << device.status().message();
  DeviceDriver cache(std::move(device), {2048});
  cache.Admit(0, KeyRange(0, 20), 1);  // The arena fills from the top.
  EXPECT_THAT(cache.Lookup(0, KeyRange(0, 20)).versions, ::testing::Each(1));
}

TEST_P(GpuCacheTest, ExplainsWhatItCannotOpen) {
  using absl::StatusCode;
  EXPECT_TRUE(Fails(internal::OpenCudaDevice(999, {{8}, kMiB}), StatusCode::kInvalidArgument,
                    "there is no cuda:999"));
  EXPECT_TRUE(Fails(OpenDevice({{8}, 1024 * kGiB}), StatusCode::kResourceExhausted,
                    "of GPU memory: out of memory"));
  EXPECT_TRUE(Fails(OpenDevice({{8}, kKiB}), StatusCode::kInvalidArgument, "takes from 56"));
  EXPECT_TRUE(Fails(OpenDevice({{0}, kMiB}), StatusCode::kInvalidArgument, "dim is 0"));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_EQ(Open(8, kMiB).Lookup(0, KeyRange(0, 3)).misses, 3);
}

using RowMathOnGpuTest = DeviceTest;
HOTROW_TEST_ON(RowMathOnGpuTest, GpuDevices());

bool SameBits(const std::vector<float>& a, const std::vector<float>& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
}

TEST_P(RowMathOnGpuTest, InitializersGiveTheBitsOfTheCpu) {
  std::vector<Key> keys = ExtremeKeys();
  for (const Key key : KeyRange(2, Rounds(200))) keys.push_back(key);
  const GpuArray<Key> device_keys(keys, nullptr);
  for (const Init init : {Init::kUniform, Init::kNormal}) {
    const TableSpec spec = {.dim = 77, .init = init, .init_scale = 0.3, .seed = 11};
    std::vector<float> expected(keys.size() * spec.dim);
    for (size_t i = 0; i < keys.size(); ++i) InitValues(spec, keys[i], &expected[i * spec.dim]);
    const GpuArray<float> values(expected.size(), nullptr);
    ThrowIfFailed(LaunchInit({init == Init::kNormal, 0.3F, spec.seed, spec.dim, device_keys.data(),
                              static_cast<uint32_t>(keys.size()), values.data()},
                             nullptr));
    EXPECT_TRUE(SameBits(values.Read(), expected)) << static_cast<int>(init);
  }
}

TEST_P(RowMathOnGpuTest, OptimizersGiveTheBitsOfTheCpu) {
  constexpr uint32_t kRows = 9;
  const row_math::StepConstants constants = {
      0.05F, 1e-7F, 0.01F, static_cast<float>(1 - 0.9), static_cast<float>(1 - 0.999), 1, 0.02F,
      0.1F,  0.9,   0.999};
  const std::pair<Optimizer, StepArgs::Rule> rules[] = {
      {Optimizer::kSgd, StepArgs::kSgd},
      {Optimizer::kAdagrad, StepArgs::kAdagrad},
      {Optimizer::kRowwiseAdagrad, StepArgs::kRowwiseAdagrad},
      {Optimizer::kAdam, StepArgs::kAdam},
      {Optimizer::kFtrl, StepArgs::kFtrl}};
  std::mt19937_64 random(4);
  std::normal_distribution<float> normal;
  for (const auto& [optimizer, rule] : rules) {
    for (const uint32_t dim : {5, 100}) {
      const TableSpec spec = {.dim = dim,
                              .optimizer = optimizer,
                              .eps = 1e-7,
                              .weight_decay = 0.01,
                              .l1 = 0.02,
                              .l2 = 0.1};
      const uint32_t row_floats = FullRowFloats(spec);
      std::vector<float> expected(kRows * row_floats);
      for (uint32_t row = 0; row < kRows; ++row) {
        // Every third row starts at zero, and gets gradients whose squares are subnormal.
        if (row % 3 != 0) InitValues(spec, row, &expected[row * row_floats]);
        InitState(spec, expected.data() + row * row_floats + dim);
      }
      const GpuArray<float> rows(expected, nullptr);
      for (int step = 0; step < Rounds(10); ++step) {
        std::vector<float> gradients(kRows * dim);
        for (size_t i = 0; i < gradients.size(); ++i) {
          gradients[i] = normal(random) * (i / dim % 3 == 0 ? 1e-20F : 1);
        }
        StepRows(spec, 0.05, kRows, gradients.data(), expected.data());
        const GpuArray<float> device_gradients(gradients, nullptr);
        ThrowIfFailed(LaunchStep(
            {rule, constants, dim, row_floats, device_gradients.data(), kRows, rows.data()},
            nullptr));
      }
      EXPECT_TRUE(SameBits(rows.Read(), expected)) << "rule " << rule << ", dim " << dim;
    }
  }
}

}  // namespace
}  // namespace hotrow::test
