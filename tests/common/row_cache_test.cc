#include "common/row_cache/row_cache.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <list>
#include <numeric>
#include <random>
#include <thread>
#include <unordered_map>

#include "common/duplicates.h"
#include "hotrow/size.h"
#include "tests/support/machine.h"
#include "tests/support/status_matchers.h"

namespace hotrow::test {
namespace {

std::vector<Key> KeysFrom(Key first, size_t count, Key stride = 1) {
  std::vector<Key> keys(count);
  for (size_t i = 0; i < count; ++i) keys[i] = first + i * stride;
  return keys;
}

// A table whose rows tell their key: every value is the key's tag plus the row's version.
class TaggedTable {
 public:
  TaggedTable(RowCache& cache, size_t dim)
      : cache_(cache), dim_(dim), table_(Must(cache.AddTable(dim))) {}

  void Put(std::span<const Key> keys, int version = 0,
           RowCache::WhenFull when_full = RowCache::WhenFull::kEvict, uint64_t stamp = 0) {
    std::vector<float> rows;
    for (const Key key : keys)
      rows.insert(rows.end(), dim_, Tag(key) + static_cast<float>(version));
    cache_.Put(*table_, keys, rows.data(), when_full, stamp);
  }

  void Erase(std::span<const Key> keys) { cache_.Erase(*table_, keys); }

  // The version of each key's row, or -1 for a miss. Fails the test on a torn or foreign row.
  std::vector<int> Versions(std::span<const Key> keys, uint64_t oldest_stamp = 0) {
    std::vector<float> rows(keys.size() * dim_);
    std::vector<size_t> misses;
    cache_.Lookup(*table_, keys, dim_, rows.data(), misses, {StampFloor::At(oldest_stamp)});
    std::vector<int> versions(keys.size());
    for (const size_t miss : misses) versions[miss] = -1;
    for (size_t i = 0; i < keys.size(); ++i) {
      if (versions[i] == -1) continue;
      const std::span row(&rows[i * dim_], dim_);
      versions[i] = static_cast<int>(row[0] - Tag(keys[i]));
      if (versions[i] < 0 || versions[i] >= kVersions ||
          std::count(row.begin(), row.end(), row[0]) != static_cast<ptrdiff_t>(dim_)) {
        ADD_FAILURE() << "a torn or foreign row for key " << keys[i];
      }
    }
    return versions;
  }

  // Looks up, puts what missed, and returns the share of hits.
  double ReadThrough(std::span<const Key> keys) {
    size_t hits = 0;
    for (size_t begin = 0; begin < keys.size(); begin += 1024) {
      const auto batch = keys.subspan(begin, std::min<size_t>(1024, keys.size() - begin));
      const std::vector<int> versions = Versions(batch);
      std::vector<Key> missed;
      for (size_t i = 0; i < batch.size(); ++i) {
        if (versions[i] < 0) missed.push_back(batch[i]);
      }
      hits += batch.size() - missed.size();
      Put(missed);
    }
    return static_cast<double>(hits) / static_cast<double>(keys.size());
  }

  static constexpr int kVersions = 1 << 14;

 private:
  float Tag(Key key) const { return static_cast<float>(HashKey(key + dim_) % 1024 * kVersions); }

  RowCache& cache_;
  const size_t dim_;
  std::unique_ptr<RowCache::Table> table_;
};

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

TEST(HostCache, ReadersNeverSeeATornRowOrGoBackInTime) {
  const auto cache = Must(RowCache::Create(512 * kKiB));
  TaggedTable wide(*cache, 200);
  TaggedTable narrow(*cache, 3);
  const std::vector<Key> hot = KeysFrom(0, 16);
  std::atomic<bool> done = false;
  std::atomic<size_t> hits = 0;
  const auto read = [&] {
    std::vector<int> seen(hot.size());
    for (Key cold = 0; !done; cold = (cold + 64) % 8192) {
      narrow.Versions(KeysFrom(cold, 64));
      const std::vector<int> versions = wide.Versions(hot);
      for (size_t i = 0; i < hot.size(); ++i) {
        if (versions[i] < 0) continue;
        ASSERT_GE(versions[i], std::exchange(seen[i], versions[i]));
        ++hits;
      }
    }
  };
  std::thread first(read);
  std::thread second(read);
  std::mt19937 random(4);
  for (int version = 0; version < (kSanitized ? 2000 : TaggedTable::kVersions); ++version) {
    wide.Put(hot, version);
    wide.Put(KeysFrom(100 + random() % 2000, 4));
    narrow.Put(KeysFrom(random() % 8192, 64));
    if (version % 500 == 0) cache->SetCapacity((200 + random() % 300) * kKiB);
  }
  done = true;
  first.join();
  second.join();
  EXPECT_GT(hits, 1000U);
}

// Inserts move other keys' entries between their buckets, and a write hides its row for a moment.
TEST(HostCache, ALookupMissesARowThatIsThereOnlyIfItSaysSo) {
  const auto cache = Must(RowCache::Create(64 * kKiB));
  const auto table = Must(cache->AddTable(1));
  const std::vector<float> zeros(4000);
  cache->Put(*table, KeysFrom(0, zeros.size()), zeros.data(), RowCache::WhenFull::kSkip);
  std::vector<Key> stay = SelectKeys(KeysFrom(0, 4000), cache->Holds(*table, KeysFrom(0, 4000)));
  cache->Erase(*table, std::span(stay).last(64));
  stay.resize(stay.size() - 64);

  std::atomic<bool> done = false;
  std::thread writer([&] {
    for (Key first = 4000; !done; first += 64) {
      const std::vector<Key> passing = KeysFrom(first, 64);
      cache->Put(*table, passing, zeros.data(), RowCache::WhenFull::kSkip);
      cache->Erase(*table, passing);
    }
  });
  std::vector<float> rows(stay.size());
  size_t unexplained = 0;
  for (int round = 0; round < (kSanitized ? 2000 : 20000); ++round) {
    std::vector<size_t> misses;
    bool gave_up = false;
    cache->Lookup(*table, stay, 1, rows.data(), misses, {.gave_up = &gave_up});
    unexplained += gave_up ? 0 : misses.size();
  }
  done = true;
  writer.join();
  EXPECT_EQ(unexplained, 0);
}

// The newest keys came to a crowded index, so many are in their second bucket until it is rebuilt.
TEST(HostCache, ALookupMissesNoRowBecauseTheIndexGrows) {
  constexpr size_t kStep = 256;
  constexpr Key kKeys = 32 * kStep;
  const std::vector<float> zeros(kStep);
  size_t unexplained = 0;
  for (int round = 0; round < 20; ++round) {
    const auto cache = Must(RowCache::Create(kMiB));
    const auto table = Must(cache->AddTable(1));
    std::atomic<Key> stored = 0;
    std::atomic<Key> reached = 0;
    std::vector<Key> missed;
    std::thread reader([&] {
      std::vector<float> rows(kStep);
      stored.wait(0);
      for (Key end = stored; end < kKeys; end = stored) {
        if (reached.exchange(end) != end) reached.notify_one();
        std::vector<size_t> misses;
        bool gave_up = false;
        cache->Lookup(*table, KeysFrom(end - kStep, kStep), 1, rows.data(), misses,
                      {.gave_up = &gave_up});
        for (size_t i = 0; !gave_up && i < misses.size(); ++i)
          missed.push_back(end - kStep + misses[i]);
      }
    });
    for (Key first = 0; first < kKeys; first += kStep) {
      cache->Put(*table, KeysFrom(first, kStep), zeros.data(), RowCache::WhenFull::kSkip);
      stored = first + kStep;
      stored.notify_one();
      reached.wait(0);
    }
    reader.join();
    unexplained += cache->Holds(*table, missed).size();
  }
  EXPECT_EQ(unexplained, 0);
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
