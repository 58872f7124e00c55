// What an import or a load does to the table, whatever the format.

#include <sys/stat.h>

#include <cmath>
#include <future>
#include <numeric>

#include "client/transfer/key_census.h"
#include "tests/support/local_cluster.h"
#include "tests/support/stall_free_clock.h"
#include "tests/transfer/transfer_fixture.h"

namespace hotrow::test {
namespace {

using absl::StatusCode;

// A table "t" with the row {-1, -1} and Adagrad's state {1, 1} for keys 1 and 2.
class ImportTest : public TransferTest {
 protected:
  ImportTest() { EXPECT_OK(table_.Push(std::vector<Key>{1, 2}, std::vector<float>(4, 1))); }

  std::vector<float> StateOf(Key key) const {
    const Table table = Must(store_.GetTable("t"));
    std::vector<float> row(table.dim());
    std::vector<float> state(table.state_dim());
    EXPECT_OK(table.LookupWithState({&key, 1}, row, state));
    return state;
  }

  const Table table_ = Must(store_.CreateTable(
      "t", {.dim = 2, .init = Init::kZeros, .optimizer = Optimizer::kAdagrad, .lr = 1}));
  const Rows old_rows_ = {{1, {-1, -1}}, {2, {-1, -1}}};
  const std::string csv_ = Write("a.csv", "2,5,6\n3,7,8\n");
};

TEST_F(ImportTest, ANewTableTakesTheSettingsAndCanBeTrained) {
  const TransferResult result =
      Must(store_.Import("new", csv_, {.settings = {{"optimizer", "sgd"}, {"lr", "2"}}}));
  EXPECT_EQ(result.rows, 2);
  EXPECT_EQ(result.format, FileFormat::kCsv);
  ASSERT_OK(Must(store_.GetTable("new")).Push(std::vector<Key>{2}, std::vector<float>{1, 1}));
  EXPECT_EQ(RowsOf(store_, "new"), (Rows{{2, {3, 4}}, {3, {7, 8}}}));

  EXPECT_TRUE(Rejects(csv_, "lr has no effect with optimizer none", {.settings = {{"lr", "2"}}}));
  EXPECT_TRUE(Rejects(csv_, "rows of 2 values, but dim is 3", {.settings = {{"dim", "3"}}}));
  EXPECT_TRUE(Rejects(Write("b.csv", "1,2\n2,1e6\n"), "b.csv\", line 2: table \"rejected\"",
                      {.settings = {{"dtype", "fp16"}}}));
}

TEST_F(ImportTest, AnUnknownKeyGivesZerosUnlessTheTableTrainsOrAnInitIsChosen) {
  const auto gives_zeros = [&](const std::map<std::string, std::string>& settings) {
    const std::string name = "n" + std::to_string(++tables_);
    EXPECT_OK(store_.Import(name, csv_, {.settings = settings}));
    return Must(Must(store_.GetTable(name)).Lookup(std::vector<Key>{99})) == std::vector<float>(2);
  };
  EXPECT_TRUE(gives_zeros({}));
  EXPECT_TRUE(gives_zeros({{"optimizer", "none"}, {"dtype", "int8"}}));
  EXPECT_FALSE(gives_zeros({{"optimizer", "sgd"}}));
  EXPECT_FALSE(gives_zeros({{"init", "uniform"}}));
  EXPECT_FALSE(gives_zeros({{"seed", "0"}}));
}

TEST_F(ImportTest, TheInitFollowsAReplacementThatGivesOrTakesTheOptimizer) {
  const auto replace = [&](const char* name, const std::map<std::string, std::string>& settings) {
    return Must(store_.Import(name, csv_, {.mode = ImportMode::kReplace, .settings = settings}))
        .table.spec;
  };
  EXPECT_EQ(replace("a", {}).init, Init::kZeros);
  const TableSpec trainable = replace("a", {{"optimizer", "sgd"}});
  EXPECT_EQ(trainable.init, Init::kUniform);
  EXPECT_EQ(uint64_t{trainable.seed}, TextKey("a"));
  EXPECT_EQ(replace("a", {{"optimizer", "none"}}).init, Init::kZeros);
  EXPECT_EQ(uint64_t{replace("a", {{"init", "normal"}}).seed}, TextKey("a"));

  // What was chosen stays.
  EXPECT_EQ(replace("a", {{"optimizer", "sgd"}}).init, Init::kNormal);
  EXPECT_EQ(replace("a", {{"optimizer", "none"}, {"seed", "1"}}).init, Init::kNormal);
  EXPECT_EQ(replace("t", {{"optimizer", "adam"}}).init, Init::kZeros);
}

TEST_F(ImportTest, AskingForTheSettingsOfBeforeKeepsTheAlteredOnes) {
  const TableSpec asked = {.dim = 2, .optimizer = Optimizer::kSgd, .lr = 2, .ttl = 1000};
  ASSERT_OK(store_.CreateTable("a", asked));
  ASSERT_OK(store_.AlterTable("a", {.lr = 3, .ttl = 5000}));
  const auto expect_altered = [](const TableInfo& table) {
    EXPECT_EQ(table.spec.lr, 3);
    EXPECT_EQ(table.spec.ttl, 5000);
  };
  ImportOptions options = {.settings = {{"optimizer", "sgd"}, {"lr", "2"}, {"ttl", "1000"}}};
  for (const ImportMode mode : {ImportMode::kReplace, ImportMode::kMerge}) {
    options.mode = mode;
    expect_altered(Must(store_.Import("a", csv_, options)).table);
  }
  expect_altered(Must(Must(store_.LoadTable("a", asked, {.replace = true})).Commit()));
  expect_altered(Must(store_.CreateTable("a", asked)).info());

  options.settings["lr"] = "4";
  EXPECT_TRUE(Fails(store_.Import("a", csv_, options), StatusCode::kAlreadyExists, "lr 3, not 4"));
  options.mode = ImportMode::kReplace;
  EXPECT_EQ(Must(store_.Import("a", csv_, options)).table.spec.lr, 4);
}

TEST_F(ImportTest, RepeatedKeysAreCountedOnceAndNamed) {
  const std::string path = Write("b.csv", "007,1,1\n8,2,2\n7,3,3\n9,0,0\n9,4,4\n7.0,5,5\n");
  for (const ImportMode mode : {ImportMode::kMerge, ImportMode::kReplace}) {
    const TransferResult result = Must(store_.Import("t", path, {.mode = mode}));
    EXPECT_EQ(result.rows, 3);
    EXPECT_EQ(result.repeats, 3);
    EXPECT_EQ(result.repeated_keys, (std::vector<Key>{7, 9}));
    EXPECT_EQ(RowsOf(store_, "t").at(7), (std::vector<float>{5, 5}));
  }
}

TEST(KeyCensus, IsExactBeyondItsMemory) {
  transfer::KeyCensus census;
  std::vector<Key> keys(1200000);
  std::iota(keys.begin(), keys.end(), 0);
  ASSERT_OK(census.Add(keys));
  ASSERT_OK(census.Add(std::span(keys).subspan(5, 1000)));
  const transfer::KeyCensus::Result result = Must(census.Finish());
  EXPECT_EQ(result.distinct, keys.size());
  EXPECT_EQ(result.repeated, std::vector(keys.begin() + 5, keys.begin() + 15));
}

TEST_F(ImportTest, ASmallFtrlStepMovesARowALittleHoweverItCame) {
  const std::vector<Key> keys = {2, 3};
  for (const std::string dtype : {"fp32", "fp16"}) {
    const auto expect_after_a_step = [&](const std::vector<float>& rows) {
      const Table table = Must(store_.GetTable(dtype));
      ASSERT_OK(table.Push(keys, std::vector<float>(4, 0.01F)));
      EXPECT_THAT(Must(table.Lookup(keys)),
                  ::testing::Pointwise(::testing::FloatNear(0.01F), rows));
    };
    const std::map<std::string, std::string> settings = {
        {"dtype", dtype}, {"optimizer", "ftrl"}, {"lr", "0.1"},
        {"l1", "2"},      {"l2", "3"},           {"initial_accumulator", "4"}};
    ASSERT_OK(store_.Import(dtype, Write("b.csv", "2,5,-6\n3,0,0.5\n"), {.settings = settings}));
    expect_after_a_step({5, -6, 0, 0.5});
    const Table table = Must(store_.GetTable(dtype));
    ASSERT_OK(table.Erase(std::vector<Key>{3}));
    ASSERT_OK(store_.Import(dtype, csv_, {.mode = ImportMode::kMerge}));
    expect_after_a_step({5, 6, 7, 8});
    ASSERT_OK(table.Assign(keys, std::vector<float>{-1, 0, 1, 2}));
    expect_after_a_step({-1, 0, 1, 2});

    std::vector<float> rows(4);
    std::vector<float> before(8);
    std::vector<float> after(8);
    ASSERT_OK(table.LookupWithState(keys, rows, before));
    ASSERT_OK(table.Assign(keys, rows));
    ASSERT_OK(table.LookupWithState(keys, rows, after));
    EXPECT_EQ(after, before) << "values that stay keep their state";
  }
}

TEST_F(ImportTest, ATableWithRowsNeedsAModeAndAnEmptyOneKeepsItsSpec) {
  EXPECT_TRUE(Fails(store_.Import("t", csv_), StatusCode::kAlreadyExists, "--merge"));
  EXPECT_EQ(RowsOf(store_, "t"), old_rows_);
  ASSERT_OK(table_.Erase(std::vector<Key>{1, 2}));

  const auto write = [&](auto&) {
    return table_.Assign(std::vector<Key>{9}, std::vector<float>(2));
  };
  EXPECT_TRUE(Fails(store_.Import("t", csv_, {.progress = write}), StatusCode::kAlreadyExists, ""));
  ASSERT_OK(table_.Erase(std::vector<Key>{9}));
  EXPECT_EQ(Must(store_.Import("t", csv_)).table.spec.optimizer, Optimizer::kAdagrad);
  EXPECT_EQ(Must(table_.Count()), 2);
}

TEST_F(ImportTest, AMergeKeepsOtherRowsAndAllState) {
  EXPECT_TRUE(
      Fails(store_.Import("t", csv_, {.mode = ImportMode::kMerge, .settings = {{"lr", "3"}}}),
            StatusCode::kAlreadyExists, "it has lr 1, not 3"));
  ASSERT_OK(store_.Import("t", csv_, {.mode = ImportMode::kMerge}));
  EXPECT_EQ(RowsOf(store_, "t"), (Rows{{1, {-1, -1}}, {2, {5, 6}}, {3, {7, 8}}}));
  EXPECT_EQ(StateOf(2), (std::vector<float>{1, 1}));
  EXPECT_EQ(Imported(csv_, {.mode = ImportMode::kMerge}).size(), 2);
}

TEST_F(ImportTest, AReplacementShowsAllAtOnceAlsoInACache) {
  const Cache cache = Must(table_.CreateCache({.size_bytes = kMiB, .device = "cpu"}));
  const std::vector<Key> keys = {1, 2};
  std::vector<float> rows(4);
  const auto still_old = [&](const TransferProgress&) {
    EXPECT_EQ(RowsOf(store_, "t"), old_rows_);
    return cache.Lookup(keys, rows);
  };
  ASSERT_OK(store_.Import("t", csv_, {.mode = ImportMode::kReplace, .progress = still_old}));
  EXPECT_EQ(rows, std::vector<float>(4, -1));
  ASSERT_OK(cache.Lookup(keys, rows));
  EXPECT_EQ(rows, (std::vector<float>{0, 0, 5, 6}));
  EXPECT_EQ(StateOf(2), (std::vector<float>{0, 0}));
}

TEST_F(ImportTest, OnlyOnRequestDoesAReplacementChangeTheSpec) {
  const std::string narrow = Write("b.csv", "1,2\n");
  ImportOptions options = {.mode = ImportMode::kReplace};
  EXPECT_TRUE(Fails(store_.Import("t", narrow, options), StatusCode::kInvalidArgument, "--dim 1"));
  options.settings = {{"dim", "1"}, {"optimizer", "adam"}};
  const TableSpec spec = Must(store_.Import("t", narrow, options)).table.spec;
  EXPECT_EQ(spec.lr, 1);
  EXPECT_EQ(spec.effective_eps(), 1e-8);
  EXPECT_EQ(RowsOf(store_, "t"), (Rows{{1, {2}}}));
}

TEST_F(ImportTest, AFaultAtTheEndOfAFileLeavesTheTableAsItWas) {
  const std::string path = WriteLargeNpy("a.npy", 100000, 2, NAN);  // Three blocks.
  for (const ImportMode mode : {ImportMode::kMerge, ImportMode::kReplace}) {
    const absl::Status status = store_.Import("t", path, {.mode = mode}).status();
    EXPECT_TRUE(Fails(status, StatusCode::kInvalidArgument, "a.npy\", row 99999 at byte"));
    EXPECT_EQ(OutcomeOf(status), WriteOutcome::kNotApplied);
    EXPECT_EQ(RowsOf(store_, "t"), old_rows_);
  }
}

TEST_F(ImportTest, ProgressRisesAndItsErrorCancels) {
  const std::string path = WriteLargeNpy("a.npy", 100000, 2);
  ImportOptions options = {.mode = ImportMode::kReplace};
  options.progress = [](const TransferProgress& progress) {
    return progress.done < 0.5 || progress.checking ? absl::OkStatus()
                                                    : absl::AbortedError("enough");
  };
  EXPECT_EQ(store_.Import("t", path, options).status(), absl::AbortedError("enough"));
  EXPECT_EQ(RowsOf(store_, "t"), old_rows_);
  options.mode = ImportMode::kMerge;
  const absl::Status stopped = store_.Import("t", path, options).status();
  EXPECT_TRUE(Fails(stopped, StatusCode::kAborted, "the merge stopped after"));
  EXPECT_EQ(OutcomeOf(stopped), WriteOutcome::kUnknown);

  std::vector<std::tuple<bool, double, uint64_t>> seen;
  options.progress = [&](const TransferProgress& progress) {
    seen.emplace_back(!progress.checking, progress.done, progress.rows);
    return absl::OkStatus();
  };
  ASSERT_OK(store_.Import("t", path, options));
  EXPECT_GE(seen.size(), 6);
  EXPECT_TRUE(std::ranges::is_sorted(seen));
  EXPECT_EQ(seen.back(), std::tuple(true, 1.0, 100000));
  EXPECT_EQ(Must(table_.Count()), 100000);
}

TEST_F(ImportTest, ATableOfAModelIsReplacedOnlyByForce) {
  ASSERT_OK(store_.PublishModel("m", {{"t", "t"}}));
  EXPECT_TRUE(Fails(store_.Import("t", csv_, {.mode = ImportMode::kReplace}),
                    StatusCode::kFailedPrecondition, "of model \"m\""));
  EXPECT_OK(store_.Import("t", csv_, {.mode = ImportMode::kReplace, .force = true}));
}

TEST_F(ImportTest, WhatIsNoFileIsRefused) {
  EXPECT_TRUE(Rejects(files_ / "absent", "absent\": No such file", {}, StatusCode::kNotFound));
  EXPECT_TRUE(Rejects(files_.path(), "has no hugectr, dynamicemb or sok files"));
  EXPECT_TRUE(Rejects(files_.path(), "is a directory", {.format = FileFormat::kCsv}));
  ASSERT_EQ(mkfifo((files_ / "pipe").c_str(), 0600), 0);
  EXPECT_TRUE(Rejects(files_ / "pipe", "is a pipe"));
  EXPECT_TRUE(Rejects(Write("junk", "\x01\x02\x03"), "no format that can be recognised"));
}

TEST_F(ImportTest, ALoaderBringsRowsWithTheirStateFromManyThreads) {
  const TableSpec spec = {.dim = 2, .optimizer = Optimizer::kRowwiseAdagrad};
  EXPECT_TRUE(Fails(store_.LoadTable("t", spec), StatusCode::kAlreadyExists, "\"t\""));
  const TableLoader loader = Must(store_.LoadTable("t", spec, {.replace = true}));
  const auto add = [&](Key key) {
    const auto value = static_cast<float>(key);
    return loader.AddWithState({&key, 1}, std::vector{value, value}, std::vector{10 * value});
  };
  auto other = std::async(std::launch::async, add, 5);
  ASSERT_OK(add(6));
  ASSERT_OK(other.get());
  EXPECT_EQ(RowsOf(store_, "t"), old_rows_);
  ASSERT_OK(loader.Commit());
  loader.Abort();
  EXPECT_EQ(RowsOf(store_, "t"), (Rows{{5, {5, 5}}, {6, {6, 6}}}));
  EXPECT_EQ(StateOf(6), std::vector<float>{60});
  EXPECT_TRUE(Fails(add(7), StatusCode::kFailedPrecondition, "has been committed or aborted"));
}

TEST_F(ImportTest, ALoaderGivesFreshStateUnlessARowHasGotItsOwn) {
  std::vector<Key> keys(50000);  // Several requests.
  std::iota(keys.begin(), keys.end(), 0);
  std::vector<float> rows(2 * keys.size());
  std::iota(rows.begin(), rows.end(), 0);
  const TableSpec spec = {.dim = 2, .optimizer = Optimizer::kAdagrad, .initial_accumulator = 0.5};
  const TableLoader loader = Must(store_.LoadTable("t", spec, {.replace = true}));
  ASSERT_OK(loader.Add({}, {}));
  ASSERT_OK(loader.Add(keys, rows));
  const std::vector<Key> one = {1};
  ASSERT_OK(loader.AddWithState(one, std::vector<float>(2), std::vector<float>{1, 2}));
  ASSERT_OK(loader.Add(one, std::vector<float>{2, 3}));
  ASSERT_OK(loader.Commit());
  EXPECT_TRUE(Must(Must(store_.GetTable("t")).Lookup(keys)) == rows);
  EXPECT_EQ(StateOf(1), (std::vector<float>{1, 2}));
  EXPECT_EQ(StateOf(keys.back()), (std::vector<float>{0.5, 0.5}));
}

TEST_F(ImportTest, NewRowsStayOutOfTheLogAndWritesBesideThemDoNot) {
  const TempDir directory;
  ServerProcess server(directory.path(), {"--memory", "8MiB"});  // A write-back for each block.
  const Store store = Must(Store::Open(server.target()));
  const Table other = Must(store.CreateTable("other", {.dim = 1}));
  const auto write_beside = [&](const TransferProgress& progress) {
    EXPECT_OK(other.Assign(std::vector<Key>{progress.rows}, std::vector<float>{1}));
    EXPECT_LT(Must(store.GetStatus()).log_bytes, 64 * kKiB);
    return progress.done < 1 ? absl::OkStatus() : absl::CancelledError();
  };
  const std::string path = WriteLargeNpy("a.npy", 100000, 2);
  EXPECT_TRUE(absl::IsCancelled(store.Import("t", path, {.progress = write_beside}).status()));
  server.Kill();
  server.Start();
  EXPECT_EQ(Must(other.Count()), 3);
}

TEST_F(ImportTest, AClusterImportsAndExportsThroughTheLossOfANode) {
  const StallFreeClock clock;
  const TempDir directory;
  LocalCluster cluster(directory.path(), 3, {"--shards", "6", "--memory", "16MiB"});
  cluster.AwaitHealthy();
  const Store store = Must(Store::Open(cluster.target()));
  const std::string path = WriteLargeNpy("a.npy", 100000, 2);
  bool killed = false;
  const auto kill_once = [&](const TransferProgress&) {
    if (!std::exchange(killed, true)) cluster.node(1).Kill();
    return absl::OkStatus();
  };
  ASSERT_OK(store.Import("t", path, {.progress = kill_once}));
  ASSERT_OK(store.Export("t", files_ / "b.safetensors"));
  EXPECT_TRUE(Imported(files_ / "b.safetensors") == Imported(path));
}

TEST_F(ImportTest, ALoadThatIsAbortedOrLacksRowsChangesNothing) {
  const auto begin = [&] {
    TableLoader loader = Must(store_.LoadTable("t", {.dim = 2}, {.replace = true}));
    EXPECT_OK(loader.Add(std::vector<Key>{1}, std::vector<float>{3, 4}));
    return loader;
  };
  begin();
  const TableLoader aborted = begin();
  aborted.Abort();
  EXPECT_TRUE(Fails(aborted.Commit(), StatusCode::kFailedPrecondition, "aborted"));
  const TableLoader lacking = begin();
  EXPECT_FALSE(lacking.Add(std::vector<Key>{2}, std::vector<float>{3, NAN}).ok());
  EXPECT_TRUE(Fails(lacking.Commit(), StatusCode::kFailedPrecondition, "lacks the rows"));
  EXPECT_EQ(RowsOf(store_, "t"), old_rows_);
}

}  // namespace
}  // namespace hotrow::test
