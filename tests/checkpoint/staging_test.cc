#include "client/staging.h"

#include "client/outlast_merges.h"
#include "client/remote/remote_backend.h"
#include "client/table_writes.h"
#include "common/training_backend.h"
#include "tests/checkpoint/any_store.h"
#include "tests/support/eventually.h"
#include "tests/support/leased_job.h"
#include "tests/support/stall_free_clock.h"

namespace hotrow::test {
namespace {

using internal::Staging;
using Code = absl::StatusCode;

class StagingTest : public ::testing::TestWithParam<std::string> {
 protected:
  std::unique_ptr<Staging> Stage(const std::vector<std::string>& names,
                                 const internal::StagingOptions& options = {}, uint32_t dim = 1) {
    std::vector<TableInfo> tables;
    tables.reserve(names.size());
    for (const std::string& name : names) tables.push_back({name, 0, CounterSpec(dim)});
    auto staging = Must(Staging::Begin(session_, tables, options));
    for (const TableInfo& table : staging->tables()) EXPECT_OK(Fill(table));
    return staging;
  }

  absl::Status Fill(const TableInfo& table) {
    const Floats rows(keys_.size() * table.spec.dim, 2);
    return internal::WriteTable(session_, {&table, WriteOp::kAssign, keys_, rows}, {}, {});
  }

  Table TableOfOnes(const std::string& name) {
    Table table = Must(store_.CreateTable(name, CounterSpec(1)));
    EXPECT_OK(table.Assign(keys_, ones_));
    return table;
  }

  absl::Status Set(ModelRecord model) {
    model.ticket = RandomTicket();
    return backend_.catalog()->ChangeCatalog(SetModel{model}, InAMinute()).status();
  }
  std::vector<ModelRecord> Models() {
    return Must(backend_.catalog()->ListModels("", /*latest=*/true, InAMinute()));
  }

  const Keys keys_ = Sequence(0, 500);
  const Floats ones_ = Floats(500, 1);
  const Floats twos_ = Floats(500, 2);
  const StallFreeClock stall_free_clock_;
  Deployment deployment_{GetParam()};
  Store store_ = Must(Store::Open(deployment_.target()));
  internal::Session session_{Must(internal::OpenRemote(deployment_.target().substr(9),
                                                       {.wait_for_server = true}, InAMinute())),
                             true, Seconds(60)};
  Backend& backend_ = Must(session_.Begin({})).backend();
};
HOTROW_ON_STORES(StagingTest, "Server", "Cluster");

TEST_P(StagingTest, TablesAreUnseenUntilAllTakeTheirNamesAndHandlesAndCachesFollow) {
  const Table a = TableOfOnes("a");
  const Table writer = Must(store_.GetTable("a"));
  const Cache cache = Must(a.CreateCache({.device = "cpu"}));
  Floats rows(keys_.size());
  ASSERT_OK(cache.Lookup(keys_, rows));

  const auto staging = Stage({"b", "a"});
  EXPECT_EQ(Must(backend_.Count(staging->tables()[0], InAMinute())), keys_.size());
  EXPECT_EQ(Must(store_.ListTables()).size(), 1);
  EXPECT_EQ(Must(store_.GetStatus()).tables.size(), 1);
  EXPECT_EQ(Must(a.Lookup(keys_)), ones_);

  ASSERT_OK(staging->Commit());
  EXPECT_OK(staging->Commit());  // As when the reply was lost.
  EXPECT_EQ(Must(a.Lookup(keys_)), twos_);
  EXPECT_TRUE(Eventually([&] { return cache.Lookup(keys_, rows).ok() && rows == twos_; }));
  ASSERT_OK(writer.Assign(keys_, ones_));
  ASSERT_OK(cache.Lookup(keys_, rows));
  EXPECT_EQ(rows, ones_);
  ASSERT_OK(Fill(staging->tables()[1]));  // The feed is now that of the new table.
  EXPECT_TRUE(Eventually([&] { return cache.Lookup(keys_, rows).ok() && rows == twos_; }));

  deployment_.KillAndRestart();
  EXPECT_EQ(Must(Must(store_.GetTable("b")).Lookup(keys_)), twos_);
  ASSERT_OK(Stage({"a"}, {}, /*dim=*/2)->Commit());
  EXPECT_TRUE(Fails(a.Lookup(keys_), Code::kNotFound, "open it again"));
  EXPECT_TRUE(Eventually([&] { return absl::IsNotFound(cache.Lookup(keys_, rows)); }));
}

TEST_P(StagingTest, ACommitThatMayNotReplaceCanBeRepeatedToo) {
  const auto staging = Stage({"a"}, {.replace = false});
  ASSERT_OK(staging->Commit());
  EXPECT_OK(staging->Commit());
}

TEST_P(StagingTest, AStageLastsWhileItIsRenewedAndNoLonger) {
  const auto kept = Stage({"kept"}, {.lifetime = Seconds(2)});
  const BeginStage begin = {7, std::chrono::milliseconds(2500), {{"left", 0, CounterSpec(1)}}};
  const TableInfo left = Must(backend_.catalog()->ChangeCatalog(begin, InAMinute()))[0];
  ASSERT_OK(Fill(left));
  const TableInfo aborted = Stage({"aborted"})->tables()[0];
  EXPECT_TRUE(Fails(Fill(aborted), Code::kNotFound, "dropped"));
  EXPECT_TRUE(
      Eventually([&] { return absl::IsNotFound(backend_.Count(left, InAMinute()).status()); }));
  EXPECT_TRUE(
      Fails(backend_.catalog()->ChangeCatalog(CommitStage{7, {left.generation}}, InAMinute()),
            Code::kFailedPrecondition, "discarded"));
  ASSERT_OK(kept->Commit());
  EXPECT_EQ(Must(store_.ListTables()).size(), 1);
}

TEST_P(StagingTest, ALeasedTableIsReplacedOnlyByForce) {
  const Table a = TableOfOnes("a");
  const auto begun_before = Stage({"b", "a"});
  LeasedJob job = {"night", {a.info()}};
  ASSERT_OK(job.Take(backend_));
  EXPECT_TRUE(Fails(Staging::Begin(session_, {a.info()}), Code::kFailedPrecondition, "night"));
  EXPECT_TRUE(Fails(begun_before->Commit(), Code::kFailedPrecondition, "night"));
  EXPECT_TRUE(Fails(Staging::Begin(session_, {a.info()}, {.replace = false}), Code::kAlreadyExists,
                    "exists"));
  EXPECT_EQ(Must(store_.ListTables()).size(), 1);
  ASSERT_OK(Stage({"a"}, {.force = true})->Commit());
  EXPECT_FALSE(job.Renew(backend_).ok());
  EXPECT_FALSE(job.Write(backend_, keys_).ok());
  EXPECT_EQ(Must(a.Lookup(keys_)), twos_);
}

TEST_P(StagingTest, AModelIsSwappedDurablyAndKeepsItsTables) {
  const TableInfo a = TableOfOnes("a").info();
  ModelRecord model = {.name = "ranker", .live = 1, .last_number = 1};
  model.versions = {{1, 5, {{"users", {"a", a.generation}}}, {{"note", "caf\u00e9 \"x\"\n"}}}};
  ASSERT_OK(Set(model));
  EXPECT_TRUE(Fails(Set(model), Code::kAborted, "just changed"));
  deployment_.KillAndRestart();
  const ModelRecord stored = Models().at(0);
  EXPECT_EQ(stored.versions.at(0).metadata, model.versions[0].metadata);
  EXPECT_EQ(stored.versions.at(0).tables, model.versions[0].tables);
  model.revision = stored.revision;
  model.ticket = stored.ticket;
  EXPECT_OK(backend_.catalog()->ChangeCatalog(SetModel{model}, InAMinute()));  // A retry.
  EXPECT_EQ(Models().at(0).revision, stored.revision);

  model.versions[0].metadata["note"] = "\xff";
  EXPECT_TRUE(Fails(Set(model), Code::kInvalidArgument, "UTF-8"));
  model.versions[0].metadata["note"] = std::string(kMaxModelsBytes, 'x');
  EXPECT_TRUE(Fails(Set(model), Code::kInvalidArgument, "512"));
  model.versions[0].metadata["note"].resize(kMaxModelsBytes / 2);
  ASSERT_OK(Set(model));

  EXPECT_TRUE(Fails(store_.DropTable("a"), Code::kFailedPrecondition, "model \"ranker\""));
  EXPECT_TRUE(Fails(Staging::Begin(session_, {a}), Code::kFailedPrecondition, "model \"ranker\""));
  const TableInfo forced = Must(Stage({"a"}, {.force = true})->Commit())[0];
  model = Models().at(0);
  EXPECT_EQ(model.versions[0].tables["users"].generation, forced.generation);
  model.versions.clear();
  ASSERT_OK(Set(model));
  EXPECT_TRUE(Models().empty());
  EXPECT_OK(store_.DropTable("a"));
}

class StagingOnAServer : public StagingTest {};
HOTROW_ON_STORES(StagingOnAServer, "Server");

TEST_P(StagingOnAServer, ARestartDiscardsTheStageAndFreesItsDisk) {
  const Table a = TableOfOnes("a");
  const auto staging = Stage({"a"}, {}, /*dim=*/4096);
  ASSERT_OK(store_.Flush());
  ASSERT_GT(BytesUnder(deployment_.path() + "/rows"), 8'000'000);
  deployment_.KillAndRestart();
  EXPECT_TRUE(
      Fails(staging->Explain(Fill(staging->tables()[0])), Code::kFailedPrecondition, "restarted"));
  EXPECT_TRUE(Fails(staging->Commit(), Code::kFailedPrecondition, "restarted"));
  EXPECT_EQ(Must(a.Lookup(keys_)), ones_);
  EXPECT_TRUE(Eventually([&] { return BytesUnder(deployment_.path() + "/rows") < kMiB; }));
}

TEST_P(StagingOnAServer, AStepThatTimesOutIsRepeatedOnlyWhileTheStoreMerges) {
  const Table a = TableOfOnes("a");
  bool leave_files = false;
  int attempts = 0;
  const auto step = [&] {
    while (leave_files && !Must(store_.GetStatus()).compacting) {
      EXPECT_OK(a.Assign(keys_, ones_));
      EXPECT_OK(store_.Flush());
    }
    return ++attempts < 4 ? absl::DeadlineExceededError("late") : absl::OkStatus();
  };
  EXPECT_TRUE(Fails(internal::OutlastMerges(session_, {}, step), Code::kDeadlineExceeded, "late"));
  EXPECT_EQ(attempts, 1);
  leave_files = true;
  EXPECT_OK(internal::OutlastMerges(session_, {}, step));
}

class StagingOnACluster : public StagingTest {};
HOTROW_ON_STORES(StagingOnACluster, "Cluster");

TEST_P(StagingOnACluster, StagedRowsMoveWithTheirShards) {
  const auto staging = Stage({"a"});
  deployment_.cluster().AddNode();
  const Cluster cluster = Must(store_.GetCluster());
  ASSERT_OK(cluster.Drain("node0"));
  ASSERT_OK(staging->Commit());
  EXPECT_EQ(Must(Must(store_.GetTable("a")).Lookup(keys_)), twos_);
  EXPECT_TRUE(Must(cluster.Verify()).mismatches.empty());
}

}  // namespace
}  // namespace hotrow::test
