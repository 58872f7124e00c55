// Kills, interrupts, moves, losses of power and full disks during checkpoints and restores.

#include <future>
#include <set>

#include "client/checkpoint/step_runner.h"
#include "common/checkpoint_backend.h"
#include "server/engine/engine.h"
#include "server/storage/catalog_file.h"
#include "tests/checkpoint/saved_rows.h"
#include "tests/server/simulated_disk.h"
#include "tests/support/eventually.h"

namespace hotrow::test {
namespace {

// Does `fault` once, when some rows have been read.
OnCheckpointProgress Midway(std::function<void()> fault) {
  auto done = std::make_shared<bool>(false);
  return [done, fault = std::move(fault)](const CheckpointProgress& progress) {
    if (progress.rows != 0 && !std::exchange(*done, true)) fault();
    return absl::OkStatus();
  };
}

class KilledServerTest : public SavingStoreTest {};
HOTROW_ON_STORES(KilledServerTest, "Server", "Cluster");

// A cluster goes on without the node. A lone server comes back.
TEST_P(KilledServerTest, ACheckpointGoesOnAndARestoreIsAllOrNothing) {
  const bool lone = GetParam() == "Server";
  const auto kill = [&](int node) {
    return Midway([this, lone, node] {
      deployment_.server(node).Kill();
      if (lone) deployment_.server().Start();
    });
  };
  FillTables(store_, 1, 12);
  const StoreContents saved = ContentsOf(store_);
  ASSERT_OK(store_.Checkpoint("a", {.progress = kill(0)}));
  if (!lone) {
    deployment_.server(0).Start();
    AwaitRest(store_);
  }
  FillTables(store_, 2, 12);
  const StoreContents later = ContentsOf(store_);
  if (lone) {
    EXPECT_TRUE(Fails(store_.Restore("a", {.progress = kill(0)}),
                      absl::StatusCode::kFailedPrecondition, "restarted"));
    EXPECT_EQ(ContentsOf(store_), later);
  }
  ASSERT_OK(store_.Restore("a", {.progress = lone ? nullptr : kill(1)}));
  EXPECT_EQ(ContentsOf(store_), saved);
}

class DisturbedCheckpointTest : public SavingStoreTest {};
HOTROW_ON_STORES(DisturbedCheckpointTest, "Embedded", "Server");

TEST_P(DisturbedCheckpointTest, AnInterruptEndsTheCallAndLeavesNothingBehind) {
  FillTables(store_, 1);
  ASSERT_OK(store_.Checkpoint("a"));
  FillTables(store_, 2);
  const StoreContents before = ContentsOf(store_);
  for (const bool saves : {true, false}) {
    bool stop = false;
    const InterruptScope scope([&] { return stop; });
    const OnCheckpointProgress interrupt = Midway([&] {
      stop = true;
      while (!Deadline::After(std::chrono::hours(1)).expired()) continue;
    });
    EXPECT_TRUE(Fails(saves ? store_.Checkpoint("b", {.progress = interrupt})
                            : store_.Restore("a", {.progress = interrupt}),
                      absl::StatusCode::kDeadlineExceeded, "interrupted"));
  }
  EXPECT_EQ(ContentsOf(store_), before);
  EXPECT_THAT(EntriesOf(saved_.path()), ::testing::ElementsAre(".hotrow-id", "a.checkpoint"));
  const storage::Directory data(rocksdb::FileSystem::Default(), deployment_.path());
  EXPECT_TRUE(Must(storage::ReadCatalog(data))->notes.stages.empty());
}

// As by the `keep` of a job that goes on.
TEST_P(DisturbedCheckpointTest, OneThatIsDeletedDuringARestoreIsNotCalledDamaged) {
  FillTables(store_, 1, 24, 300);
  const StoreContents saved = ContentsOf(store_);
  ASSERT_OK(store_.Checkpoint("a"));
  FillTables(store_, 2, 24, 300);
  const StoreContents later = ContentsOf(store_);
  const auto restored =
      store_.Restore("a", {.progress = Midway([&] { Check(store_.DeleteCheckpoint("a")); })});
  EXPECT_TRUE(restored.ok() || absl::IsNotFound(restored.status())) << restored.status();
  EXPECT_EQ(ContentsOf(store_), restored.ok() ? saved : later);
}

TEST(CheckpointStepsTest, AnErrorDoesNotWaitForStepsThatAreStalled) {
  const auto stall = [](size_t) -> absl::StatusOr<internal::StepDone> {
    std::promise<void> unkept;
    Deadline::After(std::chrono::hours(1)).Await(unkept.get_future());
    return absl::DeadlineExceededError("stalled");
  };
  const auto give_up = [](const CheckpointProgress&) { return absl::CancelledError("enough"); };
  EXPECT_EQ(internal::RunSteps(4, 2, stall, give_up).message(), "enough");
}

class MovingShardsTest : public SavingStoreTest {};
HOTROW_ON_STORES(MovingShardsTest, "Cluster");

TEST_P(MovingShardsTest, CheckpointsAndRestoresGoOn) {
  FillTables(store_, 1);
  const Table table = Must(store_.GetTable("t0"));
  deployment_.cluster().AddNode();
  const Cluster cluster = Must(store_.GetCluster());
  auto moves = std::async(std::launch::async, [&] {
    Must(cluster.Drain("node0"));
    Must(cluster.Drain("node1"));
  });
  for (Key round = 0; moves.wait_for(Seconds(0)) != std::future_status::ready; ++round) {
    ASSERT_OK(table.Push(Sequence(round * 20, 40), Floats(640, 1)));
    const StoreContents saved = ContentsOf(store_);
    ASSERT_OK(store_.Checkpoint(std::to_string(round), {.keep = 1}));
    ASSERT_OK(table.Erase(Sequence(0, 100)));
    ASSERT_OK(store_.Restore(std::to_string(round)));
    ASSERT_TRUE(ContentsOf(store_) == saved) << round;
  }
  moves.get();
  ExpectReplicasAgree(store_);
}

// A server in this process, on a disk that can fail.
class CheckpointDiskTest : public ::testing::Test {
 protected:
  const TempDir directory_;
  const std::shared_ptr<SimulatedDisk> disk_ =
      std::make_shared<SimulatedDisk>(directory_.path(), 3);
  const std::unique_ptr<service::Server> server_ =
      Must(service::Server::Start({.engine = {.directory = directory_.path(),
                                              .memory_bytes = kMiB,
                                              .durability = Durability::kNone,
                                              .shards = 2,
                                              .direct_io = false,
                                              .io_uring = false,
                                              .file_system = disk_},
                                   .listen = {"127.0.0.1", 0}}));
  const Store store_ = OpenPatiently(TargetOf(*server_));
  const std::string saved_ = directory_ / "checkpoints";
};

TEST_F(CheckpointDiskTest, AfterALossOfPowerAtAnyMomentCheckpointsAndTablesAreWhole) {
  FillTables(store_, 1, 2, 40, 2);
  ASSERT_OK(store_.Checkpoint("a"));
  const StoreContents first = ContentsOf(store_);
  FillTables(store_, 2, 2, 4, 2);
  const StoreContents second = ContentsOf(store_);

  // With each, how many of the calls below had returned.
  std::set<std::pair<int, SimulatedDisk::Image>> images;
  std::atomic<int> returned = 0;
  disk_->SetBeforeChange([&] { images.emplace(returned, disk_->CutPower()); });
  ASSERT_OK(store_.Checkpoint("b"));
  ++returned;
  ASSERT_OK(store_.Restore("a"));
  ++returned;
  ASSERT_OK(store_.DeleteCheckpoint("a"));
  disk_->SetBeforeChange([] {});

  EXPECT_GT(images.size(), 20);
  for (const auto& [calls, image] : images) {
    const TempDir after;
    SimulatedDisk::Restore(image, after.path());
    const Store store = Must(Store::Open(after.path(), {.memory_bytes = kMiB}));
    EXPECT_THAT(EntriesOf(after / "checkpoints", ".hotrow-draft"), ::testing::IsEmpty());
    const StoreContents contents = ContentsOf(store);
    EXPECT_TRUE(contents == first || (calls < 2 && contents == second)) << calls;
    const std::vector<std::string> names = CheckpointNames(store);
    EXPECT_TRUE(calls == 2 || std::ranges::count(names, "a") == 1) << calls;
    EXPECT_TRUE(calls == 0 || std::ranges::count(names, "b") == 1) << calls;
    for (const std::string& name : names) ASSERT_OK(store.VerifyCheckpoint(name));
  }
}

TEST_F(CheckpointDiskTest, AFullDiskFailsACheckpointAndRefusesARestoreBeforeItBegins) {
  constexpr auto kFull = absl::StatusCode::kResourceExhausted;
  FillTables(store_, 1);
  ASSERT_OK(store_.Checkpoint("a"));
  FillTables(store_, 2);
  const StoreContents before = ContentsOf(store_);
  EXPECT_TRUE(
      Fails(store_.Checkpoint("b", {.keep = 1, .progress = Midway([&] { disk_->full = true; })}),
            kFull, "disk is full"));
  EXPECT_THAT(EntriesOf(saved_), ::testing::ElementsAre(".hotrow-id", "a.checkpoint"));
  EXPECT_TRUE(Fails(store_.Restore("a"), kFull, "needs about"));
  disk_->full = false;
  EXPECT_EQ(ContentsOf(store_), before);
  EXPECT_OK(store_.Checkpoint("b"));
}

TEST_F(CheckpointDiskTest, ADiskThatFillsUpDuringARestoreLeavesTheOldRows) {
  FillTables(store_, 1, 2, 100);
  ASSERT_OK(store_.Checkpoint("a"));
  const StoreContents saved = ContentsOf(store_);
  FillTables(store_, 2, 2, 100);
  const StoreContents later = ContentsOf(store_);
  EXPECT_TRUE(Fails(store_.Restore("a", {.progress = Midway([&] { disk_->full = true; })}),
                    absl::StatusCode::kResourceExhausted, "disk is full"));
  EXPECT_EQ(ContentsOf(store_), later);
  disk_->full = false;
  EXPECT_TRUE(Eventually([&] { return store_.Restore("a").ok(); }));
  EXPECT_EQ(ContentsOf(store_), saved);
}

TEST(CheckpointStepsTest, AnAbandonedDraftIsRemovedAndALateStepEndsEarlyOrIsRefused) {
  const TempDir directory;
  std::atomic<uint64_t> ahead_ms = 0;
  const auto clock = [&] { return 1000 * time(nullptr) + ahead_ms; };
  const auto engine = Must(engine::Engine::Open(
      {.directory = directory.path(), .embedded = true, .wall_clock_ms = clock}));
  CheckpointBackend& steps = *engine->checkpoints();
  const Deadline soon = Deadline::After(std::chrono::minutes(1));
  const TableInfo table = Must(engine->CreateTable("t", {.dim = 1}, soon));
  const Keys keys = Sequence(0, 60000);
  const Floats rows(keys.size(), 1);
  const WritePart part = {&table, WriteOp::kAssign, keys, rows};
  ASSERT_OK(engine->Write({&part, 1}, soon));

  using Kind = CheckpointChange::Kind;
  ASSERT_OK(steps.ChangeCheckpoint({Kind::kBegin, 1, "a"}, soon));
  const CheckpointPiece piece = Must(steps.SavePiece({1, table, {0, UINT64_MAX}}, soon)).piece;
  for (int i = 0; i < 2; ++i)
    ASSERT_OK(steps.ChangeCheckpoint({Kind::kFinish, 1, "a", 0, "m"}, soon));
  EXPECT_TRUE(Fails(steps.ChangeCheckpoint({Kind::kDelete, 0, "../rows"}, soon),
                    absl::StatusCode::kInvalidArgument, "not a name"));
  EXPECT_TRUE(
      Fails(steps.LoadPiece({"a", piece, 1, table}, soon), absl::StatusCode::kNotFound, "t"));
  size_t loaded = 0;
  int loads = 0;
  for (CheckpointPiece rest = piece; loads++ == 0 || rest.first_hash != 0;) {
    const LoadedRows some = Must(steps.LoadPiece({"a", rest, 1}, Deadline::After({})));
    loaded += some.rows;
    rest.first_hash = some.last_hash + 1;
  }
  EXPECT_EQ(loaded, keys.size());
  EXPECT_GT(loads, 2);

  ASSERT_OK(steps.ChangeCheckpoint({Kind::kBegin, 2, "b"}, soon));
  ASSERT_OK(steps.SavePiece({2, table, piece, "a"}, soon));
  ASSERT_EQ(EntriesOf(directory / "checkpoints").size(), 3);
  ahead_ms = 600'000;
  EXPECT_TRUE(Eventually([&] { return EntriesOf(directory / "checkpoints").size() == 2; }));
  EXPECT_TRUE(Fails(steps.ChangeCheckpoint({Kind::kFinish, 2, "b", 0, "n"}, soon),
                    absl::StatusCode::kFailedPrecondition, "was removed"));
  EXPECT_EQ(Must(steps.LoadPiece({"a", piece, 1}, soon)).rows, keys.size());
}

}  // namespace
}  // namespace hotrow::test
