// Write leases in one engine, by clocks that the tests move.

#include <atomic>
#include <thread>

#include "server/engine/lease_book.h"
#include "tests/server/engine_fixture.h"
#include "tests/support/eventually.h"
#include "tests/support/leased_job.h"

namespace hotrow::test {
namespace {

class Leases : public ::testing::Test {
 protected:
  static constexpr char kHeld[] = "job \"a\", whose write lease is held by \"host:1\"";

  Leases() {
    store_.options.wall_clock_ms = [this] { return wall_ms_.load(); };
    store_.options.steady_clock_ms = [this] { return steady_ms_.load(); };
    store_.Open();
    job_ = {"a", {store_.table}, std::chrono::seconds(30)};
  }

  engine::Engine& engine() const { return *store_.engine; }
  engine::LocalEngine& local() const { return static_cast<engine::LocalEngine&>(engine()); }
  void Pass(int seconds) { steady_ms_ += seconds * 1000; }
  std::vector<LeaseInfo> List() const { return Must(engine().ListLeases(Soon())); }
  TableInfo NewTable(const std::string& name, double ttl = 0) const {
    return Must(engine().CreateTable(name, {.dim = 1, .ttl = ttl}, Soon()));
  }

  std::atomic<uint64_t> wall_ms_ = 1'800'000'000'000;
  std::atomic<uint64_t> steady_ms_ = 1000;
  const TempDir directory_;
  CounterStore store_{directory_.path()};
  LeasedJob job_;
  const std::vector<Key> keys_ = KeyRange(0, 1000);
};

TEST_F(Leases, KeepOutEveryOtherWriterUntilTheyEnd) {
  const LeasedJob unleased = {"", {NewTable("other")}};
  ASSERT_OK(job_.Take(engine()));
  ASSERT_OK(job_.Write(engine(), keys_, 5));
  LeasedJob rival = {"b", {store_.table, unleased.tables[0]}};
  EXPECT_TRUE(Fenced(rival.Take(engine()), kHeld));
  EXPECT_TRUE(Fenced(rival.Write(engine(), keys_), "hotrow lease break"));
  EXPECT_TRUE(Fenced(store_.Increment(keys_), kHeld));
  EXPECT_TRUE(Fenced(store_.Erase(keys_), kHeld));
  EXPECT_TRUE(Fenced(engine().DropTable(store_.table, Soon()), kHeld));
  EXPECT_THAT(Must(store_.Read(keys_)), ::testing::Each(5));
  EXPECT_OK(unleased.Write(engine(), keys_));
  EXPECT_TRUE(Fenced(LeasedJob{"a", unleased.tables, {}, job_.token}.Write(engine(), keys_),
                     "is not for table"));

  ASSERT_OK(job_.End(engine()));
  ASSERT_OK(job_.End(engine()));
  EXPECT_TRUE(List().empty());
  EXPECT_TRUE(Fenced(job_.Write(engine(), keys_), "the job has ended it"));
  EXPECT_OK(store_.Increment(keys_));
  EXPECT_OK(rival.Take(engine()));
}

TEST_F(Leases, ANewerAttemptFencesTheOlderAtOnce) {
  LeasedJob beside = {"a", {NewTable("other")}};
  LeasedJob newer = job_;
  ASSERT_OK(beside.Take(engine()));
  ASSERT_OK(job_.Take(engine()));
  ASSERT_OK(newer.Take(engine()));
  EXPECT_TRUE(Fenced(job_.Write(engine(), keys_), "a newer attempt of job \"a\""));
  EXPECT_TRUE(Fenced(job_.Renew(engine()), "a newer attempt"));
  ASSERT_OK(job_.End(engine()));
  EXPECT_OK(newer.Write(engine(), keys_));
  EXPECT_OK(beside.Write(engine(), keys_));
}

TEST_F(Leases, OneThatLapsedGoesOnUnlessAnotherWriterCameFirst) {
  ASSERT_OK(job_.Take(engine()));
  Pass(29);
  ASSERT_OK(job_.Renew(engine()));
  Pass(29);
  wall_ms_ += 1'000'000;
  EXPECT_EQ(List().at(0).remaining, std::chrono::seconds(1));
  EXPECT_TRUE(Fenced(store_.Increment(keys_), kHeld));
  Pass(100);
  EXPECT_EQ(List().at(0).remaining.count(), 0);
  EXPECT_OK(job_.Write(engine(), keys_));
  ASSERT_OK(job_.Renew(engine()));
  EXPECT_TRUE(Fenced(store_.Increment(keys_), kHeld));

  Pass(30);
  ASSERT_OK(store_.Increment(KeyRange(7, 1)));
  EXPECT_TRUE(Fenced(job_.Renew(engine()), "it lapsed"));
  EXPECT_TRUE(List().empty());
  store_.Open();
  EXPECT_TRUE(Fenced(job_.Write(engine(), keys_), "another writer changed rows"));
  EXPECT_EQ(Must(store_.Read(keys_))[7], 2);
}

TEST_F(Leases, OneThatAWriteEndedInOneShardIsVoidInAllAndNoRestartRevivesIt) {
  ASSERT_OK(job_.Take(engine()));
  Pass(30);
  ASSERT_OK(store_.Increment(KeyRange(7, 1)));
  for (Key key = 0; key < 4; ++key) EXPECT_TRUE(Fenced(job_.Write(engine(), {key}), "it lapsed"));
  store_.Open();
  EXPECT_TRUE(List().empty());
  EXPECT_OK(store_.Increment(keys_));
}

TEST_F(Leases, AnotherJobTakesOneThatLapsed) {
  LeasedJob next = {"b", job_.tables};
  ASSERT_OK(job_.Take(engine()));
  Pass(30);
  ASSERT_OK(next.Take(engine()));
  EXPECT_TRUE(Fenced(job_.Write(engine(), keys_), "then job \"b\" took a lease"));
}

TEST_F(Leases, SurviveCrashesAndWriteBacksWithTheirWholeDuration) {
  ASSERT_OK(job_.Take(engine()));
  for (const bool flush : {false, true}) {
    ASSERT_OK(flush ? engine().Flush(Soon()) : absl::OkStatus());
    Pass(1000);
    store_.Open();
    Pass(29);
    EXPECT_TRUE(Fenced(store_.Increment(keys_), kHeld));
    EXPECT_OK(job_.Write(engine(), keys_));
  }
  ASSERT_OK(engine().BreakLease(job_.token, Soon()));
  ASSERT_OK(engine().Flush(Soon()));
  store_.Open();
  EXPECT_TRUE(Fenced(job_.Renew(engine()), "it was broken"));
}

TEST_F(Leases, InAnEmbeddedStoreLapseWithTheProcessThatHeldThem) {
  store_.options.embedded = true;
  store_.Open();
  ASSERT_OK(job_.Take(engine()));
  EXPECT_TRUE(Fenced(store_.Increment(keys_), kHeld));
  store_.Open();
  EXPECT_OK(store_.Increment(keys_));
}

TEST_F(Leases, ARequestThatWasHeldUpRevivesNoTokenAndFencesNoNewerAttempt) {
  const auto take_late = [&](uint64_t token) {
    return engine().ChangeLease({token, LeaseEnd::kNone, {"a", "", job_.duration}, job_.tables}, {},
                                Soon());
  };
  ASSERT_OK(job_.Take(engine()));
  const uint64_t first = job_.token;
  EXPECT_OK(take_late(first));
  EXPECT_TRUE(Fenced(take_late(first - 1), kHeld));
  ASSERT_OK(job_.End(engine()));
  EXPECT_TRUE(Fenced(take_late(first), "has ended it"));
  for (size_t i = 0; i < engine::LeaseBook::kMostLost; ++i) {
    ASSERT_OK(job_.Take(engine()));
    ASSERT_OK(job_.End(engine()));
  }
  store_.Open();
  EXPECT_TRUE(Fails(take_late(first), absl::StatusCode::kAborted, "too old"));
  EXPECT_TRUE(List().empty());
}

// Writes that wait together are computed together, before the ledgers know of any of them.
TEST_F(Leases, AWriteSeesWhatThoseBeforeItInItsGroupDidToThem) {
  const auto second_of = [&](const auto& first, const auto& second) {
    local().replicas().Compute(std::vector{first.get(), second.get()}, Soon());
    EXPECT_OK(first->status);
    return second->status;
  };
  const auto erase_with = [&](uint64_t token) {
    const WritePart part = {&store_.table, WriteOp::kErase, keys_, {}, {}, token};
    return Must(local().Propose({}, {&part, 1}));
  };
  const storage::Shard shard{0};
  const auto take = Must(local().ProposeLeaseChange(
      {1, LeaseEnd::kNone, {"a", "host:1", job_.duration}, job_.tables}, {&shard, 1}));
  EXPECT_TRUE(Fenced(second_of(take[0], erase_with(0)), kHeld));
  ASSERT_OK(job_.Take(engine()));
  Pass(30);
  EXPECT_TRUE(Fenced(second_of(erase_with(0), erase_with(job_.token)), "it lapsed"));
}

TEST_F(Leases, NoOtherWriteLandsOnceOneIsTakenAndNoneOfTheHolderOnceItIsLost) {
  std::atomic<bool> done = false;
  const std::vector<Key> keys = KeyRange(0, 8);
  std::vector<std::jthread> rivals(4);
  for (std::jthread& rival : rivals) {
    rival = std::jthread([&] {
      while (!done) store_.Increment(keys).IgnoreError();
    });
  }
  for (int round = 0; round < 30 && !HasFailure(); ++round) {
    EXPECT_OK(job_.Take(engine()));
    const std::vector<float> taken = Must(store_.Read(keys));
    std::this_thread::yield();
    EXPECT_EQ(Must(store_.Read(keys)), taken);
    Pass(30);
    // It writes back what it has read, which would undo any increment in between.
    while (job_.Write(engine(), keys, taken[0]).ok()) continue;
    EXPECT_GT(Must(store_.Read(keys))[0], taken[0]);
  }
  done = true;
}

TEST_F(Leases, PauseExpiryWhichEndsOneThatHasLapsed) {
  job_.tables = {NewTable("leased", 100)};
  const LeasedJob unleased = {"", {NewTable("free", 100)}};
  const auto count = [&](const LeasedJob& job) {
    return Must(engine().Count(job.tables[0], Soon()));
  };
  ASSERT_OK(job_.Take(engine()));
  ASSERT_OK(job_.Write(engine(), keys_));
  for (int sweep = 0; sweep < 2; ++sweep) {
    ASSERT_OK(unleased.Write(engine(), keys_));
    wall_ms_ += 200'000;
    ASSERT_TRUE(Eventually([&] { return count(unleased) == 0; }));
  }
  EXPECT_EQ(count(job_), keys_.size());
  Pass(30);
  ASSERT_TRUE(Eventually([&] { return count(job_) == 0; }));
  EXPECT_TRUE(Fenced(job_.Write(engine(), keys_), "rows expired"));
}

TEST_F(Leases, AreBoundedInNumberAndThoseThatLapsedMakeRoom) {
  const uint32_t shard = 0;
  for (size_t i = 1; i <= engine::LeaseBook::kMostHeld; ++i) {
    const TableInfo table = NewTable("t" + std::to_string(i));
    ASSERT_OK(engine().ChangeLease(
        {i, LeaseEnd::kNone, {table.name, "", job_.duration}, {&table, 1}}, {&shard, 1}, Soon()));
  }
  EXPECT_TRUE(Fails(job_.Take(engine()), absl::StatusCode::kResourceExhausted, "256 write leases"));
  Pass(30);
  EXPECT_OK(job_.Take(engine()));
}

TEST_F(Leases, OneOnAsManyTablesAsThereCanBeIsRenewedWithoutALogEntry) {
  engine::ReplicaStore& replicas = local().replicas();
  uint64_t generation = replicas.next_generation();
  while (job_.tables.size() < kMaxTables) {
    job_.tables.push_back({"t" + std::to_string(generation), generation, {.dim = 1}});
    ++generation;
  }
  ASSERT_OK(replicas.AdoptTables(job_.tables, {}, generation));
  ASSERT_OK(job_.Take(engine()));
  store_.Open();
  const auto position = [&] { return local().replicas().replica({}).state().applied; };
  const storage::Position taken = position();
  ASSERT_OK(job_.Renew(engine()));
  EXPECT_EQ(position(), taken);
  EXPECT_EQ(List().at(0).tables.size(), kMaxTables);
}

TEST_F(Leases, BadTermsAreRefused) {
  constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
  EXPECT_TRUE(Fails(LeasedJob{"", job_.tables}.Take(engine()), kInvalid, "name of a job"));
  EXPECT_TRUE(
      Fails(LeasedJob{std::string(257, 'x'), job_.tables}.Take(engine()), kInvalid, "has 257"));
  EXPECT_TRUE(Fails(LeasedJob{"a", {}}.Take(engine()), kInvalid, "tables, not 0"));
  EXPECT_TRUE(Fails(LeasedJob{"a", job_.tables, {}}.Take(engine()), kInvalid, "not 0 ms"));
  EXPECT_TRUE(Fails(engine().BreakLease(UINT64_MAX, Soon()), kInvalid, "not the token"));
  ASSERT_OK(engine().DropTable(store_.table, Soon()));
  EXPECT_TRUE(Fails(job_.Take(engine()), absl::StatusCode::kNotFound, "dropped"));
}

}  // namespace
}  // namespace hotrow::test
