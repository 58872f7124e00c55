// The worker cache on a store whose feed and reads fail at chosen moments, on every device.

#include <algorithm>
#include <atomic>
#include <thread>

#include "tests/cuda/scripted_store.h"
#include "tests/cuda/served_tables.h"
#include "tests/support/manual_clock.h"
#include "tests/support/stall_free_clock.h"

namespace hotrow::test {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;

class FeedFaultsTest : public DeviceTest {
 protected:
  void Open(double max_staleness) {
    cache_ = store_.OpenCache(1, {kMiB, on_cpu() ? "cpu" : "cuda", Seconds(max_staleness)});
    AwaitVouchingFeed(*cache_, 2, *store_.clock);
  }
  void TearDown() override { cache_.reset(); }

  void AwaitFreshShards(uint32_t count) const {
    ASSERT_TRUE(Eventually([&] { return cache_->stats().fresh_shards == count; }));
  }
  void AwaitPolls(int count) const {
    ASSERT_TRUE(Eventually([&, goal = polls_ + count] { return polls_ >= goal; }));
  }

  std::vector<float> Rows(const std::vector<Key>& keys, Misses misses = Misses::kFetch) const {
    std::vector<float> rows(keys.size());
    EXPECT_OK(cache_->Lookup(std::array{TableLookup{"t", keys, rows}}, {.misses = misses}));
    return rows;
  }

  // A GPU shows a fetched row only some time after the lookup. Counting the rows waits for that.
  void Hold(Key key) const {
    Rows({key});
    ASSERT_EQ(cache_->stats().rows, 1);
  }

  // While `faulty_`, polls fail.
  void ScriptLostPolls() {
    store_.poll = [this](ChangePage&) {
      return faulty_ ? absl::UnavailableError("lost") : absl::OkStatus();
    };
  }

  // Once `faulty_`, polls give this state for shard 1.
  void ScriptSecondShard(FeedCursor::State state) {
    store_.poll = [this, state](ChangePage& page) {
      for (FeedCursor& cursor : page.cursors) {
        if (faulty_ && cursor.shard == 1) cursor.state = state;
      }
      ++polls_;
      return absl::OkStatus();
    };
  }

  // 1 for each key of shard 0, and 0 for the others.
  static std::vector<float> OnesForFirstShard(const std::vector<Key>& keys) {
    std::vector<float> rows(keys.size());
    std::ranges::transform(keys, rows.begin(),
                           [](Key key) { return 1 - StoreScript::ShardOf(key); });
    return rows;
  }

  const StallFreeClock stall_free_clock_;
  // Reads give this in every row.
  std::atomic<float> version_ = 1;
  std::atomic<bool> faulty_ = false;
  std::atomic<int> polls_ = 0;
  const std::shared_ptr<ManualClock> clock_ = std::make_shared<ManualClock>();
  StoreScript store_ = {.read =
                            [this](const ReadPart& part, Deadline) {
                              std::fill_n(part.rows, part.keys.size(), version_.load());
                              return absl::OkStatus();
                            },
                        .clock = clock_};
  std::shared_ptr<internal::WorkerCache> cache_;
};
HOTROW_TEST_ON(FeedFaultsTest, AllDevices());

TEST_P(FeedFaultsTest, WithoutTheFeedARowIsServedUpToTheBoundAndNoLonger) {
  ScriptLostPolls();
  Open(60);
  Hold(7);
  faulty_ = true;
  version_ = 2;
  clock_->Advance(60s);
  EXPECT_EQ(Rows({7})[0], 1);
  clock_->Advance(1ms);
  EXPECT_EQ(Rows({7})[0], 2);
}

TEST_P(FeedFaultsTest, RowsAgeByTheRealClockToo) {
  store_.clock = std::make_shared<internal::TimeSource>();
  ScriptLostPolls();
  Open(0.1);
  Hold(7);
  faulty_ = true;
  version_ = 2;
  std::this_thread::sleep_for(101ms);
  EXPECT_EQ(Rows({7})[0], 2);
}

TEST_P(FeedFaultsTest, ARowReadPastALapsedFeedIsNotFollowedByTheOlderOne) {
  ScriptLostPolls();
  // The feed comes back during the read, with a poll that was answered before the write.
  store_.read = [&](const ReadPart& part, Deadline) {
    if (faulty_.exchange(false)) AwaitFreshShards(2);
    part.rows[0] = version_;
    return absl::OkStatus();
  };
  Open(60);
  for (int round = 0; round < 25; ++round) {
    Rows({7});
    faulty_ = true;
    clock_->Advance(60s + 1ms);
    ASSERT_EQ(cache_->stats().fresh_shards, 0);
    version_ = version_ + 1;
    ASSERT_EQ(Rows({7})[0], version_);
    ASSERT_EQ(Rows({7})[0], version_) << "round " << round;
  }
}

TEST_P(FeedFaultsTest, ARefreshThatIsNotServedCostsItsRowsButNotTheShardsFreshness) {
  constexpr Seconds kBound{0.6};
  std::atomic<bool> has_news = false;
  std::atomic<double> patience = 0;
  store_.poll = [&](ChangePage& page) {
    if (has_news.exchange(false)) page.tables[0].keys = {7};
    ++polls_;
    return absl::OkStatus();
  };
  store_.read = [&, read = store_.read](const ReadPart& part, Deadline deadline) {
    if (!faulty_.exchange(false)) return read(part, deadline);
    patience = Seconds(deadline.remaining()).count();
    return absl::DeadlineExceededError("overloaded");
  };
  Open(kBound.count());
  Rows({7});
  version_ = 2;
  faulty_ = true;
  has_news = true;
  AwaitPolls(3);
  EXPECT_FALSE(faulty_);
  EXPECT_LT(patience, kBound.count() / 3);
  EXPECT_EQ(Rows({7})[0], 2);
  cache_.reset();
}

TEST_P(FeedFaultsTest, AGapDropsTheRowsOfItsShardAlone) {
  ScriptSecondShard(FeedCursor::State::kRestarted);
  Open(3600);
  const std::vector<Key> keys = KeyRange(0, 40);
  Rows(keys);
  ASSERT_EQ(cache_->stats().rows, keys.size());
  version_ = 0;
  faulty_ = true;
  AwaitPolls(3);
  EXPECT_EQ(Rows(keys), OnesForFirstShard(keys));
}

TEST_P(FeedFaultsTest, AShardThatNoNodeServesIsMaskedUnaskedAndHoldsUpNoOther) {
  ScriptSecondShard(FeedCursor::State::kElsewhere);
  std::atomic<bool> routes_hang = false;
  store_.regroup = [&] { routes_hang.wait(true); };
  Open(3600);
  routes_hang = faulty_ = true;
  AwaitPolls(4);
  clock_->Advance(199ms);
  AwaitPolls(3);
  EXPECT_THAT(Rows(KeyRange(100, 40), Misses::kFetchOrMask), ::testing::Each(1))
      << "it may be changing hands";

  clock_->Advance(1ms);
  AwaitPolls(3);
  const std::vector<Key> keys = KeyRange(0, 40);
  EXPECT_EQ(Rows(keys, Misses::kFetchOrMask), OnesForFirstShard(keys));

  faulty_ = routes_hang = false;
  routes_hang.notify_all();
  AwaitPolls(3);
  EXPECT_THAT(Rows(keys, Misses::kFetchOrMask), ::testing::Each(1));
  cache_.reset();
}

TEST_P(FeedFaultsTest, TheRowsOfNodesThatAnswerAreNotMaskedWithTheOthers) {
  store_.read = [&, read = store_.read](const ReadPart& part, Deadline deadline) {
    read(part, deadline).IgnoreError();
    for (size_t i = 0; i < part.keys.size(); ++i)
      part.answered[i] = 1 - StoreScript::ShardOf(part.keys[i]);
    return absl::DeadlineExceededError("one node is silent");
  };
  Open(3600);
  const std::vector<Key> keys = KeyRange(0, 40);
  const std::vector<float> expected = OnesForFirstShard(keys);
  EXPECT_EQ(Rows(keys, Misses::kFetchOrMask), expected);
  EXPECT_EQ(cache_->stats().masked, std::ranges::count(expected, 0));
  EXPECT_EQ(cache_->stats().rows, std::ranges::count(expected, 1));
}

}  // namespace
}  // namespace hotrow::test
