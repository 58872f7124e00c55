// The client, against clusters whose nodes redirect, stall, die or talk nonsense.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <future>
#include <thread>

#include "client/remote/remote_backend.h"
#include "common/key_hash.h"
#include "common/status.h"
#include "tests/client/fake_cluster.h"
#include "tests/client/test_store.h"
#include "tests/support/eventually.h"
#include "tests/support/machine.h"
#include "tests/support/stall_free_clock.h"
#include "thrift/conversions.h"

namespace hotrow::test {
namespace {

using Fault = FakeCluster::Fault;

constexpr Seconds kRoutingTimeout(0.3);

// Gives `fault` for the calls of one node to one method, or to any if `method` is empty.
FakeCluster::Script Always(size_t node, const std::string& method, const Fault& fault) {
  return [=](size_t asked, std::string_view called) {
    return asked == node && (method.empty() || called == method) ? fault : Fault();
  };
}

FakeCluster::Script Once(size_t node, const std::string& method, const Fault& fault) {
  return [=, used = false](size_t asked, std::string_view called) mutable {
    return asked == node && called == method && !std::exchange(used, true) ? fault : Fault();
  };
}

Fault AppliedButInDoubt() { return {MarkOutcomeUnknown(absl::UnavailableError("deposed")), true}; }

class Routing : public ::testing::Test {
 protected:
  explicit Routing(bool clustered = true) : cluster_(3, clustered) {}

  absl::Status PushOne(const PushOptions& options = {}) const {
    return table_.Push(keys_, Floats(2 * keys_.size(), -1), options);
  }

  void ExpectAllAre(float count) const {
    EXPECT_THAT(Must(table_.Lookup(keys_)), ::testing::Each(count));
  }

  // As the shards lie at first.
  Keys KeysOn(size_t node) const {
    Keys keys = keys_;
    std::erase_if(
        keys, [&](Key key) { return ShardOfHash(HashKey(key), FakeCluster::kShards) % 3 != node; });
    return keys;
  }

  const StallFreeClock stall_free_clock_;
  FakeCluster cluster_;
  const Store store_ = Must(Store::Open(cluster_.target()));
  const Table table_ = Must(store_.GetTable("t"));
  const Keys keys_ = Sequence(0, 200);
};

TEST_F(Routing, EachNodeGetsOneRequestAndRowsComeBackInOrder) {
  Keys keys = keys_;
  keys.push_back(7);
  Floats rows(2 * keys.size());
  std::iota(rows.begin(), rows.end(), 0);
  ASSERT_OK(table_.Assign(keys, rows));
  rows[14] = rows[400];  // Of duplicates the last wins.
  rows[15] = rows[401];
  EXPECT_EQ(Must(table_.Lookup(keys)), rows);
  for (size_t node = 0; node < 3; ++node) {
    EXPECT_EQ(cluster_.Calls(node, "writeRows"), 1);
    EXPECT_EQ(cluster_.Calls(node, "readRows"), 1);
  }
  ASSERT_OK(table_.Erase(Sequence(100, 100)));
  std::vector<uint8_t> found(100, 1);
  found.resize(200, 0);
  EXPECT_EQ(Must(table_.Contains(keys_)), found);
  EXPECT_OK(table_.Lookup(Keys{}));
  EXPECT_OK(table_.Erase(Keys{}));
}

TEST_F(Routing, OneRequestToEachNodeCarriesSeveralTables) {
  ASSERT_OK(PushOne());
  const Deadline deadline = Deadline::After(std::chrono::seconds(20));
  const auto backend = Must(internal::OpenRemote(cluster_.address(0), {}, deadline));
  const TableInfo info = Must(backend->GetTable("t", deadline));
  const TableInfo other = {"other", info.generation + 1, info.spec};
  const Keys unknown = Sequence(1000, 50);
  Floats ones(400, 9);
  Floats zeros(100, 9);
  std::vector<uint8_t> found(50, 9);
  const std::vector<ReadPart> parts = {
      {&info, Columns::kValues, keys_, ones.data()},
      {&info},
      {&other, Columns::kValues, unknown, zeros.data(), found.data()}};
  ASSERT_OK(backend->Read(parts, deadline));
  EXPECT_THAT(found, ::testing::Each(0));
  EXPECT_THAT(ones, ::testing::Each(1));
  EXPECT_THAT(zeros, ::testing::Each(0));
  for (size_t node = 0; node < 3; ++node) EXPECT_EQ(cluster_.Calls(node, "readRows"), 1);
}

TEST_F(Routing, AnOverloadedNodeAloneIsAskedAgainAndIsNotTakenForDead) {
  constexpr int kRefusals = 4;
  const auto route_calls = [&] {
    return cluster_.Calls(0, "getRoutes") + cluster_.Calls(1, "getRoutes") +
           cluster_.Calls(2, "getRoutes");
  };
  const int route_calls_before = route_calls();
  cluster_.SetScript([refused = 0](size_t node, std::string_view method) mutable {
    const bool refuses = node == 1 && method == "writeRows" && refused++ < kRefusals;
    return refuses ? Fault{wire::Overloaded("full")} : Fault();
  });
  ASSERT_OK(PushOne());
  EXPECT_EQ(cluster_.Calls(0, "writeRows"), 1);
  EXPECT_EQ(cluster_.Calls(1, "writeRows"), kRefusals + 1);
  // Once a second it asks anyway. After a failure it would ask two nodes each time.
  EXPECT_LT(route_calls() - route_calls_before, kRefusals);
  ExpectAllAre(1);
}

TEST_F(Routing, CountScanAndFlushCoverEveryShardAfterAMove) {
  ASSERT_OK(PushOne());
  cluster_.MoveShards(1, 2);
  EXPECT_EQ(Must(table_.Count()), keys_.size());
  cluster_.MoveShards(2, 1);
  Keys scanned;
  ASSERT_OK(table_.Scan([&](const ScanBatch& batch) {
    scanned.insert(scanned.end(), batch.keys.begin(), batch.keys.end());
    return absl::OkStatus();
  }));
  std::sort(scanned.begin(), scanned.end());
  EXPECT_EQ(scanned, keys_);

  cluster_.ChangeRoutes([](Routes& routes) { routes.nodes[2].holds_shards = true; });
  ASSERT_OK(store_.Flush());
  for (size_t node = 0; node < 3; ++node) EXPECT_EQ(cluster_.Calls(node, "flushRows"), 1);
}

TEST_F(Routing, OnlyTheRedirectedPieceIsSentAgain) {
  cluster_.MoveShards(1, 2);
  ASSERT_OK(PushOne());
  EXPECT_EQ(cluster_.Calls(0, "writeRows"), 1);
  EXPECT_EQ(cluster_.Calls(1, "writeRows"), 1);
  EXPECT_EQ(cluster_.Calls(2, "writeRows"), 2);
  ExpectAllAre(1);
}

TEST_F(Routing, APieceInDoubtIsAppliedOnce) {
  cluster_.SetScript(Once(1, "writeRows", AppliedButInDoubt()));
  ASSERT_OK(PushOne());
  ExpectAllAre(1);
}

TEST_F(Routing, ThreadsPushExactlyOnceWhileShardsMove) {
  constexpr int kPushes = 40;
  const auto push = [&] {
    for (int i = 0; i < kPushes; ++i) EXPECT_OK(PushOne());
  };
  std::thread first(push);
  std::thread second(push);
  for (uint32_t i = 0; i < kPushes; ++i) {
    cluster_.ChangeRoutes([&](Routes& routes) { routes.primaries[i % 8] = i % 3; });
    EXPECT_OK(table_.Lookup(keys_));
  }
  first.join();
  second.join();
  ExpectAllAre(2 * kPushes);
}

TEST_F(Routing, TheNodeThatTheTargetNamesMayDie) {
  cluster_.Kill(0);
  cluster_.MoveShards(0, 1);
  ASSERT_OK(PushOne());
  ExpectAllAre(1);
  EXPECT_OK(store_.GetTable("t"));
  EXPECT_OK(store_.Flush());
}

TEST_F(Routing, AStalledPrimaryIsLeftOnceItsShardsHaveAnother) {
  cluster_.SetScript(Always(0, "", {.stalls = true}));
  auto push = std::async(std::launch::async, [&] { return PushOne(); });
  auto flush = std::async(std::launch::async, [&] { return store_.Flush(); });
  EXPECT_TRUE(Eventually(
      [&] { return cluster_.Calls(0, "writeRows") + cluster_.Calls(0, "flushRows") == 2; }));
  cluster_.MoveShards(0, 1);
  EXPECT_TRUE(Deadline::After(std::chrono::seconds(2)).Await(push));
  EXPECT_OK(push.get());
  EXPECT_OK(flush.get());
  ExpectAllAre(1);
}

TEST_F(Routing, ASlowNodeIsWaitedFor) {
  cluster_.SetScript([](size_t, std::string_view method) {
    return Fault{.stalls = method == "getTable" || method == "readRows"};
  });
  auto table = std::async(std::launch::async, [&] { return store_.GetTable("t").status(); });
  auto rows = std::async(std::launch::async, [&] { return table_.Lookup(KeysOn(1)).status(); });
  EXPECT_TRUE(Eventually([&] { return cluster_.Calls(0, "hello") >= 3; }));
  cluster_.SetScript(nullptr);
  EXPECT_OK(table.get());
  EXPECT_OK(rows.get());
  EXPECT_EQ(cluster_.Calls(1, "readRows"), 1);
}

TEST_F(Routing, CallsThatAnyNodeTakesGoPastAStalledOne) {
  cluster_.SetScript(Always(0, "", {.stalls = true}));
  EXPECT_OK(store_.GetTable("t", {.timeout = Seconds(10)}));
  EXPECT_OK(Store::Open(cluster_.target(0) + "," + cluster_.address(1), {.timeout = Seconds(10)}));
}

TEST_F(Routing, ANodeWithOldRoutesDoesNotHideNewOnes) {
  cluster_.FreezeRoutes(0);
  cluster_.MoveShards(1, 2);
  ASSERT_OK(PushOne());
  cluster_.ChangeRoutes([](Routes& routes) {
    routes = {.cluster_id = 2, .version = 1, .nodes = routes.nodes};
    routes.primaries.assign(FakeCluster::kShards, 1);
  });
  cluster_.FreezeRoutes(0);
  ExpectAllAre(1);
}

TEST_F(Routing, ConnectionsToANodeThatHasLeftAreClosed) {
  ASSERT_OK(PushOne());
  cluster_.MoveShards(2, 1);
  cluster_.ChangeRoutes([](Routes& routes) { routes.nodes.pop_back(); });
  ExpectAllAre(1);
  EXPECT_TRUE(Eventually([&] { return cluster_.Connections(2) == 0; }));
}

TEST_F(Routing, AnErrorSaysWhetherAnyPieceMayHaveBeenWritten) {
  const auto outcome_on_node_1 = [&] {
    const Keys keys = KeysOn(1);
    return OutcomeOf(table_.Push(keys, Floats(2 * keys.size()), {.timeout = kRoutingTimeout}));
  };
  cluster_.SetScript(Always(1, "writeRows", {absl::ResourceExhaustedError("the disk is full")}));
  EXPECT_TRUE(Fails(PushOne(), absl::StatusCode::kResourceExhausted, "may have been applied"));
  EXPECT_EQ(outcome_on_node_1(), WriteOutcome::kNotApplied);
  cluster_.SetScript(Always(1, "writeRows", {absl::UnavailableError("failing over")}));
  EXPECT_EQ(outcome_on_node_1(), WriteOutcome::kNotApplied);
  cluster_.SetScript([first = true](size_t, std::string_view method) mutable {
    if (method != "writeRows") return Fault();
    return std::exchange(first, false) ? AppliedButInDoubt() : Fault{absl::NotFoundError("gone")};
  });
  EXPECT_EQ(outcome_on_node_1(), WriteOutcome::kUnknown);
  cluster_.SetScript(Always(1, "writeRows", {.stalls = true}));
  EXPECT_EQ(outcome_on_node_1(), WriteOutcome::kUnknown);
}

TEST_F(Routing, OnlyTheRefusedPieceGoesAgainUnderAnIdFromTheNodeThatRefused) {
  cluster_.ExpireIds(2);
  cluster_.SetScript(Once(1, "writeRows", AppliedButInDoubt()));
  ASSERT_OK(PushOne());
  EXPECT_EQ(cluster_.Calls(2, "writeRows"), 2);
  ExpectAllAre(1);
}

TEST_F(Routing, APieceInDoubtNeverGoesUnderAnotherId) {
  cluster_.SetScript([calls = 0](size_t node, std::string_view method) mutable {
    if (node != 1 || method != "writeRows" || ++calls > 2) return Fault();
    return calls == 1 ? AppliedButInDoubt() : Fault{absl::AbortedError("expired")};
  });
  EXPECT_TRUE(Fails(PushOne(), absl::StatusCode::kAborted, "may have been applied"));
  ExpectAllAre(1);
}

TEST_F(Routing, AStoreOpensWithoutRoutes) {
  cluster_.SetScript(Always(0, "getRoutes", {absl::UnavailableError("no map\x1b[2J")}));
  const Table table = Must(Must(Store::Open(cluster_.target())).GetTable("t"));
  EXPECT_TRUE(Fails(table.Lookup(keys_, {.timeout = kRoutingTimeout}),
                    absl::StatusCode::kDeadlineExceeded, "no map\\x1b[2J"));
  cluster_.SetScript(nullptr);
  EXPECT_OK(table.Lookup(keys_));
}

TEST(BadRoutes, GiveAnError) {
  const std::vector<std::function<void(Routes&)>> changes = {
      [](Routes& routes) { routes.primaries[3] = 1; },
      [](Routes& routes) { routes.primaries.clear(); },
      [](Routes& routes) { routes.nodes[0].address = "nowhere"; }};
  for (const auto& change : changes) {
    FakeCluster cluster(1);
    cluster.ChangeRoutes(change);
    const Table table = Must(Must(Store::Open(cluster.target())).GetTable("t"));
    EXPECT_TRUE(Fails(table.Lookup(Keys{1}), absl::StatusCode::kInternal, "malformed reply"));
  }
}

TEST_F(Routing, AForkedChildKnowsTheNodesThatItsParentKnew) {
  if (kSanitized) GTEST_SKIP() << "the nodes' threads could hold the sanitizer's locks at the fork";
  ASSERT_OK(PushOne());
  cluster_.Kill(0);
  cluster_.MoveShards(0, 1);
  const pid_t child = fork();
  if (child == 0) _exit(PushOne({.timeout = Seconds(10)}).ok() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  ASSERT_OK(PushOne());
  ExpectAllAre(3);
}

class LoneAtFirst : public Routing {
 protected:
  LoneAtFirst() : Routing(/*clustered=*/false) {}
};

TEST_F(LoneAtFirst, ALoneServerIsAskedNothingMore) {
  ASSERT_OK(PushOne());
  ExpectAllAre(1);
  EXPECT_EQ(Must(table_.Count()), keys_.size());
  EXPECT_EQ(cluster_.Calls(0, "hello"), 1);
  EXPECT_EQ(cluster_.Calls(0, "getRoutes"), 0);
  EXPECT_TRUE(Fails(store_.GetCluster(), absl::StatusCode::kFailedPrecondition, "lone server"));
}

TEST_F(LoneAtFirst, AWriteInDoubtKeepsItsIdWhenTheServerBecomesACluster) {
  cluster_.SetScript(Always(0, "writeRows", AppliedButInDoubt()));
  auto push = std::async(std::launch::async, [&] { return PushOne(); });
  EXPECT_TRUE(Eventually([&] { return cluster_.Calls(0, "writeRows") > 0; }));
  cluster_.MoveShards(0, 1);
  EXPECT_OK(push.get());
  ExpectAllAre(1);
}

TEST_F(LoneAtFirst, ACountAfterTheRestartCoversTheWholeCluster) {
  ASSERT_OK(PushOne());
  cluster_.HangUp(0);
  cluster_.ChangeRoutes([](Routes& routes) { routes.primaries[0] = 1; });
  EXPECT_EQ(Must(table_.Count()), keys_.size());
}

class Operating : public Routing {
 protected:
  Operating() { cluster_.PlanMoves({{1, {"a", "b"}, {"b", "a"}}, {4, {"a", "b"}, {"a", "c"}}}); }

  const Cluster handle_ = Must(store_.GetCluster());
};

TEST_F(Operating, ARebalanceStepsUntilNoMovesAreLeft) {
  EXPECT_EQ(Must(handle_.Drain("b", {.dry_run = true})).moves.size(), 2);
  EXPECT_EQ(cluster_.Calls(0, "setDraining"), 0);
  std::vector<size_t> left;
  const RebalanceResult result = Must(handle_.Drain("b", {.progress = [&](const auto& progress) {
                                                      left.push_back(progress.unfinished.size());
                                                      return absl::OkStatus();
                                                    }}));
  EXPECT_EQ(left, (std::vector<size_t>{2, 1, 0}));
  EXPECT_EQ(result.replicas_copied, 1);
  EXPECT_EQ(result.primaries_changed, 1);
  EXPECT_EQ(cluster_.Calls(0, "setDraining"), 1);
}

TEST_F(Operating, ARebalanceEndsAtARefusalOrWhenItsCallbackSays) {
  const auto cancel = [](const RebalanceProgress&) { return absl::CancelledError("enough"); };
  EXPECT_TRUE(
      Fails(handle_.Rebalance({.progress = cancel}), absl::StatusCode::kCancelled, "enough"));
  cluster_.SetScript(Always(0, "rebalance", {absl::FailedPreconditionError("c is down")}));
  EXPECT_TRUE(Fails(handle_.Drain("b"), absl::StatusCode::kFailedPrecondition,
                    "still draining: c is down"));
}

TEST_F(Operating, ARemovalThatFindsTheNodeGoneOnARetryHasSucceeded) {
  cluster_.SetScript([first = true](size_t, std::string_view method) mutable {
    if (method != "removeNode") return Fault();
    return std::exchange(first, false) ? AppliedButInDoubt() : Fault{absl::NotFoundError("none")};
  });
  EXPECT_OK(handle_.Remove("b"));
  EXPECT_TRUE(Fails(handle_.Remove("b"), absl::StatusCode::kNotFound, "none"));
}

TEST_F(Operating, VerifyGoesThroughEveryStretchOfEveryShard) {
  cluster_.MoveShards(1, 2);
  const VerifyResult result = Must(handle_.Verify());
  EXPECT_EQ(result.shards_done, FakeCluster::kShards);
  EXPECT_EQ(result.rows, 20 * FakeCluster::kShards);
  EXPECT_EQ(result.single_copy_shards, std::vector<uint32_t>{2});
  ASSERT_EQ(result.mismatches.size(), 1);
  EXPECT_EQ(result.mismatches[0].node, "n9");
  ASSERT_OK(store_.Close());
  EXPECT_TRUE(Fails(handle_.Verify(), absl::StatusCode::kFailedPrecondition, "closed"));
}

}  // namespace
}  // namespace hotrow::test
