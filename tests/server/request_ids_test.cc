#include <latch>
#include <thread>

#include "common/codec.h"
#include "common/key_hash.h"
#include "server/engine/shard_ledger.h"
#include "tests/server/engine_fixture.h"

namespace hotrow::test {
namespace {

class RequestIds : public ::testing::Test {
 protected:
  RequestIds() {
    store_.options.wall_clock_ms = [this] { return now_ms_.load(); };
    store_.Open();
    client_ = store_.engine->IssueClientId();
  }

  void ExpectCounts(float count) { EXPECT_THAT(Must(store_.Read(keys_)), ::testing::Each(count)); }

  std::atomic<uint64_t> now_ms_ = 1'000'000'000;
  const TempDir directory_;
  CounterStore store_{directory_.path()};
  ClientId client_;
  const std::vector<Key> keys_ = KeyRange(0, 500);
};

TEST_F(RequestIds, ARetryIsAppliedOnceThroughCrashesAndWriteBacks) {
  const RequestId first = {client_, 1, 1};
  ASSERT_OK(store_.Increment(keys_, first));
  ASSERT_OK(store_.Increment(keys_, first));
  ASSERT_OK(store_.Increment(keys_, {client_, 2, 1}));
  store_.Open();
  ASSERT_OK(store_.Increment(keys_, first));
  ASSERT_OK(store_.engine->Flush(Soon()));
  store_.Open();
  ASSERT_OK(store_.Increment(keys_, first));
  ExpectCounts(2);
  ASSERT_OK(store_.Increment(keys_, {store_.engine->IssueClientId(), 1, 1}));
  ExpectCounts(3);
}

TEST_F(RequestIds, EachShardDecidesForItself) {
  ASSERT_OK(store_.Increment(std::span(keys_).first(1), {client_, 1, 1}));
  std::vector<Key> retry = {keys_[0]};
  for (const Key key : keys_) {
    if (ShardOfHash(HashKey(key), 64) != ShardOfHash(HashKey(keys_[0]), 64)) retry.push_back(key);
  }
  ASSERT_OK(store_.Increment(retry, {client_, 1, 1}));
  EXPECT_THAT(Must(store_.Read(retry)), ::testing::Each(1));
}

TEST_F(RequestIds, RetriesThatRaceTheirOriginalAreAppliedOnce) {
  constexpr int kThreads = 6;
  constexpr uint64_t kWrites = 100;
  std::latch start(kThreads);
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (int t = 0; t < kThreads; ++t) {
    threads.emplace_back([&] {
      start.arrive_and_wait();
      for (uint64_t n = 1; n <= kWrites; ++n) EXPECT_OK(store_.Increment(keys_, {client_, n, 1}));
    });
  }
  for (std::thread& thread : threads) thread.join();
  ExpectCounts(kWrites);
}

TEST_F(RequestIds, ARequestThatItsClientGaveUpOnCannotLandLater) {
  ASSERT_OK(store_.Increment(keys_, {client_, 2, 2}));
  EXPECT_TRUE(Fails(store_.Increment(keys_, {client_, 1, 1}), absl::StatusCode::kFailedPrecondition,
                    "given up"));
  ExpectCounts(1);
}

TEST_F(RequestIds, OneGivenUpUnderAnOldIdCannotLandEvenIfALaterOneOfThoseDid) {
  const ClientId next = store_.engine->IssueClientId();
  ASSERT_OK(store_.Increment(keys_, {client_, 2, 1}));
  const RequestId last_given_up = {client_, 2, 3};
  const WritePart erase = {&store_.table, WriteOp::kErase, keys_};
  ASSERT_OK(store_.engine->WriteOnce({{next, 3, 3}, {&last_given_up, 1}}, {&erase, 1}, Soon()));
  EXPECT_TRUE(Fails(store_.Increment(keys_, {client_, 1, 1}), absl::StatusCode::kFailedPrecondition,
                    "given up"));
  ExpectCounts(0);
}

TEST_F(RequestIds, TooManyBehindAnUnfinishedOneWaitForItButDoNotKeepItOut) {
  const std::vector<Key> key = {1};
  uint64_t sequence = 2;
  for (size_t i = 0; i < engine::ShardLedger::kMaxUnfinishedPerClient; ++i) {
    ASSERT_OK(store_.Increment(key, {client_, sequence++, 1}));
  }
  EXPECT_TRUE(Fails(store_.Increment(key, {client_, sequence, 1}), absl::StatusCode::kUnavailable,
                    "has not finished"));
  EXPECT_OK(store_.Increment(key, {client_, 1, 1}));
  EXPECT_OK(store_.Increment(key, {client_, sequence, sequence}));
}

TEST(ShardLedger, OneWithoutLeasesHasNoFieldsForThem) {
  const std::vector<uint64_t> fields = {1, 9, 0, /*client:*/ 5, 6, 3, /*applied:*/ 1, 4};
  for (const size_t count : {size_t{3}, fields.size()}) {
    std::string bytes;
    AppendArray<uint64_t>(std::span(fields).first(count), bytes);
    const absl::StatusOr<engine::ShardLedger> ledger = engine::ShardLedger::Decode(bytes);
    ASSERT_OK(ledger);
    EXPECT_EQ(Must(ledger->HasApplied({{5, 6}, 4, 3})), count == fields.size());
    EXPECT_EQ(ledger->Encode(), bytes);
  }
}

TEST_F(RequestIds, AnExpiredClientIsRefusedForGoodEvenIfTheClockGoesBack) {
  ASSERT_OK(store_.Increment(keys_, {client_, 1, 1}));
  now_ms_ += 2 * engine::kClientLifetime.count();
  ASSERT_OK(store_.Increment(keys_));
  now_ms_ = 5;
  for (const bool flush : {false, true}) {
    ASSERT_OK(flush ? store_.engine->Flush(Soon()) : absl::OkStatus());
    store_.Open();
    EXPECT_TRUE(
        Fails(store_.Increment(keys_, {client_, 1, 1}), absl::StatusCode::kAborted, "expired"));
  }
  ASSERT_OK(store_.Increment(keys_, {store_.engine->IssueClientId(), 1, 1}));
  ExpectCounts(3);
}

TEST_F(RequestIds, TooManyClientsExpireTheOldest) {
  const std::vector<Key> key = {1};
  ASSERT_OK(store_.Increment(key, {client_, 1, 1}));
  constexpr size_t kClients = 4 * kMiB / engine::ShardLedger::kBytesPerClient / 64;
  ClientId latest;
  for (size_t i = 0; i < kClients + 2; ++i) {
    ++now_ms_;
    latest = store_.engine->IssueClientId();
    ASSERT_OK(store_.Increment(key, {latest, 1, 1}));
  }
  EXPECT_TRUE(Fails(store_.Increment(key, {client_, 1, 1}), absl::StatusCode::kAborted, "expired"));
  ASSERT_OK(store_.Increment(key, {latest, 1, 1}));
  EXPECT_EQ(Must(store_.Read(key))[0], kClients + 3);
}

TEST_F(RequestIds, AnIdFromTheFutureCannotExpireEveryoneElse) {
  EXPECT_TRUE(Fails(store_.Increment(keys_, {{~uint64_t{0}, 1}, 1, 1}), absl::StatusCode::kAborted,
                    "not issued"));
}

TEST_F(RequestIds, EpochsAndGenerationsNeverRepeat) {
  const TableInfo old_table = store_.table;
  ASSERT_OK(store_.Increment(keys_));
  ASSERT_OK(store_.engine->DropTable(old_table, Soon()));
  store_.Open();
  EXPECT_EQ(store_.Status().epoch, 2U);
  EXPECT_GT(store_.table.generation, old_table.generation);
  EXPECT_THAT(store_.ScanAll(), ::testing::IsEmpty());
}

}  // namespace
}  // namespace hotrow::test
