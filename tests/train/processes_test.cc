// Ranks that are processes: over Gloo on the CPU, and real NCCL on a GPU.

#include <csignal>

#include "tests/cluster/private_network.h"
#include "tests/support/eventually.h"
#include "tests/support/local_cluster.h"
#include "tests/support/stall_free_clock.h"
#include "tests/train/rank_process.h"
#include "tests/train/recording.h"
#include "tests/train/trained_tables.h"

namespace hotrow::test {
namespace {

class RankProcessesTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped() && !HasFailure()) server_.emplace(directory_.path());
  }

  RankProcesses::Options JobOf(uint32_t ranks) const {
    return {.target = server_->target(), .device = on_cpu() ? "cpu" : "cuda", .ranks = ranks};
  }

  void ExpectBaselineFrom(uint32_t ranks) {
    const uint64_t digest = RankProcesses(JobOf(ranks)).Finish();
    ExpectBaseline(Must(Store::Open(server_->target())), digest);
  }

  void ExpectAnErrorAfter(int signal, double timeout_s) {
    RankProcesses::Options options = JobOf(on_cpu() ? 3 : 2);
    options.paced = true;
    options.timeout_s = timeout_s;
    RankProcesses job(options);
    job.Advance();
    job.Advance();
    job.rank(1).Signal(signal);
    while (job.rank(0).Running()) job.Advance();
    for (uint32_t rank = 0; rank < options.ranks; rank += 2) {
      EXPECT_EQ(job.rank(rank).Wait(), 1);
      EXPECT_THAT(job.rank(rank).err(), ::testing::HasSubstr("this job cannot go on"));
    }
  }

  const TempDir directory_;
  std::optional<ServerProcess> server_;
};
HOTROW_TEST_ON(RankProcessesTest, AllDevices());

TEST_P(RankProcessesTest, OneGivesTheBaseline) { ExpectBaselineFrom(1); }
TEST_P(RankProcessesTest, TwoGiveTheBaseline) { ExpectBaselineFrom(2); }
TEST_P(RankProcessesTest, ThreeGiveTheBaseline) { ExpectBaselineFrom(3); }

// Rank 1 has no GPU of its own, like the last ranks of a host that has too few.
TEST_P(RankProcessesTest, RanksThatMayChooseAllTakeTheCpuIfOneMust) {
  RankProcesses::Options options = JobOf(2);
  options.device = "auto";
  options.hosts = {{}, {.launcher = {"env", "LOCAL_RANK=999"}}};
  const uint64_t digest = RankProcesses(options).Finish();
  ExpectBaseline(Must(Store::Open(server_->target())), digest);
}

// Gloo notices at once, or else the wait for it would run out. NCCL may need the deadline.
TEST_P(RankProcessesTest, AKilledRankGivesTheOthersAnError) {
  ExpectAnErrorAfter(SIGKILL, on_cpu() ? 120 : 20);
}

TEST_P(RankProcessesTest, AStoppedRankGivesTheOthersAnError) {
  const StallFreeClock clock;
  ExpectAnErrorAfter(SIGSTOP, on_cpu() ? 5 : 20);
}

TEST_P(RankProcessesTest, KillingOneOfThreeAndResumingGivesTheBitsOfAnUnbrokenRun) {
  RankProcesses::Options options = JobOf(3);
  options.timeout_s = on_cpu() ? 120 : 20;
  options.paced = options.resumable = true;
  const Store store = Must(Store::Open(server_->target()));
  {
    RankProcesses job(options);
    for (int i = 0; i < 3; ++i) job.Advance();
    AwaitTrue("step 30", [&] { return job.rank(0).out().ends_with("before step 30\n"); });
    job.rank(1).Signal(SIGKILL);
    job.Advance();
    for (const uint32_t rank : {0, 2}) EXPECT_EQ(job.rank(rank).Wait(), 1);
  }
  // The others have written rows of later steps than the checkpoint's.
  EXPECT_EQ(Must(store.ListCheckpoints()).back().name, "20");
  EXPECT_NE(ReadRecordedRows(store), RecordedBaseline(20).rows);
  {
    const Trainer undecided =
        Must(store.CreateTrainer({"sgd"}, {.device = "cpu", .job = "resumable"}));
    EXPECT_TRUE(Fails(undecided.Forward(undecided.Prefetch({}), {}),
                      absl::StatusCode::kFailedPrecondition, "did not end cleanly"));
  }
  options.paced = false;
  const uint64_t digest = RankProcesses(options).Finish();
  ExpectBaseline(store, RecordedBaseline(20).digest + digest);
}

TEST(TrainingAcrossHostsTest, RanksInNetworkNamespacesGiveTheBaseline) {
  if (const auto obstacle = PrivateNetwork::Obstacle()) GTEST_SKIP() << *obstacle;
  const PrivateNetwork network(4);
  const std::vector<Host> hosts = network.hosts().nodes;
  const TempDir directory;
  const ServerProcess server(directory.path(), {}, hosts[3]);
  const uint64_t digest =
      RankProcesses({.target = server.target(), .ranks = 3, .hosts = hosts}).Finish();
  ExpectBaseline(Must(Store::Open(server.target())), digest);
}

TEST(TrainingOnAClusterTest, AFailoverAndARebalanceChangeNoResult) {
  const StallFreeClock clock;
  if (kSanitized) GTEST_SKIP() << "the shortened recording would end before the faults";
  const TempDir directory;
  LocalCluster cluster(directory.path(), 3, {"--shards", "16", "--memory", "64MiB"});
  cluster.AwaitHealthy();
  const Store store = Must(Store::Open(cluster.target(), {.timeout = Seconds(120)}));
  RankProcesses job({.target = cluster.target(), .ranks = 2, .cache_percent = 1, .paced = true});
  for (int i = 0; i < 3; ++i) job.Advance();
  cluster.node(0).Kill();
  for (int i = 0; i < 2; ++i) job.Advance();
  cluster.node(0).Start();
  cluster.AddNode();
  cluster.AwaitHealthy();

  int overlaps = 0;
  const auto go_on = [&](const RebalanceProgress& progress) {
    if (!progress.unfinished.empty() && overlaps < 12) {
      ++overlaps;
      job.Advance();
    }
    return absl::OkStatus();
  };
  const RebalanceResult moved = Must(Must(store.GetCluster()).Rebalance({.progress = go_on}));
  EXPECT_GT(moved.replicas_copied, 0);
  EXPECT_GT(overlaps, 0);
  const Table table = Must(store.GetTable("sgd"));
  for (Key key = 0; key < 100; ++key) {
    ASSERT_TRUE(Fails(table.Erase({&key, 1}), absl::StatusCode::kFailedPrecondition, "job"));
  }
  ExpectBaseline(store, job.Finish());
}

}  // namespace
}  // namespace hotrow::test
