// Pooling, masks and asynchronous misses with arrays in device memory, on a real or emulated GPU.

#include <array>
#include <cmath>
#include <deque>

#include "tests/cuda/gpu_memory.h"
#include "tests/cuda/gpu_scenes.h"
#include "tests/cuda/served_tables.h"

namespace hotrow::test {
namespace {

using GpuServingTest = ServedTest;
HOTROW_TEST_ON(GpuServingTest, GpuDevices());

TEST_P(GpuServingTest, EachArrayOfAPooledLookupMayBeInHostOrDeviceMemory) {
  const Table table = FilledTable("t", 8, Dtype::kBf16);
  const Cache cache = CacheOf({"t"});
  const GpuStream stream;
  const std::vector<int64_t> offsets = {0, 4, 4, 9};
  const std::vector<float> weights = RandomValues(12, 2);
  for (int places = 0; places < 32; ++places) {
    SCOPED_TRACE(places);
    const std::vector<Key> keys = KeyRange(places * 4, 12);
    std::vector<float> rows(32, NAN);
    std::vector<uint8_t> found(12, 9);
    const GpuArray device_keys(keys, stream.get());
    const GpuArray device_offsets(offsets, stream.get());
    const GpuArray device_weights(weights, stream.get());
    const GpuArray device_rows(rows, stream.get());
    const GpuArray device_found(found, stream.get());
    TableLookup lookup = {"t", keys, rows, found, Pooling::kSum, offsets, weights};
    if ((places & 1) != 0) lookup.keys = device_keys.span();
    if ((places & 2) != 0) lookup.offsets = device_offsets.span();
    if ((places & 4) != 0) lookup.weights = device_weights.span();
    if ((places & 8) != 0) lookup.rows = device_rows.span();
    if ((places & 16) != 0) lookup.found = device_found.span();
    const absl::Status status = cache.LookupMany({lookup}, {.stream = stream.get()});
    if ((places & 10) == 2) {
      EXPECT_TRUE(Fails(status, absl::StatusCode::kInvalidArgument, "its rows must be too"));
      continue;
    }
    ASSERT_OK(status);
    EXPECT_EQ((places & 8) != 0 ? device_rows.Read() : rows,
              Pooled(Must(table.Lookup(keys)), 8, offsets, Pooling::kSum, weights));
    EXPECT_EQ((places & 16) != 0 ? device_found.Read() : found, Must(table.Contains(keys)));
  }
}

// More parts than fit a kernel's parameters. Their bags are empty, short, or longer than a block
// takes at a time, and misses are so rare that most bags stop late or not at all.
TEST_P(GpuServingTest, ManyPartsOfMixedShapesGiveTheStoresBitsWithFewMissesOrNone) {
  const Table tables[] = {FilledTable("a", 4), FilledTable("b", 7, Dtype::kFp16),
                          FilledTable("c", 12, Dtype::kInt8), FilledTable("d", 3),
                          FilledTable("e", 136, Dtype::kBf16)};
  const Cache cache = CacheOf({"a", "b", "c", "d", "e"});
  for (const Table& table : tables) MissesOf(cache, table, KeyRange(0, 50));

  constexpr size_t kParts = 70;
  std::mt19937_64 random(3);
  std::vector<std::vector<Key>> keys(kParts);
  std::vector<std::vector<int64_t>> offsets(kParts);
  std::vector<std::vector<float>> weights(kParts);
  std::vector<std::vector<float>> expected;
  std::deque<GpuArray<float>> results;
  std::vector<TableLookup> lookups;
  for (size_t i = 0; i < kParts; ++i) {
    const Table& table = tables[i % std::size(tables)];
    const Pooling pooling = std::array{Pooling::kNone, Pooling::kSum, Pooling::kMean}[i % 3];
    for (size_t bag = 0, bags = i == 1 ? 300 : 1 + random() % 4; bag < bags; ++bag) {
      if (pooling != Pooling::kNone) offsets[i].push_back(std::ssize(keys[i]));
      for (size_t left = i < 9 && bag == 0 ? 300 : random() % 3; left > 0; --left)
        keys[i].push_back(random() % 200 == 0 ? 50 + random() % 50 : random() % 50);
    }
    keys[i].push_back(99);
    if (pooling == Pooling::kSum) weights[i] = RandomValues(keys[i].size(), i);
    const std::vector<float> rows = Must(table.Lookup(keys[i]));
    expected.push_back(pooling == Pooling::kNone
                           ? rows
                           : Pooled(rows, table.dim(), offsets[i], pooling, weights[i]));
    const std::span<float> result = results.emplace_back(expected[i].size(), nullptr).span();
    lookups.push_back({table.name(), keys[i], result, {}, pooling, offsets[i], weights[i]});
  }
  for (const bool has_misses : {true, false}) {
    for (const GpuArray<float>& result : results)
      ThrowIfFailed(cudaMemsetAsync(result.data(), 0xff, result.span().size_bytes(), nullptr));
    const uint64_t misses = cache.stats().misses;
    ASSERT_OK(cache.LookupMany(lookups));
    EXPECT_EQ(cache.stats().misses > misses, has_misses);
    for (size_t i = 0; i < kParts; ++i) EXPECT_EQ(results[i].Read(), expected[i]) << "part " << i;
  }
}

// Most blocks find nothing wrong with their own bags, so there are more misses than keys.
TEST_P(GpuServingTest, OffsetsThatGoThroughTheKeysTwiceHarmNothingElse) {
  const Table table = FilledTable("t", 1);
  const Cache cache = CacheOf({"t"});
  const std::vector<Key> keys = KeyRange(0, 2048);
  std::vector<int64_t> wrong(3 * 2048, 2048);
  for (int64_t i = 0; i < 2048; ++i) wrong[i] = wrong[4096 + i] = i;
  const GpuArray offsets(wrong, nullptr);
  const GpuArray<float> sums(wrong.size(), nullptr);
  EXPECT_TRUE(Fails(cache.LookupMany({{"t", keys, sums.span(), {}, Pooling::kSum, offsets.span()}}),
                    absl::StatusCode::kInvalidArgument, "never fall"));
  EXPECT_EQ(MissesOf(cache, table, KeyRange(0, 10)), 10);
}

TEST_P(GpuServingTest, BagsInDeviceMemoryMaySpanPasses) {
  constexpr uint32_t kDim = 4096;  // 512 rows are gathered in a pass, and 64 fetched at a time.
  const Table table = FilledTable("t", kDim, Dtype::kFp32, 1);
  const Cache cache = CacheOf({"t"});
  std::vector<Key> keys(520);
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = i % 70;
  const std::vector<int64_t> offsets = {0, 2, 2, 515, 520};
  const GpuArray device_offsets(offsets, nullptr);
  const GpuArray<int32_t> lengths({2, 0, 513, 5, 0}, nullptr);
  for (const OffsetArray& bags : {OffsetArray(device_offsets.span()), Lengths(lengths.span())}) {
    const GpuArray<float> means(offsets.size() * kDim, nullptr);
    ASSERT_OK(cache.LookupMany({{"t", keys, means.span(), {}, Pooling::kMean, bags}}));
    EXPECT_TRUE(means.Read() == Pooled(Must(table.Lookup(keys)), kDim, offsets, Pooling::kMean));
  }
}

TEST_P(GpuServingTest, WrongOffsetsInDeviceMemoryAreRefusedOrGiveNans) {
  FilledTable("t", 1);
  const Cache cache = CacheOf({"t"});
  const std::vector<Key> keys = {1, 2, 3};
  const GpuArray<float> sums(3, nullptr);
  for (const std::vector<int64_t>& wrong :
       {std::vector<int64_t>{1, 2, 3}, {0, 2, 1}, {0, 1, 4}, {0, INT64_MIN, INT64_MAX}}) {
    const GpuArray offsets(wrong, nullptr);
    const TableLookup lookup = {"t", keys, sums.span(), {}, Pooling::kSum, offsets.span()};
    EXPECT_TRUE(Fails(cache.LookupMany({lookup}), absl::StatusCode::kInvalidArgument,
                      "stay within its 3 keys"));
    ThrowIfFailed(cudaMemsetAsync(sums.data(), 0, sums.span().size_bytes(), nullptr));
    ASSERT_OK(cache.LookupMany({lookup}, {.misses = Misses::kAsync}));
    EXPECT_THAT(sums.Read(), ::testing::Contains(::testing::IsNan()));
  }
}

TEST_P(GpuServingTest, WrongOffsetsHarmNoOtherBag) {
  constexpr size_t kBags = 300;
  const Table table = FilledTable("t", 4);
  const Cache cache = CacheOf({"t"});
  const std::vector<Key> keys = KeyRange(0, 2 * kBags);
  std::vector<int64_t> offsets(kBags);
  for (size_t bag = 0; bag < kBags; ++bag) offsets[bag] = 2 * bag;
  offsets[11] = offsets[10];  // An empty bag.
  const std::vector<float> right = Pooled(Must(table.Lookup(keys)), 4, offsets, Pooling::kSum);
  offsets[7] = -1;
  offsets[kBags - 1] = INT64_MAX;
  std::vector<float> rows(4 * keys.size());
  ASSERT_OK(cache.Lookup("t", keys, rows));
  ASSERT_EQ(cache.stats().rows, keys.size());

  const GpuArray device_offsets(offsets, nullptr);
  const GpuArray sums(std::vector<float>(4 * kBags, 9), nullptr);
  ASSERT_OK(cache.LookupMany({{"t", keys, sums.span(), {}, Pooling::kSum, device_offsets.span()}},
                             {.misses = Misses::kAsync}));
  const std::vector<float> got = sums.Read();
  for (size_t i = 0; i < got.size(); ++i) {
    const size_t bag = i / 4;
    const bool is_wrong = bag == 6 || bag == 7 || bag >= kBags - 2;
    ASSERT_TRUE(is_wrong ? std::isnan(got[i]) : got[i] == right[i]) << "bag " << bag;
  }
}

TEST_P(GpuServingTest, AsynchronousLookupsIntoDeviceMemoryAreCountedAndFilledBehind) {
  const Table table = FilledTable("t", 4);
  const Cache cache = CacheOf({"t"});
  const GpuStream stream;
  const GpuArray<float> rows(8, stream.get());
  const GpuArray<uint8_t> found(2, stream.get());
  // More of them than there are workspaces.
  for (Key first = 0; first < 80; first += 2) {
    ASSERT_OK(cache.LookupMany({{"t", KeyRange(first, 2), rows.span(), found.span()}},
                               {.stream = stream.get(), .misses = Misses::kAsync}));
  }
  EXPECT_THAT(rows.Read(), ::testing::Each(0));
  EXPECT_THAT(found.Read(), ::testing::Each(0));
  ASSERT_TRUE(Eventually([&] { return cache.stats().rows == 80; }));
  EXPECT_EQ(cache.stats().masked, 80);
  EXPECT_EQ(MissesOf(cache, table, KeyRange(0, 80)), 0);
}

TEST_P(GpuServingTest, UpdatesAndLookupsGoOnBesideTheApplicationsGraphCapture) {
  const Table table = FilledTable("t", 4);
  const Cache cache = CacheOf({"t"});
  const std::vector<Key> keys = KeyRange(0, 50);
  std::vector<float> rows(200);
  ASSERT_OK(cache.Lookup(keys, rows));
  ASSERT_TRUE(Eventually([&] { return cache.stats().rows == 50; }));
  const GpuStream other;

  GraphCapture capture;
  ASSERT_OK(table.Assign(keys, RandomValues(200, 9)));
  ASSERT_TRUE(Eventually([&] { return cache.stats().refreshed >= 50; }));
  EXPECT_OK(cache.Lookup(KeyRange(25, 50), rows, {.stream = other.get()}));
  EXPECT_TRUE(Fails(cache.Lookup(keys, rows, {.stream = capture.stream()}),
                    absl::StatusCode::kInvalidArgument, "a CUDA graph cannot capture it"));
  EXPECT_EQ(capture.End(), cudaSuccess);
  EXPECT_EQ(MissesOf(cache, table, keys), 0);
}

TEST_P(GpuServingTest, ACacheLargerThanTheCardIsRefused) {
  FilledTable("t", 1024, Dtype::kFp32, 1);
  for (const char* const device : {"cuda", "auto"}) {
    EXPECT_TRUE(Fails(reader_store_->CreateCache({"t"}, {MoreThanTheCard(), device}),
                      absl::StatusCode::kResourceExhausted, "the cache does not fit"));
  }
}

}  // namespace
}  // namespace hotrow::test
