// Lookups of many tables, pooling, compact rows, found masks and asynchronous misses, on every
// device.

#include <fmt/core.h>

#include <bit>
#include <cmath>

#include "tests/cuda/served_tables.h"

namespace hotrow::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

constexpr Dtype kEveryDtype[] = {Dtype::kFp32, Dtype::kFp16, Dtype::kBf16, Dtype::kInt8};

using ServingTest = ServedTest;
HOTROW_TEST_ON(ServingTest, AllDevices());

TEST_P(ServingTest, EveryDtypeGivesTheStoresBitsPlainAndPooledWhateverIsCached) {
  std::vector<Key> keys = KeyRange(85, 30);
  keys.insert(keys.end(), {90, 110, 90});
  const std::vector<int64_t> offsets = {0, 0, 1, 6, 6, 19, 33, 33};
  const std::vector<float> weights = RandomValues(keys.size(), 1);
  for (const Dtype dtype : kEveryDtype) {
    for (const uint32_t dim : {1, 4, 7, 20, 64}) {
      const std::string name = fmt::format("t{}-{}", static_cast<int>(dtype), dim);
      SCOPED_TRACE(name);
      const Table table = FilledTable(name, dim, dtype);
      const std::vector<float> expected = Must(table.Lookup(keys));
      const Cache cache = CacheOf({name});
      // None cached, then some, then all.
      for (const size_t count : {10, 33, 33}) {
        std::vector<float> rows(expected.size(), NAN);
        std::vector<std::vector<float>> bags(3, std::vector<float>(offsets.size() * dim, NAN));
        const std::vector<int64_t> first_offsets(offsets.begin(),
                                                 count == 10 ? offsets.begin() + 5 : offsets.end());
        const auto some = std::span(keys).first(count);
        const std::vector<float> some_rows(expected.begin(), expected.begin() + count * dim);
        rows.resize(count * dim);
        for (std::vector<float>& sums : bags) sums.resize(first_offsets.size() * dim);
        ASSERT_OK(cache.LookupMany({{name, some, bags[0], {}, Pooling::kSum, first_offsets},
                                    {name, some, rows},
                                    {name, some, bags[1], {}, Pooling::kMean, first_offsets},
                                    {name,
                                     some,
                                     bags[2],
                                     {},
                                     Pooling::kSum,
                                     first_offsets,
                                     std::span(weights).first(count)}}));
        EXPECT_EQ(rows, some_rows);
        EXPECT_EQ(bags[0], Pooled(some_rows, dim, first_offsets, Pooling::kSum));
        EXPECT_EQ(bags[1], Pooled(some_rows, dim, first_offsets, Pooling::kMean));
        EXPECT_EQ(bags[2], Pooled(some_rows, dim, first_offsets, Pooling::kSum, weights));
        EXPECT_EQ(cache.stats().rows, std::min<size_t>(count, 30));
      }
      EXPECT_EQ(cache.stats().misses, 4 * (10 + 21));
    }
  }
}

TEST_P(ServingTest, CompactRowsTakeLessOfTheCache) {
  std::vector<uint64_t> held;
  for (const Dtype dtype : kEveryDtype) {
    const std::string name = fmt::format("t{}", held.size());
    const Table table = FilledTable(name, 64, dtype);
    const Cache cache = CacheOf({name}, 128 * kKiB);
    MissesOf(cache, table, KeyRange(0, 1500));
    held.push_back(cache.stats().rows);
  }
  EXPECT_GT(held[1], 1.6 * held[0]);
  EXPECT_GT(held[2], 1.6 * held[0]);
  EXPECT_GT(held[3], 2.4 * held[0]);
}

TEST_P(ServingTest, UnknownKeysGiveTheInitialRowOrZerosAndAreCached) {
  const std::vector<Key> keys = {5, 500, 501, 6, 500};
  const std::vector<int64_t> offsets = {0, 2};
  for (const Dtype dtype : {Dtype::kFp32, Dtype::kInt8}) {
    const std::string name = fmt::format("t{}", static_cast<int>(dtype));
    const Table table = FilledTable(name, 8, dtype);
    for (const UnknownKeys unknown : {UnknownKeys::kInitialRow, UnknownKeys::kZeros}) {
      std::vector<float> expected = Must(table.Lookup(keys));
      ASSERT_NE(expected[8], 0);
      for (const size_t i : {1, 2, 4}) {
        if (unknown == UnknownKeys::kZeros) std::fill_n(&expected[i * 8], 8, 0);
      }
      const Cache cache = CacheOf({name});
      for (int round = 0; round < 2; ++round) {
        std::vector<std::vector<float>> rows(2, std::vector<float>(expected.size(), NAN));
        std::vector<float> means(16, NAN);
        std::vector<std::vector<uint8_t>> found(2, std::vector<uint8_t>(keys.size(), 9));
        ASSERT_OK(cache.LookupMany({{name, keys, rows[0]},
                                    {name, keys, rows[1], found[0]},
                                    {name, keys, means, found[1], Pooling::kMean, offsets}},
                                   {.unknown = unknown}));
        EXPECT_THAT(rows, Each(expected));
        EXPECT_EQ(means, Pooled(expected, 8, offsets, Pooling::kMean));
        EXPECT_THAT(found, Each(ElementsAre(1, 0, 0, 1, 0)));
        EXPECT_EQ(cache.stats().misses, 15);
        EXPECT_EQ(cache.stats().rows, 4);
      }
    }
    EXPECT_EQ(Must(table.Count()), 100);
  }
}

TEST_P(ServingTest, TheMissesOfManyTablesTakeOneFetch) {
  const auto device = Must(OpenDevice({{3, {8, Dtype::kFp16}, 16}, kMiB}));
  const std::vector<Key> keys = {1, 2, 2};
  const std::vector<int64_t> offsets = {0};
  std::vector<float> narrow(9), pooled(8), wide(48);
  const internal::CacheDevice::Part parts[] = {{{"c", keys, wide}, 2},
                                               {{"a"}, 0},
                                               {{"b", keys, pooled, {}, Pooling::kSum, offsets}, 1},
                                               {{"a", keys, narrow}, 0}};
  std::vector<std::vector<uint32_t>> fetches;
  ASSERT_OK(device->Lookup({.parts = parts, .deadline = Deadline::After(std::chrono::seconds(60))},
                           [&](std::span<const internal::RowBatch> batches) {
                             fetches.emplace_back();
                             for (const internal::RowBatch& batch : batches) {
                               EXPECT_THAT(batch.keys, ::testing::UnorderedElementsAre(1, 2));
                               fetches.back().push_back(batch.table);
                               std::ranges::fill(batch.rows, batch.table == 1
                                                                 ? std::bit_cast<float>(0x3c003c00)
                                                                 : 7);  // Two fp16 ones.
                             }
                             return absl::OkStatus();
                           }));
  EXPECT_THAT(fetches, ElementsAre(ElementsAre(2, 1, 0)));
  EXPECT_THAT(pooled, Each(3));
  EXPECT_THAT(narrow, Each(7));
  EXPECT_THAT(wide, Each(7));
}

TEST_P(ServingTest, ABagMayBeLargerThanTheScratchMemory) {
  // A GPU takes 32,768 keys in a pass here, and a CPU four times as many.
  const size_t count = on_cpu() ? 300000 : 36000;
  const Table table = FilledTable("t", 1);
  const Cache cache = CacheOf({"t"});
  std::vector<Key> keys(count);
  for (size_t i = 0; i < count; ++i) keys[i] = i % 100 + i / (count - 5) * 100;
  const std::vector<int64_t> offsets = {0, 3, static_cast<int64_t>(count) - 2};
  std::vector<float> means(3);
  ASSERT_OK(cache.LookupMany({{"t", keys, means, {}, Pooling::kMean, offsets}}));
  EXPECT_EQ(means, Pooled(Must(table.Lookup(keys)), 1, offsets, Pooling::kMean));
}

TEST_P(ServingTest, BagsWithoutKeysGiveZerosAndNoBagsNothing) {
  FilledTable("t", 2);
  const Cache cache = CacheOf({"t"});
  const std::vector<int64_t> offsets = {0, 0};
  std::vector<float> means(4, NAN);
  ASSERT_OK(cache.LookupMany(
      {{.pooling = Pooling::kSum}, {"t", {}, means, {}, Pooling::kMean, offsets}}));
  EXPECT_THAT(means, Each(0));
  EXPECT_OK(cache.LookupMany(std::span<const TableLookup>()));
}

TEST_P(ServingTest, AsynchronousMissesAreMaskedAndFilledBehind) {
  const Table table = FilledTable("t", 4, Dtype::kFp16);
  const Cache cache = CacheOf({"t"});
  MissesOf(cache, table, {1});
  const std::vector<Key> keys = {1, 2, 2, 500};
  const std::vector<int64_t> offsets = {0};
  std::vector<float> expected = Must(table.Lookup(keys));
  std::vector<float> rows(16, NAN), sum(4, NAN);
  std::vector<uint8_t> found(4, 9);
  const auto look_up = [&] {
    EXPECT_OK(
        cache.LookupMany({{"t", keys, rows, found}, {"t", keys, sum, {}, Pooling::kSum, offsets}},
                         {.misses = Misses::kAsync}));
  };
  Crash();  // So a lookup that waited would fail.
  look_up();
  EXPECT_THAT(found, ElementsAre(1, 0, 0, 0));
  EXPECT_EQ(sum, std::vector(expected.begin(), expected.begin() + 4));
  EXPECT_THAT(std::span(rows).subspan(4), Each(0));
  EXPECT_EQ(cache.stats().hits, 2);
  EXPECT_EQ(cache.stats().misses, 1 + 6);
  EXPECT_EQ(cache.stats().masked, 4);

  Start();
  EXPECT_TRUE(Eventually([&] {
    look_up();
    return rows == expected && sum == Pooled(expected, 4, offsets, Pooling::kSum);
  }));
  EXPECT_THAT(found, ElementsAre(1, 1, 1, 0));
}

TEST_P(ServingTest, NamesWhatIsWrongWithALookupAndWritesNothing) {
  FilledTable("t", 2);
  FilledTable("u", 2);
  const Cache cache = CacheOf({"t", "u"});
  const std::vector<Key> keys = {1, 2, 3};
  std::vector<float> good(6, -1), rows(4);
  std::vector<uint8_t> found(2);
  const std::vector<float> weights(3, 1);
  using Offsets = std::vector<int64_t>;
  const Offsets fine = {0, 1};
  const auto refuses = [&](const TableLookup& lookup, const std::string& words) {
    return Fails(cache.LookupMany({{"u", keys, good}, lookup}), absl::StatusCode::kInvalidArgument,
                 words);
  };
  EXPECT_TRUE(refuses({"", keys, good}, "name the one"));
  EXPECT_TRUE(refuses({"t", keys, good, found}, "3 keys, but a found mask of 2"));
  EXPECT_TRUE(refuses({"t", keys, good, {}, Pooling::kNone, fine}, "offsets, but no pooling"));
  EXPECT_TRUE(refuses({"t", keys, {}, {}, Pooling::kSum}, "has no offsets"));
  EXPECT_TRUE(
      refuses({"t", keys, good, {}, Pooling::kSum, fine}, "2 bags of dim 2, but room for 6"));
  EXPECT_TRUE(refuses({"t", keys, rows, {}, Pooling::kMean, fine, weights}, "need sum pooling"));
  EXPECT_TRUE(refuses({"t", keys, rows, {}, Pooling::kSum, fine, good}, "3 keys, but 6 weights"));
  EXPECT_TRUE(refuses({"t", keys, rows, {}, Pooling::kSum, Offsets{1, 2}}, "start at 1"));
  EXPECT_TRUE(
      refuses({"t", keys, rows, {}, Pooling::kSum, Offsets{0, -1}}, "fall from 0 to -1 at bag 1"));
  EXPECT_TRUE(refuses({"t", keys, rows, {}, Pooling::kSum, Offsets{0, 4}},
                      "reach 4, but it is given only 3 keys"));
  EXPECT_THAT(good, Each(-1));

  for (const auto& [bound, outage] : {std::pair(1.0, 0.5), {1.0, NAN}, {0.0, 5.0}}) {
    EXPECT_TRUE(
        Fails(reader_store_->CreateCache({"t"}, {kMiB, "cpu", Seconds(bound), Seconds(outage)}),
              absl::StatusCode::kInvalidArgument, "outage_staleness"));
  }
}

}  // namespace
}  // namespace hotrow::test
