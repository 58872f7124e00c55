#include "common/row_cache/row_cache.h"

#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <list>
#include <numeric>
#include <random>
#include <unordered_map>

#include "hotrow/size.h"
#include "tests/common/tagged_table.h"
#include "tests/support/machine.h"
#include "tests/support/status_matchers.h"

namespace hotrow::test {
namespace {

TEST(HostCache, KeepsEveryRowWhileThereIsRoom) {
  for (const Key stride : {Key{1}, Key{8}, Key{1} << 32}) {
    const auto cache = Must(RowCache::Create(16 * kMiB));
    TaggedTable table(*cache, 16);
    std::vector<Key> keys = KeysFrom(0, 120000, stride);
    keys.insert(keys.end(), {~Key{0}, ~Key{1}, Key{1} << 63});
    table.Put(keys, 3);
    EXPECT_THAT(table.Versions(keys), ::testing::Each(3));
    EXPECT_EQ(cache->usage().rows, keys.size());
  }
}

TEST(HostCache, TablesDoNotSeeEachOthersRows) {
  const auto cache = Must(RowCache::Create(kMiB));
  const std::vector<Key> keys = KeysFrom(0, 1000);
  TaggedTable kept(*cache, 8);
  kept.Put(keys, 1);
  {
    TaggedTable dropped(*cache, 8);
    EXPECT_THAT(dropped.Versions(keys), ::testing::Each(-1));
    dropped.Put(keys, 2);
  }
  EXPECT_THAT(TaggedTable(*cache, 8).Versions(keys), ::testing::Each(-1));
  EXPECT_THAT(kept.Versions(keys), ::testing::Each(1));
  EXPECT_EQ(cache->usage().rows, keys.size());
}

TEST(HostCache, TellsApartKeysOfOneDigestAndBucket) {
  std::unordered_map<uint64_t, Key> seen;
  std::vector<Key> twins;
  for (Key key = 0; twins.empty(); ++key) {
    const auto hash = row_cache::KeyHash::Of(/*table=*/1, key);
    const auto [other, is_new] = seen.emplace(hash.bucket(1024) << 32 | hash.digest(), key);
    if (!is_new) twins = {other->second, key};
  }
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    const auto cache = Must(RowCache::Create(kMiB));
    TaggedTable table(*cache, 16);
    table.Put(std::span(twins).first(1), 1);
    EXPECT_THAT(table.Versions(twins), ::testing::ElementsAre(1, -1));
    table.Put(std::span(twins).last(1), 2);
    EXPECT_THAT(table.Versions(twins), ::testing::ElementsAre(1, 2));
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(HostCache, OldStampsAreMisses) {
  const auto cache = Must(RowCache::Create(kMiB));
  TaggedTable table(*cache, 4);
  const std::vector<Key> key = {1};
  const uint64_t stamp = (uint64_t{5} << 32) + 1;
  table.Put(key, 0, RowCache::WhenFull::kEvict, stamp);
  EXPECT_EQ(table.Versions(key, stamp)[0], 0);
  EXPECT_EQ(table.Versions(key, stamp - 2)[0], 0);
  EXPECT_EQ(table.Versions(key, stamp + 1)[0], -1);
}

TEST(HostCache, NeverReturnsAReplacedOrErasedRow) {
  const auto cache = Must(RowCache::Create(256 * kKiB));
  std::vector<std::unique_ptr<TaggedTable>> tables;
  for (const size_t dim : {1, 5, 5, 16, 32, 64, 128, 300, 16384}) {
    tables.push_back(std::make_unique<TaggedTable>(*cache, dim));
  }
  std::vector<std::unordered_map<Key, int>> latest(tables.size());
  std::mt19937 random(1);
  size_t hits = 0;
  for (int step = 0; step < 6000; ++step) {
    const size_t t = random() % tables.size();
    const std::vector<Key> keys = KeysFrom(random() % 6000, random() % (t == 5 ? 3 : 200));
    const unsigned action = random() % 100;
    if (action == 0) cache->SetCapacity((100 + random() % 157) * kKiB);
    if (action < 10) {
      tables[t]->Erase(keys);
      for (const Key key : keys) latest[t][key] = -1;
    } else if (action < 55) {
      tables[t]->Put(keys, step, static_cast<RowCache::WhenFull>(action % 2));
      for (const Key key : keys) latest[t][key] = step;
    }
    const std::vector<int> versions = tables[t]->Versions(keys);
    for (size_t i = 0; i < keys.size(); ++i) {
      if (versions[i] == -1) continue;
      ASSERT_EQ(versions[i], latest[t].at(keys[i]));
      ++hits;
    }
    ASSERT_LE(cache->usage().bytes, cache->usage().capacity_bytes);
  }
  EXPECT_GT(hits, 50000U);
}

TEST(HostCache, AFullOneSpendsAtMost32BytesARow) {
  for (const size_t dim : {1, 5, 64}) {
    for (const size_t bytes : {8 * kMiB, 9 * kMiB, 23 * kMiB, 140 * kMiB}) {
      if (kSanitized && bytes > 10 * kMiB) continue;
      const auto cache = Must(RowCache::Create(bytes));
      TaggedTable table(*cache, dim);
      for (Key key = 0; key < bytes / (dim * 4 + 24); key += 4096) table.Put(KeysFrom(key, 4096));
      const double per_row = static_cast<double>(bytes) / static_cast<double>(cache->usage().rows);
      EXPECT_LE(per_row - 4.0 * static_cast<double>(dim), 32) << "dim " << dim << ", " << bytes;
    }
  }
}

TEST(HostCache, AScanDoesNotPushOutTheHotRows) {
  const auto cache = Must(RowCache::Create(2 * kMiB));
  TaggedTable table(*cache, 16);
  table.ReadThrough(KeysFrom(1'000'000, 30000));
  const std::vector<Key> hot = KeysFrom(0, 10000);
  for (int round = 0; round < 10; ++round) table.ReadThrough(hot);
  table.ReadThrough(KeysFrom(2'000'000, 3 * cache->usage().rows));
  EXPECT_GT(table.ReadThrough(hot), 0.9);
}

double LruHitRate(std::span<const Key> keys, size_t capacity) {
  std::list<Key> order;
  std::unordered_map<Key, std::list<Key>::iterator> places;
  size_t hits = 0;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (const auto found = places.find(keys[i]); found != places.end()) {
      order.erase(found->second);
      hits += i >= keys.size() / 2 ? 1 : 0;
    } else if (places.size() == capacity) {
      places.erase(order.back());
      order.pop_back();
    }
    places[keys[i]] = order.insert(order.begin(), keys[i]);
  }
  return 2.0 * static_cast<double>(hits) / static_cast<double>(keys.size());
}

TEST(HostCache, BeatsLruOnSkewedKeysAndFollowsAShift) {
  std::vector<double> weights(100000);
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = std::pow(i + 1, -1.05);
  std::discrete_distribution<Key> zipf(weights.begin(), weights.end());
  std::mt19937 random(2);
  const auto cache = Must(RowCache::Create(920 * kKiB));
  TaggedTable table(*cache, 16);
  for (const Key offset : {0, 1'000'000}) {
    std::vector<Key> keys(1'000'000);
    for (Key& key : keys) key = offset + zipf(random);
    table.ReadThrough(std::span(keys).first(keys.size() / 2));
    const double rate = table.ReadThrough(std::span(keys).last(keys.size() / 2));
    EXPECT_GT(rate, LruHitRate(keys, cache->usage().rows) + 0.01);
  }
}

TEST(HostCache, MemoryMovesToTheRowSizeThatIsInUse) {
  const auto cache = Must(RowCache::Create(4 * kMiB));
  TaggedTable narrow(*cache, 2);
  TaggedTable wide(*cache, 64);
  for (int turn = 0; turn < 4; ++turn) {
    // Each set takes about three quarters of the cache.
    TaggedTable& table = turn % 2 == 0 ? narrow : wide;
    const std::vector<Key> keys = KeysFrom(0, turn % 2 == 0 ? 80000 : 11000);
    for (int round = 0; round < 40; ++round) table.ReadThrough(keys);
    EXPECT_GT(table.ReadThrough(keys), 0.95) << "turn " << turn;
  }
}

TEST(HostCache, WorksAbove4GiB) {
  if (kSanitized || ProcBytes("/proc/meminfo", "MemAvailable") < 8 * kGiB) {
    GTEST_SKIP() << "needs 8 GiB of free memory and no sanitizer";
  }
  const auto cache = Must(RowCache::Create(4500 * kMiB));
  TaggedTable table(*cache, 1024);
  constexpr Key kRows = 1'080'000;
  for (Key key = 0; key < kRows; key += 1000) table.Put(KeysFrom(key, 1000), 1);
  EXPECT_GT(cache->usage().bytes, 4 * kGiB + 100 * kMiB);
  EXPECT_THAT(table.Versions(KeysFrom(0, kRows / 100, 100)), ::testing::Each(1));
}

}  // namespace
}  // namespace hotrow::test
