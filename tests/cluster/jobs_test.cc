// Write leases, meetings and the ranks' connections, with a cluster of real processes.

#include <thread>

#include "client/remote/remote_backend.h"
#include "client/train/gloo_communicator.h"
#include "tests/cluster/cluster_fixture.h"
#include "tests/cluster/private_network.h"
#include "tests/support/leased_job.h"

namespace hotrow::test {
namespace {

class ClusterJobs : public ClusterFixture {
 protected:
  std::unique_ptr<Backend> ClientOf(int index) {
    return Must(internal::OpenRemote(node(index).address(), {}, InAMinute()));
  }

  Table NewTable() { return Must(store().CreateTable("t", {.dim = 1})); }

  // A write to all shards would be refused if only one had the lease.
  static void ExpectEveryShardRefuses(const Table& table) {
    // This finds the primaries. A write that first went to a lost one has an unknown outcome.
    ASSERT_OK(table.Lookup(FirstKeys(60)));
    for (const Key key : FirstKeys(60)) {
      ASSERT_TRUE(Fenced(table.Assign({&key, 1}, std::vector<float>{-1}), "job \"a\""));
    }
  }

  const std::vector<Key> keys_ = FirstKeys(200);
};

TEST_F(ClusterJobs, ALeaseSurvivesFailoverCatchUpAndMoves) {
  Start(2);
  const Table table = NewTable();
  const std::unique_ptr<Backend> client = ClientOf(0);
  LeasedJob older = {"a", {table.info()}};
  LeasedJob job = older;
  ASSERT_OK(older.Take(*client));
  node(1).Kill();
  EXPECT_TRUE(Fenced(store().DropTable("t"), "job \"a\""));
  ASSERT_OK(older.Write(*client, keys_));
  ExpectEveryShardRefuses(table);

  ASSERT_OK(job.Take(*client));
  node(1).Start();
  local_->AddNode();
  AwaitHealth(store());
  ASSERT_OK(cluster().Rebalance());
  ExpectReplicasAgree(store());
  EXPECT_EQ(node(0).Terminate(), 0);
  ExpectEveryShardRefuses(table);
  EXPECT_TRUE(Fenced(older.Write(*client, keys_), "a newer attempt"));
  EXPECT_OK(job.Renew(*client));
  EXPECT_OK(job.Write(*client, keys_));

  EXPECT_EQ(Must(store().BreakLease({.table = "t"})).size(), 1U);
  EXPECT_TRUE(Fenced(job.Renew(*client), "it was broken"));
  EXPECT_OK(table.Erase(keys_));
}

// The failover takes longer than the lease, and the renewal waits for it.
TEST_F(ClusterJobs, AFailoverCutsNoLeaseShortAndAMeetingRidesItOut) {
  const ClusterStatus status = Start(2);
  const Table table = NewTable();
  const int host =
      status.shards[ShardOfMeeting("a", kShards)].replicas[0].node == NameOf(0) ? 0 : 1;
  const std::unique_ptr<Backend> client = ClientOf(host);
  LeasedJob job = {"a", {table.info()}, std::chrono::seconds(2)};
  auto first = Attend(*client, {"a", 0, 2, "x"});
  ASSERT_OK(job.Take(*client));
  node(host).process().Stop();
  {
    const std::jthread renewer([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        EXPECT_OK(job.Renew(*client));
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
      }
    });
    const Key key = KeyLedBy(status, NameOf(1 - host));
    const std::jthread rival([&](const std::stop_token& stop) {
      while (!stop.stop_requested() && !HasFailure()) {
        EXPECT_FALSE(table.Erase({&key, 1}).ok());
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      }
    });
    EXPECT_EQ(Must(Attend(*client, {"a", 1, 2, "y"}).get()), Payloads({"x", "y"}));
    EXPECT_EQ(Must(first.get()), Payloads({"x", "y"}));
    ExpectEveryShardRefuses(table);
  }
  AwaitTrue("the lease to lapse", [&] { return table.Erase(keys_).ok(); });
  EXPECT_TRUE(Fenced(job.Write(*client, keys_), "it lapsed"));
}

TEST_F(ClusterJobs, OfJobsThatStartTogetherOneGetsTheLease) {
  Start(2);
  const Table table = NewTable();
  const std::unique_ptr<Backend> client = ClientOf(0);
  for (int round = 0; round < 20; ++round) {
    std::vector<LeasedJob> jobs = {
        {"a", {table.info()}}, {"b", {table.info()}}, {"c", {table.info()}}};
    std::vector<std::jthread> threads;
    threads.reserve(jobs.size());
    for (LeasedJob& job : jobs) threads.emplace_back([&] { job.Take(*client).IgnoreError(); });
    threads.clear();
    std::erase_if(jobs, [](const LeasedJob& job) { return job.token == 0; });
    ASSERT_EQ(jobs.size(), 1U);
    ASSERT_OK(jobs[0].Write(*client, keys_));
    ASSERT_OK(jobs[0].End(*client));
    ASSERT_TRUE(Must(store().ListLeases()).empty());
  }
}

// Its shards can be read, but have too few copies to take writes.
TEST_F(ClusterJobs, ATakeThatReachesOnlySomeShardsLeavesNoneHeld) {
  const ClusterStatus status = Start(3, {"--replicas", "2", "--min-copies", "2"});
  const Table table = NewTable();
  const auto has_first_shard = [&](int index) {
    return std::ranges::count(status.shards[0].replicas, NameOf(index), &ReplicaStatus::node) != 0;
  };
  const int spare = !has_first_shard(0) ? 0 : !has_first_shard(1) ? 1 : 2;
  const std::unique_ptr<Backend> client = ClientOf(spare);
  EXPECT_EQ(node(spare).Terminate(), 0);
  ASSERT_OK(store().ListLeases());
  LeasedJob job = {"a", {table.info()}};
  EXPECT_TRUE(Fails(job.Take(*client, Deadline::After(std::chrono::seconds(1))),
                    absl::StatusCode::kDeadlineExceeded, "copies"));
  EXPECT_TRUE(Must(store().ListLeases()).empty());
}

TEST_F(ClusterJobs, APrimaryThatWasCutOffDoesNotRefuseALeaseItHasNotHeardOf) {
  if (const auto obstacle = PrivateNetwork::Obstacle()) GTEST_SKIP() << *obstacle;
  const PrivateNetwork network(2);
  const ClusterStatus status = Start(2, {}, "8MiB", network.hosts());
  const Table table = NewTable();
  const std::unique_ptr<Backend> stale = ClientOf(0);
  const std::unique_ptr<Backend> fresh = ClientOf(1);
  network.Drop(0, PrivateNetwork::kEtcd);
  network.CutFromPeers(0);
  LeasedJob job = {"a", {table.info()}};
  ASSERT_OK(job.Take(*fresh));
  EXPECT_OK(job.Write(*stale, {KeyLedBy(status, NameOf(0))}));
}

TEST_F(ClusterJobs, RanksOnSeveralHostsConnectByTheRouteToTheStore) {
  if (const auto obstacle = PrivateNetwork::Obstacle()) GTEST_SKIP() << *obstacle;
  constexpr uint32_t kRanks = 3;
  const PrivateNetwork network(kRanks);
  const ServerProcess server(dir_.path(), {"--memory", "8MiB"}, network.hosts().nodes[0]);
  std::vector<std::jthread> threads;
  for (uint32_t rank = 0; rank < kRanks; ++rank) {
    threads.emplace_back([&, rank] {
      network.Enter(static_cast<int>(rank));
      const auto client = Must(internal::OpenRemote(server.address(), {}, InAMinute()));
      const auto meet = [&](std::string_view mine) {
        return client->Meet({"a", rank, kRanks, std::string(mine)}, InAMinute());
      };
      EXPECT_TRUE(Fails(internal::ConnectGloo({rank, kRanks, "", meet}, InAMinute()),
                        absl::StatusCode::kFailedPrecondition, "listens on loopback"));
      const auto link =
          internal::ConnectGloo({rank, kRanks, client->ServerHost(), meet}, InAMinute());
      ASSERT_OK(link);
      std::vector<uint32_t> heard(kRanks, rank);
      std::vector<internal::Transfer> transfers(kRanks);
      for (uint32_t peer = 0; peer < kRanks; ++peer) transfers[peer] = {&rank, 4, &heard[peer], 4};
      ASSERT_OK((*link)->AllToAll(transfers, nullptr, InAMinute()));
      EXPECT_THAT(heard, ::testing::ElementsAre(0, 1, 2));
    });
  }
}

}  // namespace
}  // namespace hotrow::test
