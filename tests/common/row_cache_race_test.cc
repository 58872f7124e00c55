// Lookups in a RowCache while it is written.

#include <hwy/targets.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <random>
#include <thread>
#include <utility>

#include "common/duplicates.h"
#include "hotrow/size.h"
#include "tests/common/tagged_table.h"
#include "tests/support/machine.h"

namespace hotrow::test {
namespace {

// The parameter is the instruction sets to do without. AVX-512 has its own way to read a bucket.
class HostCacheRace : public ::testing::TestWithParam<int64_t> {
 protected:
  HostCacheRace() { hwy::DisableTargets(GetParam()); }
  ~HostCacheRace() override { hwy::DisableTargets(0); }
};

INSTANTIATE_TEST_SUITE_P(, HostCacheRace, ::testing::Values(0, HWY_AVX2 - 1),
                         [](const auto& test) { return test.param == 0 ? "Best" : "NoAvx512"; });

TEST_P(HostCacheRace, ReadersNeverSeeATornRowOrGoBackInTime) {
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

// The second copy of a row is as likely to meet a write as the first.
TEST_P(HostCacheRace, ARowThatIsRewrittenWithoutAPauseIsNeverTorn) {
  const auto cache = Must(RowCache::Create(kMiB));
  TaggedTable table(*cache, 512);
  const std::vector<Key> key = {1};
  table.Put(key);
  const std::jthread writer([&](const std::stop_token& stop) {
    for (int version = 0; !stop.stop_requested(); version ^= 1) table.Put(key, version);
  });
  int hits = 0;
  for (int round = 0; (round < (kSanitized ? 5000 : 100000) || hits == 0) && !HasFailure(); ++round)
    hits += table.Versions(key)[0] >= 0 ? 1 : 0;
}

// Every third key is stale, and the one after it expired. A row that is copied again counts once.
TEST_P(HostCacheRace, ListsMissesInOrderAndCountsStaleRowsOnceWhileTheyAreRewritten) {
  constexpr size_t kEach = 500;
  const auto cache = Must(RowCache::Create(kMiB));
  const auto table = Must(cache->AddTable(1));
  const std::vector<float> zeros(kEach);
  const auto put = [&] {
    for (const Key first : {0, 1, 2}) {
      cache->Put(*table, KeysFrom(first, kEach, 3), zeros.data(), RowCache::WhenFull::kSkip,
                 /*stamp=*/3 - first);
    }
  };
  put();
  const std::jthread writer([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) put();
  });
  const std::vector<Key> keys = KeysFrom(0, 3 * kEach);
  const std::vector<size_t> expired = KeysFrom(2, kEach, 3);
  std::vector<float> rows(keys.size());
  for (int checked = 0; checked < (kSanitized ? 200 : 2000);) {
    std::vector<size_t> misses;
    uint64_t stale = 0;
    bool gave_up = false;
    cache->Lookup(*table, keys, 1, rows.data(), misses,
                  {.floor = {{.usable = 2, .fresh = 3}, 3}, .stale = &stale, .gave_up = &gave_up});
    ASSERT_TRUE(std::ranges::is_sorted(misses));
    if (gave_up) continue;
    ASSERT_EQ(misses, expired);
    ASSERT_EQ(stale, kEach);
    ++checked;
  }
}

// Inserts move other keys' entries between their buckets, and a write hides its row for a moment.
TEST_P(HostCacheRace, ALookupMissesARowThatIsThereOnlyIfItSaysSo) {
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
TEST_P(HostCacheRace, ALookupMissesNoRowBecauseTheIndexGrows) {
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

TEST(ChangeClock, AChangeSpoilsTheCopiesOfItsKeyThatItOverlapsAndNoOthers) {
  using row_cache::ChangeClock;
  const auto written = row_cache::KeyHash::Of(1, 10);
  const auto other = row_cache::KeyHash::Of(1, 11);
  ChangeClock clock;
  const ChangeClock::Time before = clock.Now();
  EXPECT_FALSE(clock.AnyChangeSince(before));
  std::optional<ChangeClock::Change> change(std::in_place, clock, written);
  const ChangeClock::Time during = clock.Now();
  for (const bool has_ended : {false, true}) {
    if (has_ended) change.reset();
    for (const ChangeClock::Time start : {before, during}) {
      EXPECT_TRUE(clock.AnyChangeSince(start));
      EXPECT_TRUE(clock.MayHaveChangedSince(start, written));
      EXPECT_FALSE(clock.MayHaveChangedSince(start, other));
    }
  }
  EXPECT_FALSE(clock.AnyChangeSince(clock.Now()));
  EXPECT_FALSE(clock.MayHaveChangedSince(clock.Now(), written));
}

}  // namespace
}  // namespace hotrow::test
