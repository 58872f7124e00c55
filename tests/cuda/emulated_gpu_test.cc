// What takes the emulator to arrange or to observe: broken machines, streams stopped at a chosen
// moment, and the cache's use of the runtime.

#include <future>
#include <numeric>
#include <thread>

#include "client/cuda/slot_allocator.h"
#include "hotrow/hotrow.h"
#include "tests/cuda/device_driver.h"
#include "tests/cuda/gpu_memory.h"
#include "tests/cuda/scripted_store.h"
#include "tests/emulator/emulator.h"
#include "tests/support/eventually.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace hotrow::test {
namespace {

DeviceDriver OpenEmulated(const std::vector<uint32_t>& dims, uint64_t size_bytes, int gpu = -1) {
  return {internal::OpenCudaDevice(gpu, {{dims.begin(), dims.end()}, size_bytes}), dims};
}

absl::Status OpenOn(const emulator::Hardware& hardware) {
  const emulator::ScopedHardware scope(hardware);
  return internal::OpenCudaDevice(-1, {{8}, 64 * kMiB}).status();
}

TEST(EmulatedGpuTest, OnlyAMachineWithoutAGpuGivesNotFound) {
  using absl::StatusCode;
  EXPECT_TRUE(Fails(OpenOn({.driver_version = 0}), StatusCode::kNotFound, "no NVIDIA driver"));
  EXPECT_TRUE(Fails(OpenOn({.gpus = 0}), StatusCode::kNotFound, "CUDA_VISIBLE_DEVICES"));
  EXPECT_TRUE(Fails(OpenOn({.driver_version = 12040}), StatusCode::kFailedPrecondition,
                    "supports CUDA 12.4, but hotrow was built with CUDA 13.0"));
  EXPECT_TRUE(Fails(OpenOn({.compute_capability = 70}), StatusCode::kFailedPrecondition,
                    "no code for compute capability 7.0"));
  EXPECT_TRUE(Fails(OpenOn({.memory_bytes = 60 * kMiB}), StatusCode::kResourceExhausted,
                    "cuda:0: CUDA could not allocate"));
  EXPECT_EQ(emulator::CurrentUsage().device_bytes + emulator::CurrentUsage().pinned_bytes, 0);
}

TEST(EmulatedGpuTest, AutoWarnsOnlyOfAGpuThatItCannotUse) {
  const TempDir dir;
  const Table table = Must(Must(Store::Open(dir.path())).CreateTable("t", {.dim = 4}));
  {
    const emulator::ScopedHardware none({.driver_version = 0});
    const CacheStats stats = Must(table.CreateCache({kMiB, "auto"})).stats();
    EXPECT_EQ(stats.device, "cpu");
    EXPECT_EQ(stats.warning, "");
    EXPECT_TRUE(Fails(table.CreateCache({kMiB, "cuda"}), absl::StatusCode::kNotFound,
                      "cannot use device \"cuda\": no GPU was found"));
  }
  const emulator::ScopedHardware too_old({.compute_capability = 70});
  ::testing::internal::CaptureStderr();
  const CacheStats stats = Must(table.CreateCache({kMiB, "auto"})).stats();
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), ::testing::HasSubstr("capability 7.0"));
  EXPECT_EQ(stats.device, "cpu");
  EXPECT_THAT(stats.warning, ::testing::HasSubstr("capability 7.0"));
}

TEST(EmulatedGpuTest, WorksOnItsOwnGpuAndLeavesTheCurrentOneAlone) {
  {
    DeviceDriver cache = OpenEmulated({8}, kMiB, 1);
    EXPECT_EQ(cache.device().name(), "cuda:1");
    cache.ReadThrough(0, KeyRange(0, 10));
    EXPECT_EQ(cache.ReadThrough(0, KeyRange(0, 10)), 1);

    const GpuArray<float> rows_on_gpu_0(8, nullptr);
    EXPECT_TRUE(Fails(cache.Run({0, KeyRange(0, 1), rows_on_gpu_0.data()}),
                      absl::StatusCode::kInvalidArgument,
                      "the rows are on cuda:0, but the cache is on cuda:1"));
    const GpuStream stream_on_gpu_0;
    float row[8];
    EXPECT_FALSE(cache.Run({0, KeyRange(0, 1), row, stream_on_gpu_0.get()}).ok());
    ThrowIfFailed(cudaStreamSynchronize(stream_on_gpu_0.get()));
    EXPECT_EQ(cache.ReadThrough(0, KeyRange(0, 10)), 1);
  }
  int current = -1;
  ThrowIfFailed(cudaGetDevice(&current));
  EXPECT_EQ(current, 0);
}

TEST(EmulatedGpuTest, AllocatesNothingInTheSteadyStateAndKeepsToItsBounds) {
  constexpr uint64_t kBudget = 64 * kKiB;
  {
    DeviceDriver cache = OpenEmulated({8, 20}, kBudget);
    EXPECT_LE(emulator::CurrentUsage().device_bytes, kBudget + 129 * kKiB);
    EXPECT_LE(emulator::CurrentUsage().pinned_bytes, 2 * kMiB);
    cache.ReadThrough(1, KeyRange(0, 256));
    const uint64_t allocations = emulator::CurrentUsage().allocations;
    for (const uint32_t table : {0, 1, 0, 1}) {
      cache.ReadThrough(table, KeyRange(0, 1500));
      ASSERT_OK(cache.device().Invalidate(table, KeyRange(0, 100)));
    }
    EXPECT_EQ(emulator::CurrentUsage().allocations, allocations);
  }
  EXPECT_EQ(emulator::CurrentUsage().device_bytes + emulator::CurrentUsage().pinned_bytes, 0);
}

TEST(EmulatedGpuTest, EmptyCallsLaunchNothing) {
  DeviceDriver cache = OpenEmulated({8}, kMiB);
  const uint64_t launches = emulator::CurrentUsage().launches;
  cache.Lookup(0, {});
  cache.Admit(0, {}, 1);
  ASSERT_OK(cache.device().Invalidate(0, {}));
  EXPECT_EQ(emulator::CurrentUsage().launches, launches);
}

// 80 tables are too many for any kernel's parameters.
TEST(EmulatedGpuTest, LaunchesDoNotDependOnTheNumberOfTables) {
  const internal::RowShape shapes[] = {
      {4}, {7, Dtype::kBf16}, {8, Dtype::kInt8}, {3}, {8, Dtype::kFp16}};
  const std::vector<Key> keys = {1, 2, 3};
  const GpuArray<int64_t> offsets({0, 2}, nullptr);
  for (const uint32_t tables : {1, 26, 80}) {
    SCOPED_TRACE(tables);
    internal::CacheDeviceOptions options = {.size_bytes = kMiB};
    for (uint32_t i = 0; i < tables; ++i) options.tables.push_back(shapes[i % std::size(shapes)]);
    const auto device = Must(internal::OpenCudaDevice(-1, options));
    const GpuArray<float> rows(tables * 24, nullptr);
    std::vector<internal::CacheDevice::Part> parts(tables);
    for (uint32_t i = 0; i < tables; ++i) {
      const bool pooled = i % 2 == 0;
      parts[i] = {{.keys = keys,
                   .rows = rows.span().subspan(i * 24, (pooled ? 2 : 3) * options.tables[i].dim),
                   .pooling = pooled ? Pooling::kSum : Pooling::kNone,
                   .offsets = offsets.span().first(pooled ? 2 : 0)},
                  i};
    }
    const auto launches_of = [](const auto& work) {
      const uint64_t before = emulator::CurrentUsage().launches;
      work();
      return emulator::CurrentUsage().launches - before;
    };
    std::vector<internal::RowBatch> missed;
    const auto fetch = [&](std::span<const internal::RowBatch> batches) {
      missed.assign(batches.begin(), batches.end());
      return absl::OkStatus();
    };
    const auto look_up = [&] {
      missed.clear();
      EXPECT_OK(device->Lookup(
          {.parts = parts, .deadline = Deadline::After(std::chrono::seconds(60))}, fetch));
    };
    EXPECT_EQ(launches_of(look_up), 3);
    EXPECT_EQ(missed.size(), tables);
    // The rows all fit slots of one size.
    EXPECT_EQ(launches_of([&] { EXPECT_OK(device->Admit(1, missed, 0, {true, 0})); }), 3);
    ASSERT_EQ(device->rows(), tables * keys.size());
    EXPECT_EQ(launches_of(look_up), 1);
    EXPECT_EQ(missed.size(), 0);
    const GpuArray<int64_t> lengths({2, std::ssize(keys) - 2}, nullptr);
    for (auto& part : parts) part.offsets = Lengths(lengths.span().first(part.offsets.size()));
    EXPECT_EQ(launches_of(look_up), 1);
    rows.Read();
  }
}

// The least is each key, its row and its result. The cache is nearly full, and no key repeats.
TEST(EmulatedGpuTest, HitsMoveLittleMoreThanTheLeastAndNextToNothingOverTheBus) {
  for (const auto& [dim, pooling] : {std::pair{64U, Pooling::kNone}, {128U, Pooling::kSum}}) {
    DeviceDriver cache = OpenEmulated({dim}, 1100 * (dim * sizeof(float) + 32));
    const std::vector<Key> offered = KeyRange(0, 1000);
    cache.Admit(0, offered, 1);
    std::vector<Key> keys;
    const std::vector<size_t> held = Must(cache.device().Holds(0, offered));
    for (size_t i = 0; i < held.size(); i += 8) keys.push_back(held[i]);
    std::vector<int64_t> one_each(pooling == Pooling::kNone ? 0 : keys.size());
    std::iota(one_each.begin(), one_each.end(), 0);
    const GpuArray device_keys(keys, nullptr);
    const GpuArray offsets(one_each, nullptr);
    const GpuArray<float> rows(keys.size() * dim, nullptr);
    const internal::CacheDevice::Part part = {
        {"t", device_keys.span(), rows.span(), {}, pooling, offsets.span()}};
    const auto look_up = [&] {
      EXPECT_OK(cache.device().Lookup(
          {.parts = {&part, 1}, .deadline = Deadline::After(std::chrono::seconds(60))},
          [](auto) { return absl::InternalError("a miss"); }));
      ThrowIfFailed(cudaStreamSynchronize(nullptr));
    };
    look_up();  // It clears its scratch memory.
    const emulator::Traffic moved = emulator::MeasureTraffic(look_up);
    const uint64_t least = keys.size() * (sizeof(Key) + 2 * sizeof(float) * dim);
    EXPECT_GE(moved.device_bytes, least);
    EXPECT_LE(moved.device_bytes, 1.25 * least);
    EXPECT_EQ(moved.pinned_bytes, 32);
  }
}

TEST(EmulatedGpuTest, ArraysThatShareAnAllocationAreLocatedOnceAndStillChecked) {
  DeviceDriver cache = OpenEmulated({1}, kMiB);
  const std::vector<Key> keys = KeyRange(0, 26);
  cache.Admit(0, keys, 1);
  const GpuArray device_keys(keys, nullptr);
  const GpuArray<float> rows(keys.size(), nullptr);
  std::vector<internal::CacheDevice::Part> parts(keys.size());
  for (size_t i = 0; i < parts.size(); ++i)
    parts[i] = {{"t", device_keys.span().subspan(i, 1), rows.span().subspan(i, 1)}};
  const auto look_up = [&] {
    return cache.device().Lookup(
        {.parts = parts, .deadline = Deadline::After(std::chrono::seconds(60))},
        [](auto) { return absl::InternalError("a miss"); });
  };
  const uint64_t queries = emulator::PointerQueries();
  ASSERT_OK(look_up());
  EXPECT_EQ(emulator::PointerQueries() - queries, 4);
  EXPECT_EQ(rows.Read(), cache.rows_of(0).Make(keys, 1));

  float on_host = 0;
  parts.back().rows = {&on_host, 1};
  ASSERT_OK(look_up());
  EXPECT_EQ(on_host, rows.Read().back());
  parts.back().keys = {reinterpret_cast<const Key*>(rows.data() + 1), 1};
  EXPECT_TRUE(Fails(look_up(), absl::StatusCode::kInvalidArgument, "must be aligned"));
}

// A slot must outlast the call too, if that returns as soon as all keys have hit.
TEST(EmulatedGpuTest, ALookupThatHitsReturnsBeforeItsRowsAreMovedAndKeepsItsSlots) {
  constexpr uint32_t kDim = 2048;
  const std::vector<Key> keys = KeyRange(0, 2);
  int returned_early = 0;
  for (int round = 0; round < 100 && returned_early < 3; ++round) {
    DeviceDriver cache = OpenEmulated({kDim}, 56 * kKiB);
    cache.Admit(0, keys, 1);
    const GpuStream stream;
    const GpuArray<float> rows(keys.size() * kDim, stream.get());
    ASSERT_EQ(Must(cache.Run({0, keys, rows.data(), stream.get()})).misses, 0);
    emulator::Pause(stream.get());
    returned_early += emulator::Step(stream.get(), 1) ? 1 : 0;
    cache.Admit(0, keys, 2);
    cache.Admit(0, KeyRange(100, 6), 2);  // Takes every free slot.
    emulator::Resume(stream.get());
    ASSERT_THAT(cache.rows_of(0).Versions(keys, rows.Read()), ::testing::Each(1));
  }
  EXPECT_EQ(returned_early, 3);
}

TEST(EmulatedGpuTest, LookupsWithMissesDoNotWaitForTheUpdatersStream) {
  StoreScript store;
  const auto cache = store.OpenCache(1, {kMiB, "cuda", Seconds(3600)});
  cudaStream_t updates = emulator::NewestStream();
  emulator::Pause(updates);
  // The cache would fail if they did, as an update that takes 30 seconds counts as hung.
  for (Key key = 0; key < 10; key += 2) {
    float rows[2];
    EXPECT_OK(cache->Lookup(std::array{TableLookup{"t", {&key, 1}, {rows, 1}},
                                       TableLookup{"t", KeyRange(key + 1, 1), {rows + 1, 1}}},
                            {}));
  }
  emulator::Resume(updates);
  EXPECT_EQ(cache->stats().rows, 10);
}

TEST(EmulatedGpuTest, FetchedRowsAreStoredWithoutAnotherCall) {
  StoreScript store;
  const auto cache = store.OpenCache(1, {kMiB, "cuda", Seconds(0)});  // So it has no feed.
  const uint64_t launches = emulator::CurrentUsage().launches;
  float row[1];
  ASSERT_OK(cache->Lookup(std::array{TableLookup{"t", KeyRange(0, 1), row}}, {}));
  EXPECT_TRUE(Eventually([&] { return emulator::CurrentUsage().launches == launches + 4; }));
}

TEST(EmulatedGpuTest, ALookupIntoDeviceMemoryDoesNotWaitAfterItsFetch) {
  DeviceDriver cache = OpenEmulated({8}, kMiB);
  const GpuStream stream;
  const std::vector<Key> keys = KeyRange(0, 10);
  const GpuArray<float> rows(80, stream.get());
  EXPECT_OK(cache.Run(
      {0, keys, rows.data(), stream.get()}, [&](std::span<const internal::RowBatch> missed) {
        emulator::Pause(stream.get());
        std::ranges::copy(cache.rows_of(0).Make(missed[0].keys, 1), missed[0].rows.begin());
        return absl::OkStatus();
      }));
  emulator::Resume(stream.get());
  EXPECT_EQ(rows.Read(), cache.rows_of(0).Make(keys, 1));
}

TEST(EmulatedGpuTest, ALookupIntoHostMemoryNeedsNothingOfTheGpuAfterItsFetch) {
  DeviceDriver cache = OpenEmulated({8}, kMiB);
  cache.Admit(0, KeyRange(0, 4), 1);
  const GpuStream stream;
  const std::vector<Key> keys = {7, 0, 9, 7, 3, 8, 9};
  std::vector<float> rows(keys.size() * 8);
  EXPECT_OK(cache.Run(
      {0, keys, rows.data(), stream.get()}, [&](std::span<const internal::RowBatch> missed) {
        emulator::Pause(stream.get());
        EXPECT_THAT(missed[0].keys, ::testing::SizeIs(3));
        std::ranges::copy(cache.rows_of(0).Make(missed[0].keys, 1), missed[0].rows.begin());
        return absl::OkStatus();
      }));
  EXPECT_EQ(rows, cache.rows_of(0).Make(keys, 1));
  emulator::Resume(stream.get());
}

// A second wait would end at the deadline, since the fetch stops the stream.
TEST(EmulatedGpuTest, RowsAndFoundOnDifferentSidesCostNoSecondWait) {
  DeviceDriver cache = OpenEmulated({8}, kMiB);
  cache.Admit(0, KeyRange(0, 4), 1);
  const GpuStream stream;
  const std::vector<Key> keys = {7, 0, 9, 7, 3, 8, 9};
  const std::vector<int64_t> one_each = {0, 1, 2, 3, 4, 5, 6};
  const std::vector<uint8_t> expected_found = {1, 1, 0, 1, 1, 1, 0};
  std::vector<float> expected = cache.rows_of(0).Make(keys, 1);
  for (const int unknown : {2, 6}) std::fill_n(expected.begin() + unknown * 8L, 8, 0.0F);

  std::vector<float> host_rows(expected.size(), -1);
  const GpuArray<float> device_rows(host_rows, stream.get());
  const GpuArray<float> device_sums(host_rows, stream.get());
  std::vector<uint8_t> found_of_rows(keys.size(), 9);
  std::vector<uint8_t> found_of_sums = found_of_rows;
  const GpuArray<uint8_t> device_found(found_of_rows, stream.get());
  const internal::CacheDevice::Part parts[] = {
      {{.keys = keys, .rows = host_rows, .found = device_found.span()}, 0},
      {{.keys = keys, .rows = device_rows.span(), .found = found_of_rows}, 0},
      {{.keys = keys,
        .rows = device_sums.span(),
        .found = found_of_sums,
        .pooling = Pooling::kSum,
        .offsets = one_each},
       0}};
  const auto fetch = [&](std::span<const internal::RowBatch> batches) {
    emulator::Pause(stream.get());
    for (const internal::RowBatch& batch : batches) {
      std::ranges::copy(cache.rows_of(0).Make(batch.keys, 1), batch.rows.begin());
      std::ranges::transform(batch.keys, batch.found.begin(), [](Key key) { return key != 9; });
    }
    return absl::OkStatus();
  };
  EXPECT_OK(cache.device().Lookup({.parts = parts,
                                   .unknown = UnknownKeys::kZeros,
                                   .stream = stream.get(),
                                   .deadline = Deadline::After(std::chrono::seconds(20))},
                                  fetch));
  EXPECT_EQ(host_rows, expected);
  EXPECT_EQ(found_of_rows, expected_found);
  EXPECT_EQ(found_of_sums, expected_found);
  emulator::Resume(stream.get());
  EXPECT_EQ(device_found.Read(), expected_found);
  EXPECT_EQ(device_rows.Read(), expected);
  EXPECT_EQ(device_sums.Read(), expected);
}

TEST(EmulatedGpuTest, AnAsynchronousLookupIntoDeviceMemoryDoesNotWaitAtAll) {
  const TempDir dir;
  const Table table = Must(Must(Store::Open(dir.path())).CreateTable("t", {.dim = 8}));
  const Cache cache = Must(table.CreateCache({kMiB, "cuda", Seconds(3600)}));
  const GpuStream stream;
  const std::vector<Key> keys = KeyRange(0, 10);
  const GpuArray<float> rows(80, stream.get());
  emulator::Pause(stream.get());
  ASSERT_OK(cache.Lookup(keys, rows.span(), {.stream = stream.get(), .misses = Misses::kAsync}));
  EXPECT_EQ(cache.stats().misses, 0);
  emulator::Resume(stream.get());
  EXPECT_THAT(rows.Read(), ::testing::Each(0));
  while (cache.stats().rows < keys.size()) std::this_thread::yield();
  EXPECT_EQ(cache.stats().misses, keys.size());
}

TEST(EmulatedGpuTest, AStalledStreamCostsItsLookupsTheirDeadlinesAndNoMore) {
  DeviceDriver cache = OpenEmulated({8}, kMiB);
  const std::vector<Key> keys = KeyRange(0, 10);
  const GpuStream stalled;
  emulator::Pause(stalled.get());
  const auto time_out = [&] {
    std::vector<float> rows(80);
    DeviceDriver::Request query = {0, keys, rows.data(), stalled.get()};
    query.deadline = Deadline::After(std::chrono::milliseconds(2));
    return cache.Run(query);
  };
  EXPECT_TRUE(Fails(time_out(), absl::StatusCode::kDeadlineExceeded, "did not finish"));
  cache.Admit(0, keys, 1);
  EXPECT_THAT(cache.Lookup(0, keys).versions, ::testing::Each(1));

  for (int i = 1; i < 16; ++i) EXPECT_FALSE(time_out().ok());
  EXPECT_TRUE(Fails(time_out(), absl::StatusCode::kDeadlineExceeded, "16 lookups at a time"));
  emulator::Resume(stalled.get());
  EXPECT_THAT(cache.Lookup(0, keys).versions, ::testing::Each(1));
}

TEST(EmulatedGpuTest, ALookupStoppedHalfwayKeepsItsSlotsAndHoldsUpNoUpdate) {
  const std::vector<Key> keys = KeyRange(0, 8);
  bool stopped_after_the_end = false;
  for (uint64_t steps = 0; !stopped_after_the_end; steps += 50) {
    DeviceDriver cache = OpenEmulated({256}, 56 * kKiB);
    cache.Admit(0, keys, 1);
    const GpuStream stream;
    std::vector<float> rows(keys.size() * 256);
    emulator::Pause(stream.get());
    const uint64_t launches = emulator::CurrentUsage().launches;
    auto lookup = std::async(std::launch::async, [&] {
      return cache.Run({0, keys, rows.data(), stream.get()});
    });
    while (emulator::CurrentUsage().launches == launches) std::this_thread::yield();
    stopped_after_the_end = !emulator::Step(stream.get(), steps);

    cache.Admit(0, keys, 2);
    cache.Admit(0, KeyRange(100, 60), 2);  // Takes every free slot.
    emulator::Resume(stream.get());
    ASSERT_OK(lookup.get());
    ASSERT_THAT(cache.rows_of(0).Versions(keys, rows),
                ::testing::Each(::testing::Ne(CheckedRows::kDamaged)));
  }
}

TEST(EmulatedGpuTest, AKeyThatOneLookupFetchesTwiceDoesNotGoBackInTime) {
  constexpr size_t kPassKeys = 16;  // At this dim.
  // Another client replaces the rows between any two reads.
  StoreScript store = {.read = [version = 0](const ReadPart& part, Deadline) mutable {
    std::fill_n(part.rows, part.keys.size() * kMaxDim, ++version);
    return absl::OkStatus();
  }};
  std::vector<float> rows((kPassKeys + 1) * kMaxDim);
  std::vector<float> row(kMaxDim);
  for (int round = 0; round < 30; ++round) {
    const auto cache = store.OpenCache(kMaxDim, {2 * kMiB, "cuda", Seconds(3600)});
    std::vector<Key> keys = KeyRange(0, kPassKeys);
    keys.push_back(keys.front());
    ASSERT_OK(cache->Lookup(std::array{TableLookup{"t", keys, rows}}, {}));
    ASSERT_OK(cache->Lookup(std::array{TableLookup{"t", {keys.data(), 1}, row}}, {}));
    ASSERT_GE(row.back(), rows.back()) << "round " << round;
  }
}

TEST(EmulatedGpuTest, SlotsDoNotOverlapAndRowsOfWholeLinesAreAligned) {
  const std::vector<uint32_t> dims = {1, 32, 33, 64, 100, 512};
  for (const uint64_t bytes : {64 * kKiB, 300 * kKiB, 3 * kMiB}) {
    const gpu::Geometry geometry = Must(gpu::Geometry::For({{dims.begin(), dims.end()}, bytes}));
    for (size_t table = 0; table < dims.size(); ++table) {
      SCOPED_TRACE(testing::Message() << bytes << " bytes, dim " << dims[table]);
      const uint32_t size_class = *geometry.tables[table].size_class;
      const gpu::SlotSpacing spacing(geometry.slot_units[size_class]);
      gpu::SlotAllocator allocator(geometry);
      std::vector<gpu::Slot> slots(allocator.Provide(size_class, UINT64_MAX));
      ASSERT_GT(slots.size() * spacing.units(), geometry.arena_units * 3 / 4);
      allocator.Take(size_class, slots);

      std::vector<int> users(geometry.arena_units);
      for (const gpu::Slot slot : slots) {
        ++users.at(slot);
        for (uint32_t i = 0; i + 1 < spacing.units(); ++i) ++users.at(spacing.RowOf(slot) + i);
        ASSERT_TRUE(dims[table] % 32 != 0 || spacing.RowOf(slot) % gpu::kLineUnits == 0);
      }
      EXPECT_EQ(std::ranges::max(users), 1);

      std::vector<gpu::SlotRun> runs(slots.size());
      runs.resize(allocator.NextRuns(size_class, runs));
      std::vector<gpu::Slot> in_runs;
      for (const gpu::SlotRun& run : runs) {
        for (uint32_t i = 0; i < run.count; ++i) in_runs.push_back(run.at(i));
      }
      std::ranges::sort(slots);
      std::ranges::sort(in_runs);
      EXPECT_EQ(in_runs, slots);

      for (const gpu::Slot slot : slots) {
        allocator.Release(slot);
        gpu::Slot again = gpu::kNoSlot;
        allocator.Take(size_class, {&again, 1});
        ASSERT_EQ(again, slot);
      }
    }
  }
}

TEST(EmulatedGpuTest, AfterAFailedUpdateNoRowIsServed) {
  DeviceDriver cache = OpenEmulated({8}, kMiB);
  const std::vector<Key> key = {1};
  cache.Admit(0, key, 1);
  {
    const emulator::ScopedHardware broken({.launches_fail = true});
    EXPECT_FALSE(cache.device().Invalidate(0, key).ok());
  }
  float row[8];
  EXPECT_TRUE(Fails(cache.Run({0, key, row}), absl::StatusCode::kInternal, "must be made anew"));
}

}  // namespace
}  // namespace hotrow::test
