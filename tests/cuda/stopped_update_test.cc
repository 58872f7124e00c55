// Lookups while a change to the cache is stopped halfway, on every device.

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <random>

#include "client/cache/raise_to.h"
#include "common/status_macros.h"
#include "tests/cuda/scripted_store.h"
#include "tests/cuda/served_tables.h"
#include "tests/support/manual_clock.h"

namespace hotrow::test {
namespace {

// Stops the next thread that passes, once it is armed.
class Checkpoint {
 public:
  void Arm() { state_ = kArmed; }
  void Pass() {
    int expected = kArmed;
    if (state_.compare_exchange_strong(expected, kHolding)) state_.wait(kHolding);
  }
  void AwaitArrival() const {
    AwaitTrue("a thread to stop", [&] { return state_ == kHolding; });
  }
  void Release() {
    state_ = kOpen;
    state_.notify_all();
  }

 private:
  enum { kOpen, kArmed, kHolding };
  std::atomic<int> state_ = kOpen;
};

struct DeviceScript {
  Checkpoint holds, before_admit, after_admit, invalidate;
  // The next lookup misses every key, as it may one whose row is being changed.
  std::atomic<bool> gives_up = false;
};

class ScriptedDevice final : public internal::CacheDevice {
 public:
  ScriptedDevice(std::unique_ptr<CacheDevice> real, DeviceScript& script)
      : real_(std::move(real)), script_(script) {}

  absl::StatusOr<internal::LookupCounts> Lookup(const Query& query, Fetch fetch) override {
    if (!script_.gives_up.exchange(false)) return real_->Lookup(query, fetch);
    Part part = query.parts[0];
    part.floor.Raise(uint64_t{1} << 38);
    Query blind = query;
    blind.parts = {&part, 1};
    return real_->Lookup(blind, [&](std::span<const internal::RowBatch> batches) {
      internal::RowBatch batch = batches[0];
      batch.may_be_held = true;
      return fetch({&batch, 1});
    });
  }
  absl::Status Admit(uint64_t number, std::span<const internal::RowBatch> batches, Stamp stamp,
                     Demand demand) override {
    script_.before_admit.Pass();
    HOTROW_RETURN_IF_ERROR(real_->Admit(number, batches, stamp, demand));
    HOTROW_RETURN_IF_ERROR(real_->Invalidate(0, {}));  // Until it shows.
    script_.after_admit.Pass();
    return absl::OkStatus();
  }
  absl::Status Invalidate(uint32_t table, std::span<const Key> keys) override {
    script_.invalidate.Pass();
    return real_->Invalidate(table, keys);
  }
  absl::StatusOr<std::vector<size_t>> Holds(uint32_t table, std::span<const Key> keys) override {
    script_.holds.Pass();
    return real_->Holds(table, keys);
  }
  bool CollectMisses() override { return real_->CollectMisses(); }
  bool updates_wait() const override { return real_->updates_wait(); }
  uint64_t published() override { return real_->published(); }
  absl::Status ForEachKey(KeyVisitor visit) override { return real_->ForEachKey(visit); }
  uint64_t rows() override { return real_->rows(); }
  std::string name() const override { return real_->name(); }

 private:
  const std::unique_ptr<CacheDevice> real_;
  DeviceScript& script_;
};

class StoppedUpdateTest : public DeviceTest {
 protected:
  void Open(double max_staleness = 3600) {
    cache_ = store_.OpenCache(
        1, {kMiB, "", Seconds(max_staleness)},
        [&](std::string_view, const internal::CacheDeviceOptions& options) {
          return absl::StatusOr<internal::ChosenDevice>(internal::ChosenDevice{
              std::make_unique<ScriptedDevice>(Must(OpenDevice(options)), device_)});
        });
    AwaitVouchingFeed(*cache_, 2, *store_.clock);
  }

  void TearDown() override {
    Resume();
    cache_.reset();
  }

  // Runs `work` on another thread, and returns once something has stopped at the checkpoint.
  void StopAt(Checkpoint& checkpoint, std::function<void()> work) {
    checkpoint.Arm();
    stopped_.push_back(std::async(std::launch::async, std::move(work)));
    checkpoint.AwaitArrival();
  }
  void StopAWrite() {
    StopAt(device_.invalidate, [&] { cache_->OnWrite(0, std::vector<Key>{UINT64_MAX}); });
  }
  void ReleaseAll() {
    for (Checkpoint* checkpoint : {&device_.holds, &device_.before_admit, &device_.after_admit,
                                   &device_.invalidate, &after_read_}) {
      checkpoint->Release();
    }
  }
  void Resume() {
    ReleaseAll();
    stopped_.clear();
  }

  std::vector<float> LookUp(const std::vector<Key>& keys, Misses misses = Misses::kFetch) const {
    std::vector<float> rows(keys.size());
    EXPECT_OK(cache_->Lookup(std::array{TableLookup{"t", keys, rows}}, {.misses = misses}));
    return rows;
  }

  // The same, but a lookup that waits for what is stopped fails the test rather than hangs.
  std::vector<float> Rows(const std::vector<Key>& keys, Misses misses = Misses::kFetch) {
    auto rows = std::async(std::launch::async, [&] { return LookUp(keys, misses); });
    if (rows.wait_for(std::chrono::minutes(1)) == std::future_status::timeout) {
      ADD_FAILURE() << "a lookup waits for the update";
      ReleaseAll();
    }
    return rows.get();
  }

  std::atomic<float> version_ = 1;  // Reads give this in every row.
  std::atomic<bool> has_news_ = false;
  std::atomic<bool> feed_fails_ = false;
  Checkpoint after_read_;
  DeviceScript device_;
  StoreScript store_ = {.read =
                            [this](const ReadPart& part, Deadline) {
                              std::fill_n(part.rows, part.keys.size(), version_.load());
                              after_read_.Pass();
                              return absl::OkStatus();
                            },
                        .poll =
                            [this](ChangePage& page) {
                              if (has_news_.exchange(false)) page.tables[0].keys = {7};
                              return feed_fails_ ? absl::UnavailableError("lost")
                                                 : absl::OkStatus();
                            }};
  std::shared_ptr<internal::WorkerCache> cache_;
  std::vector<std::future<void>> stopped_;
};
HOTROW_TEST_ON(StoppedUpdateTest, AllDevices());

TEST_P(StoppedUpdateTest, LookupsWithMissesCompleteAndTheirRowsAreKeptAfterwards) {
  Open();
  Rows({7});
  Key next = 100;
  for (Checkpoint* step :
       {&device_.holds, &device_.before_admit, &device_.after_admit, &device_.invalidate}) {
    // The steps of a refresh, and then this client's write.
    step == &device_.invalidate ? StopAWrite() : StopAt(*step, [&] { has_news_ = true; });
    EXPECT_THAT(Rows({next, next + 1}), ::testing::Each(1));
    EXPECT_THAT(Rows({next + 2}, Misses::kFetchOrMask), ::testing::Each(1));
    EXPECT_THAT(Rows({next + 3}, Misses::kAsync), ::testing::Each(0));
    Resume();
    next += 4;
    const size_t refreshes = std::min<size_t>((next - 100) / 4, 3);
    ASSERT_TRUE(Eventually([&] {
      const CacheStats stats = cache_->stats();
      return stats.rows == 1 + next - 100 && stats.refreshed == refreshes;
    }));
  }
}

TEST_P(StoppedUpdateTest, AnOlderRowThatLandsBehindALookupIsNeverServed) {
  Open();
  StopAt(device_.before_admit, [&] { LookUp({7}); });
  version_ = 2;
  EXPECT_EQ(Rows({7})[0], 2);
  device_.after_admit.Arm();
  device_.before_admit.Release();
  device_.after_admit.AwaitArrival();
  EXPECT_EQ(Rows({7})[0], 2);
  Resume();
  cache_->stats();
  EXPECT_EQ(Rows({7})[0], 2);
}

TEST_P(StoppedUpdateTest, ARowThatWasHandedOverDoesNotUndoThisClientsWrite) {
  Open();
  StopAt(device_.before_admit, [&] { LookUp({8}); });
  EXPECT_EQ(Rows({7})[0], 1);
  version_ = 2;
  auto write = std::async(std::launch::async, [&] { cache_->OnWrite(0, std::vector<Key>{7}); });
  Resume();
  write.get();
  cache_->stats();
  EXPECT_EQ(Rows({7})[0], 2);
}

TEST_P(StoppedUpdateTest, ARowThatALookupGaveUpOnIsHiddenAndFewOthersAre) {
  Open();
  const std::vector<Key> keys = KeyRange(0, 100);
  Rows(keys);
  cache_->stats();
  StopAWrite();
  version_ = 2;
  device_.gives_up = true;
  EXPECT_EQ(Rows({7})[0], 2);
  const std::vector<float> rows = Rows(keys);
  EXPECT_EQ(rows[7], 2);
  EXPECT_GE(std::ranges::count(rows, 1), 95);
  Resume();
  EXPECT_EQ(cache_->stats().rows, keys.size());
  version_ = 3;
  EXPECT_EQ(Rows(keys), rows) << "they all hit again";
}

TEST_P(StoppedUpdateTest, AnExpiredRowStaysHiddenWhenTheFeedComesBack) {
  const auto clock = std::make_shared<ManualClock>();
  store_.clock = clock;
  Open(60);
  Rows({7});
  feed_fails_ = true;
  clock->Advance(std::chrono::seconds(61));
  ASSERT_EQ(cache_->stats().fresh_shards, 0);
  version_ = 2;
  StopAt(after_read_, [&] { EXPECT_EQ(LookUp({7})[0], 2); });
  feed_fails_ = false;
  AwaitTrue("the feed to return", [&] { return cache_->stats().fresh_shards == 2; });
  StopAWrite();
  after_read_.Release();
  ASSERT_EQ(stopped_[0].wait_for(std::chrono::minutes(1)), std::future_status::ready);
  EXPECT_EQ(Rows({7})[0], 2);
}

TEST_P(StoppedUpdateTest, RowsThatWereHandedOverOrHiddenAreServedInAnOutage) {
  Open();
  Rows({7});
  feed_fails_ = true;
  Key uncached = 100;
  AwaitTrue("the outage", [&] { return Rows({uncached++}, Misses::kFetchOrMask)[0] == 0; });
  cache_->stats();
  // The last fetches that are answered. A lookup does not store what is handed over behind it.
  StopAt(device_.before_admit, [&] { LookUp({8}); });
  version_ = 2;
  device_.gives_up = true;
  EXPECT_THAT(Rows({7, 9}), ::testing::Each(2));
  Resume();
  EXPECT_TRUE(Eventually([&] {
    return Rows({7, 8, 9}, Misses::kFetchOrMask) == std::vector<float>{2, 1, 2};
  }));
}

TEST_P(StoppedUpdateTest, OfTwoRowsThatOneLargeLookupFetchedTheOlderIsNeverServed) {
  store_.read = [&](const ReadPart& part, Deadline) {
    part.rows[0] = version_.fetch_add(1);
    return absl::OkStatus();
  };
  Open();
  StopAWrite();
  const std::vector<float> rows = Rows(std::vector<Key>(128 * 1024 + 1, 7));
  ASSERT_GT(rows.back(), rows.front()) << "it takes several passes";
  device_.after_admit.Arm();
  device_.invalidate.Release();
  device_.after_admit.AwaitArrival();
  EXPECT_GE(Rows({7})[0], rows.back());
}

TEST_P(StoppedUpdateTest, RowsBeyondTheBoundAreDroppedAndStillKeepOlderOnesOut) {
  Open();
  StopAt(after_read_, [&] { LookUp({7}); });
  StopAWrite();
  for (Key first = 100; first < 2100; first += 100) Rows(KeyRange(first, 100));
  version_ = 2;
  EXPECT_THAT(Rows(KeyRange(0, 100)), ::testing::Each(2));
  device_.invalidate.Release();
  stopped_[1].get();
  const uint64_t kept = cache_->stats().rows;
  EXPECT_GT(kept, 100);
  EXPECT_LT(kept, 1000);
  Resume();
  cache_->stats();
  EXPECT_EQ(Rows({7})[0], 2);
}

TEST_P(StoppedUpdateTest, WithTooManyRowsToHideTheTableExpires) {
  if (!on_cpu()) GTEST_SKIP() << "only the CPU cache gives up on rows";
  Open();
  Rows({7});
  StopAWrite();
  version_ = 2;
  for (Key first = 100; first < 256 * 1024; first += 64 * 1024) {
    device_.gives_up = true;
    Rows(KeyRange(first, 64 * 1024));
  }
  device_.gives_up = true;
  EXPECT_EQ(Rows({7})[0], 2);
  Resume();
  cache_->stats();
  EXPECT_EQ(Rows({7})[0], 2);
}

// Every read gives a newer row and the feed says nothing, so all fills that overlap disagree.
TEST_P(StoppedUpdateTest, NoKeyGoesBackInTimeWhileUpdatesStopAndGo) {
  constexpr size_t kKeys = 24;
  std::atomic<int> reads = 0;
  store_.read = [&](const ReadPart& part, Deadline) {
    const int version = ++reads;
    std::fill_n(part.rows, part.keys.size(), version);
    if (version % 3 == 0) std::this_thread::yield();
    return absl::OkStatus();
  };
  Open();
  std::array<std::atomic<uint64_t>, kKeys> known{};
  std::atomic<int> lookups = 0;
  std::atomic<bool> done = false;
  std::vector<std::jthread> readers;
  readers.reserve(3);
  for (uint64_t seed = 0; seed < 3; ++seed) {
    readers.emplace_back([&, seed] {
      for (std::mt19937_64 random(seed); !done && !HasFailure(); ++lookups) {
        const Key key = random() % kKeys;
        const uint64_t least = known[key];
        if (random() % 16 == 0) device_.gives_up = true;
        const auto version = static_cast<uint64_t>(LookUp({key})[0]);
        EXPECT_GE(version, least) << "key " << key;
        internal::RaiseTo(known[key], version);
        std::this_thread::yield();
      }
    });
  }
  const std::array steps = {&device_.before_admit, &device_.after_admit, &device_.invalidate};
  for (int round = 0; round < Rounds(30) && !HasFailure(); ++round) {
    cache_->OnWrite(0, KeyRange(round % kKeys, 4));
    steps[round % steps.size()]->Arm();
    for (const int goal = lookups + 20; lookups < goal && !HasFailure();) std::this_thread::yield();
    ReleaseAll();
  }
  done = true;
  readers.clear();
  EXPECT_GT(cache_->stats().hits, 0);
  cache_.reset();
}

}  // namespace
}  // namespace hotrow::test
