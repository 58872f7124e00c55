// The contract of CacheDevice, and the quality of its choices, on every device.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <random>

#include "hotrow/size.h"
#include "hotrow/table_spec.h"
#include "tests/cuda/device_driver.h"
#include "tests/cuda/devices.h"
#include "tests/support/status_matchers.h"

namespace hotrow::test {
namespace {

using ::testing::AnyOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::UnorderedElementsAre;

class CacheDeviceTest : public DeviceTest {
 protected:
  static constexpr int kFetched = DeviceDriver::kFetched;
  static constexpr uint64_t kTiny = 56 * kKiB;

  static DeviceDriver Open(const std::vector<uint32_t>& dims, uint64_t size_bytes) {
    return {OpenDevice({{dims.begin(), dims.end()}, size_bytes}), dims};
  }
};
HOTROW_TEST_ON(CacheDeviceTest, AllDevices());

TEST_P(CacheDeviceTest, FetchesEachMissOnceAndStoresNothing) {
  DeviceDriver cache = Open({8}, kMiB);
  cache.Admit(0, std::vector<Key>{5}, 1);
  for (int round = 0; round < 2; ++round) {
    const auto result = cache.Lookup(0, std::vector<Key>{4, 7, 5, 7, 9, 9, 9});
    EXPECT_THAT(result.versions,
                ElementsAre(kFetched, kFetched, 1, kFetched, kFetched, kFetched, kFetched));
    EXPECT_EQ(result.misses, 6);
    EXPECT_THAT(result.fetches, ElementsAre(UnorderedElementsAre(4, 7, 9)));
  }
  EXPECT_EQ(cache.device().rows(), 1);
}

TEST_P(CacheDeviceTest, MergesRepeatsAcrossALargeBatch) {
  DeviceDriver cache = Open({4}, kMiB);
  std::mt19937_64 random(1);
  std::vector<Key> keys = KeyRange(0, 300);
  while (keys.size() < 5000) keys.push_back(random() % 300);
  const auto result = cache.Lookup(0, keys);
  EXPECT_THAT(result.versions, Each(kFetched));
  ASSERT_EQ(result.fetches.size(), 1);
  EXPECT_EQ(result.fetches[0].size(), 300);
}

TEST_P(CacheDeviceTest, HoldsRowsOfEveryWidthApart) {
  const std::vector<uint32_t> dims = {1, 2, 3, 4, 5, 8, 8, 31, 64, 129, 516, 1001, kMaxDim};
  DeviceDriver cache = Open(dims, 64 * kMiB);
  const auto keys_of = [&](uint32_t table) { return KeyRange(0, dims[table] < 500 ? 150 : 3); };
  for (uint32_t table = 0; table < dims.size(); ++table) {
    EXPECT_THAT(cache.Lookup(table, keys_of(table)).versions, Each(kFetched)) << dims[table];
    cache.Admit(table, keys_of(table), table);
  }
  for (uint32_t table = 0; table < dims.size(); ++table) {
    const auto result = cache.Lookup(table, keys_of(table));
    EXPECT_THAT(result.versions, Each(table)) << dims[table];
    EXPECT_TRUE(result.fetches.empty());
  }
}

TEST_P(CacheDeviceTest, TellsTheMostTablesApart) {
  DeviceDriver cache = Open(std::vector<uint32_t>(kMaxTables, 2), 4 * kMiB);
  const std::vector<Key> key = {7};
  for (const uint32_t table : {0, 255, 256, 2048, 4095}) cache.Admit(table, key, table);
  for (const uint32_t table : {0, 255, 256, 2048, 4095}) {
    EXPECT_THAT(cache.Lookup(table, key).versions, ElementsAre(table));
  }
  EXPECT_EQ(cache.Lookup(1024, key).misses, 1);
}

TEST_P(CacheDeviceTest, ExtremeKeysAreOrdinary) {
  DeviceDriver cache = Open({3}, kTiny);
  EXPECT_EQ(cache.Lookup(0, ExtremeKeys()).misses, ExtremeKeys().size());
  cache.Admit(0, ExtremeKeys(), 1);
  EXPECT_THAT(cache.Lookup(0, ExtremeKeys()).versions, Each(1));
  ASSERT_OK(cache.device().Invalidate(0, ExtremeKeys()));
  EXPECT_THAT(cache.Lookup(0, ExtremeKeys()).versions, Each(kFetched));
}

TEST_P(CacheDeviceTest, PatternedKeysAreSpreadOverTheIndex) {
  for (const int shift : {3, 32, 50}) {
    DeviceDriver cache = Open({4}, 256 * kKiB);
    std::vector<Key> keys = KeyRange(0, 2000);
    for (Key& key : keys) key <<= shift;
    cache.Admit(0, keys, 1);
    EXPECT_LE(cache.Lookup(0, keys).misses, 5) << shift;
  }
}

TEST_P(CacheDeviceTest, EmptyCallsSucceed) {
  DeviceDriver cache = Open({8}, kTiny);
  cache.Admit(0, {}, 1);
  EXPECT_OK(cache.device().Invalidate(0, {}));
  EXPECT_TRUE(cache.Lookup(0, {}).fetches.empty());
  EXPECT_EQ(cache.device().published(), 1);
  EXPECT_EQ(cache.device().rows(), 0);
}

TEST_P(CacheDeviceTest, RowsStampedTooEarlyMiss) {
  DeviceDriver cache = Open({8}, kTiny);
  const std::vector<Key> key = {1};
  for (const uint64_t stamp : {uint64_t{5}, uint64_t{1} << 32, (uint64_t{1} << 39) - 2}) {
    cache.Admit(0, key, 1, stamp);
    EXPECT_EQ(cache.Lookup(0, key, StampFloor::At(stamp)).misses, 0) << stamp;
    EXPECT_EQ(cache.Lookup(0, key, StampFloor::At(stamp + 1)).misses, 1) << stamp;
  }
  EXPECT_EQ(cache.device().rows(), 1);
}

TEST_P(CacheDeviceTest, EachShardMayHaveAFloorOfItsOwn) {
  DeviceDriver cache = Open({8}, kMiB);
  const std::vector<Key> keys = KeyRange(0, 60);
  cache.Admit(0, keys, 1, 5);
  for (const uint32_t expired : {0, 2, 2, 1}) {
    std::vector<StampLimits> floors(3, {5, 5});
    const uint32_t stale = (expired + 1) % 3;
    floors[expired] = {6, 6};
    floors[stale] = {5, 6};
    const StampFloor floor = {{}, 6, 3, floors.data()};
    const auto result = cache.Lookup(0, keys, floor);
    for (const Key key : keys)
      EXPECT_EQ(result.versions[key], floor.ShardOf(key) == expired ? kFetched : 1);
    EXPECT_EQ(result.stale,
              std::ranges::count(keys, stale, [&](Key key) { return floor.ShardOf(key); }));
  }
}

TEST_P(CacheDeviceTest, RowsThatAreOnlyEverRefreshedGiveWayToThoseInUse) {
  DeviceDriver cache = Open({16}, kTiny);  // About 600 rows.
  const std::vector<Key> unused = KeyRange(0, 700);
  cache.ReadThrough(0, unused);
  double hit_rate = 0;
  for (int round = 0; round < 12; ++round) {
    for (Key first = 0; first < unused.size(); first += 35) {
      cache.Offer(0, KeyRange(first, 35), round, 0, DeviceDriver::Demand::Unasked());
    }
    hit_rate = cache.ReadThrough(0, KeyRange(1000, 300), 32);
  }
  EXPECT_GT(hit_rate, 0.9);
}

TEST_P(CacheDeviceTest, TellsWhichKeysItHolds) {
  DeviceDriver cache = Open({8, 8}, kMiB);
  cache.Admit(1, KeyRange(0, 10), 1);
  cache.Offer(0, KeyRange(3, 2), 1);
  EXPECT_THAT(Must(cache.device().Holds(0, KeyRange(1, 5000))), ::testing::ElementsAre(2, 3));
}

TEST_P(CacheDeviceTest, InvalidatedRowsAreGoneAtOnce) {
  DeviceDriver cache = Open({8, 8}, kMiB);
  const std::vector<Key> keys = KeyRange(0, 40);
  std::vector<Key> repeated = keys;
  repeated.insert(repeated.end(), keys.begin(), keys.end());
  cache.Admit(1, keys, 1);
  for (int round = 0; round < 30; ++round) {
    cache.Offer(0, keys, round);
    ASSERT_OK(cache.device().Invalidate(0, repeated));
    ASSERT_THAT(cache.Lookup(0, keys).versions, Each(kFetched));
  }
  EXPECT_THAT(cache.Lookup(1, keys).versions, Each(1));
  EXPECT_EQ(cache.device().rows(), keys.size());
}

TEST_P(CacheDeviceTest, NoEarlierCopyOutlivesAnAdmitToAFullCache) {
  DeviceDriver cache = Open({16}, kTiny);
  const std::vector<Key> keys = KeyRange(0, 1500);
  for (int version = 1; version <= 6; ++version) {
    cache.Admit(0, keys, version);
    const auto result = cache.Lookup(0, keys);
    ASSERT_THAT(result.versions, Each(AnyOf(version, kFetched)));
    EXPECT_EQ(keys.size() - result.misses, cache.device().rows());
  }
}

TEST_P(CacheDeviceTest, AFailedFetchFailsOnlyItsLookup) {
  DeviceDriver cache = Open({8}, kTiny);
  const std::vector<Key> keys = {1, 2};
  std::vector<float> rows(16);
  for (int round = 0; round < 40; ++round) {
    ASSERT_TRUE(
        Fails(cache.Run({0, keys, rows.data()}, [](auto) { return absl::AbortedError("down"); }),
              absl::StatusCode::kAborted, "down"));
  }
  EXPECT_THAT(cache.Lookup(0, keys).versions, Each(kFetched));
}

TEST_P(CacheDeviceTest, ServesBatchesLargerThanTheCacheAndItsScratchMemory) {
  DeviceDriver cache = Open({1, kMaxDim}, kTiny);
  cache.ReadThrough(0, KeyRange(0, 34000), 34000);
  EXPECT_GT(cache.ReadThrough(0, KeyRange(0, 34000), 34000), 0);
  // Not one such row fits.
  EXPECT_EQ(cache.ReadThrough(1, KeyRange(0, 18)), 0);
  EXPECT_EQ(cache.Lookup(1, KeyRange(0, 2)).misses, 2);
}

TEST_P(CacheDeviceTest, AFullCacheSpendsAtMost32BytesARow) {
  // The CPU rounds its index and rows to whole pages, which shows in a small cache of wide rows.
  for (const auto& [dim, size] : {std::pair{4U, kMiB}, {64U, on_cpu() ? 64 * kMiB : 8 * kMiB}}) {
    DeviceDriver cache = Open({dim}, size);
    const std::vector<Key> keys = KeyRange(0, size / (dim * sizeof(float) + 8));
    for (size_t first = 0; first < keys.size(); first += 64) {
      cache.Admit(0, std::span(keys).subspan(first, std::min<size_t>(64, keys.size() - first)), 1);
    }
    EXPECT_GE(cache.device().rows(), size / (dim * sizeof(float) + 32)) << dim;
    EXPECT_LE(cache.device().rows(), size / (dim * sizeof(float))) << dim;
  }
}

TEST_P(CacheDeviceTest, AScanLeavesPopularRowsInPlace) {
  DeviceDriver cache = Open({16, 4}, 128 * kKiB);  // About 1,300 rows of the first.
  const std::vector<Key> popular = KeyRange(0, 600);
  for (int round = 0; round < 16; ++round) cache.ReadThrough(0, popular);
  cache.ReadThrough(0, KeyRange(1000, 5000));
  cache.ReadThrough(1, KeyRange(1000, 5000));
  EXPECT_GT(cache.ReadThrough(0, popular), 0.95);
}

TEST_P(CacheDeviceTest, AFullCacheKeepsPopularRowsThatAreOftenReplaced) {
  DeviceDriver cache = Open({16}, 128 * kKiB);
  const std::vector<Key> popular = KeyRange(0, 800);
  for (int round = 0; round < 4; ++round) cache.ReadThrough(0, popular, 32);
  double hit_rate = 0;
  for (int version = 1; version <= 8; ++version) {
    cache.ReadThrough(0, KeyRange(1000 * version, 1000));
    for (Key first = 0; first < popular.size(); first += 32) {
      cache.Admit(0, KeyRange(first, 32), version);
    }
    hit_rate = cache.ReadThrough(0, popular, 32);
  }
  EXPECT_GT(hit_rate, 0.9);
}

TEST_P(CacheDeviceTest, FollowsAChangeInWhatIsPopular) {
  DeviceDriver cache = Open({16}, kTiny);  // About 600 rows.
  for (int round = 0; round < 16; ++round) cache.ReadThrough(0, KeyRange(0, 600));
  double hit_rate = 0;
  for (int round = 0; round < 30; ++round) hit_rate = cache.ReadThrough(0, KeyRange(1000, 400));
  EXPECT_GT(hit_rate, 0.9);
}

TEST_P(CacheDeviceTest, MemoryMovesToTheTableInUse) {
  DeviceDriver cache = Open({32, 48}, 128 * kKiB);
  // Each of these takes over two thirds of the budget.
  const std::vector<std::vector<Key>> keys = {KeyRange(0, 600), KeyRange(0, 420)};
  for (const uint32_t table : {0, 1, 0}) {
    double hit_rate = 0;
    for (int round = 0; round < 100 && hit_rate < 0.9; ++round) {
      hit_rate = cache.ReadThrough(table, keys[table], 64);
    }
    EXPECT_GE(hit_rate, 0.9) << table;
  }
}

TEST_P(CacheDeviceTest, HitsNearlyAsOftenAsHoldingTheMostFrequentKeys) {
  constexpr int kKeys = 50000;
  constexpr Key kCapacity = kKeys / 10;
  DeviceDriver cache = Open({4}, kCapacity * (16 + 32));
  std::vector<double> weights;
  for (int rank = 1; rank <= kKeys; ++rank) weights.push_back(std::pow(rank, -1.05));
  std::discrete_distribution<int> zipf(weights.begin(), weights.end());
  std::mt19937_64 random(2);
  std::vector<Key> keys(350000);
  for (Key& key : keys) key = zipf(random);

  cache.ReadThrough(0, std::span(keys).first(300000));
  const std::span<const Key> measured = std::span(keys).subspan(300000);
  const double hit_rate = cache.ReadThrough(0, measured);
  const double best = std::ranges::count_if(measured, [&](Key key) { return key < kCapacity; }) /
                      static_cast<double>(measured.size());
  EXPECT_GT(hit_rate, best - 0.03);
  RecordProperty("hit_rate", std::to_string(hit_rate) + " of " + std::to_string(best));
}

TEST_P(CacheDeviceTest, LookupsBesideUpdatesSeeWholeRowsAndNeverOlderOnes) {
  // More keys than fit, so that slots and whole pages are reused all the time.
  constexpr int kKeys = 160;
  DeviceDriver cache = Open({100, 37}, kTiny);
  std::atomic<int> oldest_allowed[2][kKeys] = {};
  std::atomic<bool> done = false;

  const auto read = [&](uint64_t seed) {
    std::mt19937_64 random(seed);
    uint64_t hits = 0;
    while (!done || hits == 0) {
      const uint32_t table = random() % 2;
      const std::vector<Key> keys = KeyRange(random() % (kKeys - 24), 24);
      std::vector<int> floors;
      floors.reserve(keys.size());
      for (const Key key : keys) floors.push_back(oldest_allowed[table][key]);
      const auto result = cache.Lookup(table, keys);
      for (size_t i = 0; i < keys.size(); ++i) ASSERT_GE(result.versions[i], floors[i]);
      hits += keys.size() - result.misses;
    }
  };
  const auto update = [&] {
    std::mt19937_64 random(3);
    for (int version = 1; version <= Rounds(400); ++version) {
      const uint32_t table = random() % 2;
      const std::vector<Key> keys = KeyRange(random() % (kKeys - 32), 32);
      if (random() % 4 == 0) {
        EXPECT_OK(cache.device().Invalidate(table, keys));
      } else {
        cache.Admit(table, keys, version);
      }
      for (const Key key : keys) oldest_allowed[table][key] = version;
    }
  };

  std::vector<std::future<void>> readers;
  for (uint64_t seed = 0; seed < 3; ++seed) {
    readers.push_back(std::async(std::launch::async, read, seed));
  }
  EXPECT_NO_THROW(update());
  done = true;
  for (std::future<void>& reader : readers) reader.get();
}

}  // namespace
}  // namespace hotrow::test
