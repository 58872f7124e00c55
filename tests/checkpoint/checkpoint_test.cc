#include <atomic>
#include <fstream>
#include <future>
#include <random>

#include "common/key_hash.h"
#include "tests/checkpoint/saved_rows.h"
#include "tests/support/eventually.h"
#include "tests/support/machine.h"

namespace hotrow::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class CheckpointTest : public SavingStoreTest {};
HOTROW_ON_STORES(CheckpointTest, "Embedded", "Server", "Cluster");

TEST_P(CheckpointTest, ARestoreBringsBackRowsStateSpecsAndMetadata) {
  Keys keys = Sequence(1, 200);
  keys.insert(keys.end(),
              {0, UINT64_MAX, UINT64_MAX - 1, Key{1} << 63, UnhashKey(0), UnhashKey(UINT64_MAX)});
  const std::map<std::string, TableSpec> specs = {
      {"ftrl", {.dim = 3, .seed = 9, .optimizer = Optimizer::kFtrl, .l1 = 0.25, .ttl = 3600}},
      {"half", {.dim = 5, .dtype = Dtype::kFp16, .optimizer = Optimizer::kRowwiseAdagrad}},
      {"int8", {.dim = 7, .dtype = Dtype::kInt8}}};
  for (const auto& [name, spec] : specs) {
    const Table table = Must(store_.CreateTable(name, spec));
    Floats values(keys.size() * spec.dim);
    std::iota(values.begin(), values.end(), 1);
    ASSERT_OK(name == "int8" ? table.Assign(keys, values) : table.Push(keys, values));
  }
  const Table empty = Must(store_.CreateTable("empty", {.dim = 1}));
  const StoreContents saved = ContentsOf(store_);
  const std::map<std::string, std::string> metadata = {{"step", "5"}, {"", {'\0', '\xff'}}};
  const CheckpointInfo made = Must(store_.Checkpoint("a", {.metadata = metadata}));
  EXPECT_NEAR(made.bytes, BytesUnder(saved_.path()), 128);
  EXPECT_EQ(made.written_bytes, made.bytes);

  ASSERT_OK(empty.Assign(Keys{1}, Floats{1}));
  ASSERT_OK(store_.DropTable("int8"));
  ASSERT_OK(store_.AlterTable("ftrl", {.lr = 7}));
  ASSERT_OK(Must(store_.GetTable("half")).Erase(keys));
  ASSERT_OK(store_.VerifyCheckpoint("a"));
  const CheckpointInfo restored = Must(store_.Restore("a"));
  EXPECT_EQ(ContentsOf(store_), saved);
  EXPECT_EQ(restored.metadata, metadata);
  EXPECT_EQ(restored.created, made.created);
  EXPECT_EQ(restored.bytes, made.bytes);
  EXPECT_EQ(restored.tables.at(1).rows, keys.size());
  EXPECT_EQ(Must(empty.Count()), 0);
  for (const auto& [name, spec] : specs) EXPECT_OK(store_.CreateTable(name, spec));
}

TEST_P(CheckpointTest, TablesMatchACheckpointOnlyWithExactlyItsRowsAndState) {
  const Table table = Must(store_.CreateTable(
      "t", {.dim = 1, .init = Init::kZeros, .optimizer = Optimizer::kAdagrad, .ttl = 3600}));
  const Table other = Must(store_.CreateTable("other", {.dim = 1}));
  const Keys keys = Sequence(1, 5000);
  ASSERT_OK(table.Assign(keys, Floats(keys.size(), 1)));
  ASSERT_OK(store_.Checkpoint("a"));
  const std::vector<std::function<absl::Status()>> changes = {
      [&] { return table.Assign(Keys{77}, Floats{2}); },
      [&] { return table.Assign(Keys{UnhashKey(UINT64_MAX)}, Floats{0}); },
      [&] { return table.Erase(Keys{77}); },
      [&] { return table.AssignWithState(Keys{77}, Floats{1}, Floats{9}); },
      [&] { return table.Erase(keys); }};
  for (const auto& change : changes) {
    ASSERT_OK(table.Assign(Keys{5}, Floats{1}));  // Its age does not count.
    EXPECT_TRUE(Must(store_.MatchesCheckpoint("a")));
    ASSERT_OK(change());
    EXPECT_FALSE(Must(store_.MatchesCheckpoint("a")));
    EXPECT_TRUE(Must(store_.MatchesCheckpoint("a", {.tables = {"other"}})));
    ASSERT_OK(store_.Restore("a"));
  }
  ASSERT_OK(other.Assign(Keys{1}, Floats{1}));
  EXPECT_FALSE(Must(store_.MatchesCheckpoint("a")));
  ASSERT_OK(store_.DropTable("other"));
  ASSERT_OK(store_.CreateTable("other", {.dim = 1, .seed = 1}));
  EXPECT_FALSE(Must(store_.MatchesCheckpoint("a")));
  EXPECT_TRUE(absl::IsNotFound(store_.MatchesCheckpoint("b").status()));
}

TEST_P(CheckpointTest, FiveAdamStepsARestoreAndFiveMoreGiveTheBitsOfTen) {
  const Keys keys = Sequence(0, 50);
  for (const Dtype dtype : {Dtype::kFp32, Dtype::kBf16}) {
    const std::string name = dtype == Dtype::kFp32 ? "wide" : "narrow";
    const Table table =
        Must(store_.CreateTable(name, {.dim = 4, .dtype = dtype, .optimizer = Optimizer::kAdam}));
    const auto take_five = [&](int first) {
      for (int step = first; step < first + 5; ++step) {
        ASSERT_OK(table.Push(keys, Floats(200, 0.3F * static_cast<float>(step) - 1)));
      }
    };
    take_five(0);
    ASSERT_OK(store_.Checkpoint(name, {.tables = {name}}));
    take_five(5);
    const StoredRowMap unbroken = StoredRows(table);
    ASSERT_OK(store_.Restore(name));
    EXPECT_FALSE(SameBits(StoredRows(table), unbroken));
    take_five(5);
    EXPECT_TRUE(SameBits(StoredRows(table), unbroken));
  }
}

TEST_P(CheckpointTest, UnderWritesEveryRowMatchesItsOptimizerState) {
  // Every push adds 1 to a row's sums, so they say how many steps its values must show.
  const TableSpec spec = {.dim = 8, .init = Init::kZeros, .optimizer = Optimizer::kAdagrad};
  const Table table = Must(store_.CreateTable("t", spec));
  std::atomic<size_t> pushes = 0;
  std::atomic<bool> stop = false;
  auto writer = std::async(std::launch::async, [&] {
    for (; !stop; ++pushes) Check(table.Push(Sequence(pushes * 100, 2000), Floats(16000, 1)));
  });
  AwaitTrue("pushes", [&] { return pushes >= 30; });
  for (const std::string name : {"a", "b", "c"}) EXPECT_OK(store_.Checkpoint(name));
  stop = true;
  writer.get();

  const Table reference = Must(store_.CreateTable("reference", spec));
  std::map<float, Floats> by_steps;
  for (int steps = 1; steps <= 20; ++steps) {
    ASSERT_OK(reference.Push(Keys{0}, Floats(8, 1)));
    by_steps[static_cast<float>(steps)] = StoredRows(reference)[0];
  }
  for (const std::string name : {"a", "c"}) {
    ASSERT_OK(store_.Restore(name));
    const StoredRowMap rows = StoredRows(table);
    for (const Key key : Sequence(0, 29 * 100 + 2000)) ASSERT_TRUE(rows.contains(key)) << key;
    for (const auto& [key, row] : rows) ASSERT_EQ(row, by_steps[row.back()]) << key;
  }
}

TEST_P(CheckpointTest, ACacheShowsTheRestoredRowAtOnceAndNoLookupMixesOldAndNew) {
  FillTables(store_, 1, 2, 500, 1);
  const Keys keys = Sequence(0, 500);
  const Table table = Must(store_.GetTable("t0"));
  const Cache cache = Must(store_.CreateCache({"t0", "t1"}, {.device = "cpu"}));
  const auto cached = [&](std::span<const Key> some) {
    Floats rows(2 * some.size());
    Check(cache.LookupMany({{"t0", some, std::span(rows).first(some.size())},
                            {"t1", some, std::span(rows).last(some.size())}}));
    return rows;
  };
  EXPECT_EQ(cached(Keys{7}), Floats(2, 1));
  ASSERT_OK(store_.Checkpoint("ones"));
  FillTables(store_, 2, 2, 500, 1);
  EXPECT_EQ(cached(Keys{7}), Floats(2, 2));
  ASSERT_OK(store_.Checkpoint("twos"));

  std::atomic<bool> stop = false;
  auto reader = std::async(std::launch::async, [&] {
    for (size_t round = 0; !stop; ++round) {
      // Some of the keys are new each time, so hits and misses come together.
      for (const Floats& rows :
           {cached(std::span(keys).first(2 + round % 498)), Must(table.Lookup(keys))}) {
        ASSERT_EQ(rows, Floats(rows.size(), rows[0]));
      }
    }
  });
  for (int i = 0; i < 6; ++i) {
    EXPECT_OK(store_.Restore(i % 2 == 0 ? "ones" : "twos"));
    EXPECT_EQ(cached(Keys{7}), Floats(2, static_cast<float>(1 + i % 2)));
  }
  stop = true;
  reader.get();
}

TEST_P(CheckpointTest, SomeTablesAreRestoredUnderOtherNamesAndOldRowsServeUntilTheEnd) {
  FillTables(store_, 1, 3);
  ASSERT_OK(store_.Checkpoint("a", {.tables = {"t2", "t0", "t2"}}));
  FillTables(store_, 2, 3);
  const StoreContents before = ContentsOf(store_);
  const auto stop_at_the_end = [&](const CheckpointProgress& progress) {
    if (progress.fraction < 1) return absl::OkStatus();
    EXPECT_EQ(ContentsOf(store_), before);
    return absl::CancelledError("enough");
  };
  EXPECT_EQ(store_.Restore("a", {.progress = stop_at_the_end}).status().message(), "enough");
  EXPECT_EQ(store_.Checkpoint("b", {.progress = stop_at_the_end}).status().message(), "enough");
  EXPECT_THAT(EntriesOf(saved_.path()), ElementsAre(".hotrow-id", "a.checkpoint"));
  EXPECT_TRUE(Fails(store_.Restore("a", {.tables = {"t0", "t1"}}), absl::StatusCode::kNotFound,
                    "has no table \"t1\""));
  EXPECT_TRUE(
      Fails(store_.Restore("a", {.prefix = "a/"}), absl::StatusCode::kInvalidArgument, "a/"));
  EXPECT_EQ(ContentsOf(store_), before);

  EXPECT_EQ(Must(store_.Restore("a", {.tables = {"t2"}, .prefix = "v1."})).tables.at(0).name,
            "v1.t2");
  StoreContents after = ContentsOf(store_);
  EXPECT_EQ(after.extract("v1.t2").mapped().at(5), Floats(16, 1));
  EXPECT_EQ(after, before);
}

TEST_P(CheckpointTest, ALeasedTableIsRefusedUnlessForced) {
  FillTables(store_, 1, 2, 10, 1);
  ASSERT_OK(store_.Checkpoint("a"));
  const Table table = Must(store_.GetTable("t1"));
  const Trainer trainer = Must(store_.CreateTrainer({"t1"}, {.device = "cpu", .job = "night"}));
  CountUp(trainer, table, {1});
  EXPECT_TRUE(Fails(store_.Restore("a"), absl::StatusCode::kFailedPrecondition, "night"));
  ASSERT_OK(store_.Restore("a", {.force = true}));
  EXPECT_FALSE(trainer.Checkpoint("b").ok());
  trainer.Close().IgnoreError();
  EXPECT_EQ(Must(table.Lookup(Keys{1})), Floats{1});
  EXPECT_THAT(Must(store_.ListLeases()), IsEmpty());
  EXPECT_THAT(CheckpointNames(store_), ElementsAre("a"));
}

TEST_P(CheckpointTest, AJobResumesAfterARestartThatRemembersItsUncleanEnd) {
  const Table table = Must(store_.CreateTable("t", CounterSpec(1)));
  const Keys keys = Sequence(0, 100);
  {
    const Trainer first = Must(store_.CreateTrainer({"t"}, {.device = "cpu", .job = "night"}));
    CountUp(first, table, keys);
    ASSERT_OK(first.Checkpoint("one"));
    CountUp(first, table, keys);
    ASSERT_OK(first.Flush());
    CountUp(first, table, keys);
    ASSERT_OK(store_.BreakLease({.job = "night"}));
    EXPECT_FALSE(first.Close().ok());
  }
  if (GetParam() == "Embedded") Check(store_.Close());
  deployment_.KillAndRestart();
  const Store store = Must(Store::Open(
      deployment_.target(), {.timeout = kAmpleTime, .checkpoint_directory = saved_.path()}));
  const Trainer next = Must(store.CreateTrainer({"t"}, {.device = "cpu"}));
  EXPECT_TRUE(Fails(next.Forward(next.Prefetch({}), {}), absl::StatusCode::kFailedPrecondition,
                    "\"night\" did not end cleanly"));
  ASSERT_OK(next.Restore("one"));
  const Table restored = Must(store.GetTable("t"));
  CountUp(next, restored, Keys(2, 7));
  ASSERT_OK(next.Close());
  EXPECT_EQ(Must(restored.Lookup(Keys{6, 7})), (Floats{1, 3}));
}

// Long enough for chains of files to be cut back, and for pieces to be written anew.
TEST_P(CheckpointTest, EachOfASeriesWritesLittleAndOutlivesTheOthers) {
  constexpr size_t kRows = 4000;
  FillTables(store_, 0, 1, kRows, 32);
  const Table table = Must(store_.GetTable("t0"));
  const uint64_t first = Must(store_.Checkpoint("0")).written_bytes;
  EXPECT_THAT(EntriesOf(saved_ / "0.checkpoint"), ::testing::Not(IsEmpty()));
  EXPECT_LT(Must(store_.Checkpoint("same")).written_bytes, kKiB);
  std::mt19937 random(5);
  std::map<std::string, StoredRowMap> wanted;
  for (int i = 1; i <= 22; ++i) {
    Keys keys(i == 20 ? 2 * kRows : kRows / 100);
    for (Key& key : keys) key = random() % (kRows + kRows / 10);
    ASSERT_OK(table.Push(keys, Floats(keys.size() * 32, 1)));
    ASSERT_OK(table.Erase(std::span(keys).first(5)));
    const std::string name = std::to_string(i);
    const CheckpointInfo info = Must(store_.Checkpoint(name));
    if (i < 12) {
      EXPECT_LT(info.written_bytes, first / 20) << i;
    }
    EXPECT_LT(info.bytes, first * 5 / 2) << i;
    if (i % 3 == 1) wanted[name] = StoredRows(table);
  }
  for (const std::string& name : CheckpointNames(store_)) {
    if (!wanted.contains(name)) Check(store_.DeleteCheckpoint(name));
  }
  for (const auto& [name, rows] : wanted) {
    ASSERT_OK(store_.Restore(name));
    EXPECT_TRUE(SameBits(StoredRows(table), rows)) << name;
    ASSERT_OK(store_.DeleteCheckpoint(name));
  }
  EXPECT_THAT(EntriesOf(saved_.path()), ElementsAre(".hotrow-id"));
}

class CheckpointNamesTest : public SavingStoreTest {};
HOTROW_ON_STORES(CheckpointNamesTest, "Embedded", "Server");

TEST_P(CheckpointNamesTest, KeepDeletesOnlyOlderOnesOfTheSameTablesAndPrefix) {
  FillTables(store_, 1, 2, 10);
  ASSERT_OK(store_.Checkpoint("step-part", {.tables = {"t0"}}));
  ASSERT_OK(store_.Checkpoint("manual"));
  for (const std::string name : {"step-9", "step-10", "step-11"}) {
    ASSERT_OK(store_.Checkpoint(name, {.keep = 2, .keep_prefix = "step-"}));
  }
  EXPECT_THAT(CheckpointNames(store_), ElementsAre("step-part", "manual", "step-10", "step-11"));
  EXPECT_TRUE(Fails(store_.Checkpoint("manual", {.keep = 1}), absl::StatusCode::kAlreadyExists,
                    "exists already"));
  EXPECT_EQ(CheckpointNames(store_).size(), 4);
  ASSERT_OK(store_.Checkpoint("last", {.keep = 1}));
  EXPECT_THAT(CheckpointNames(store_), ElementsAre("step-part", "last"));
  EXPECT_OK(store_.VerifyCheckpoint("last"));
}

TEST_P(CheckpointNamesTest, KeepCountsThoseOfTheWholeStoreWhileItsTablesComeAndGo) {
  const TempDir elsewhere;
  const Store other = Must(Store::Open(elsewhere.path(), {.checkpoint_directory = saved_.path()}));
  ASSERT_OK(other.CreateTable("other", {.dim = 1}));
  ASSERT_OK(other.Checkpoint("other"));
  FillTables(store_, 1, 1, 10);
  for (int day = 0; day < 4; ++day) {
    const std::string name = std::to_string(day);
    ASSERT_OK(store_.CreateTable("v" + name, {.dim = 1}));
    ASSERT_OK(store_.Checkpoint(name, {.keep = 2}));
    ASSERT_OK(store_.DropTable("v" + name));
  }
  EXPECT_THAT(CheckpointNames(store_), ElementsAre("other", "2", "3"));
  ASSERT_OK(store_.Checkpoint("named", {.tables = {"t0"}, .keep = 1}));
  EXPECT_THAT(CheckpointNames(store_), ElementsAre("other", "2", "3", "named"));
}

TEST_P(CheckpointNamesTest, NoNameReachesOutsideItsOwnFolder) {
  constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
  constexpr auto kNotFound = absl::StatusCode::kNotFound;
  EXPECT_TRUE(Fails(store_.Checkpoint("a"), absl::StatusCode::kFailedPrecondition, "no tables"));
  FillTables(store_, 1, 1, 10);
  for (const std::string& name :
       {std::string(), std::string("../x"), std::string("/x"), std::string(129, 'x')}) {
    EXPECT_TRUE(Fails(store_.Checkpoint(name), kInvalid, "not a name for a checkpoint"));
    EXPECT_TRUE(Fails(store_.Restore(name), kInvalid, "not a name for a checkpoint"));
    EXPECT_TRUE(Fails(store_.DeleteCheckpoint(name), kInvalid, "not a name for a checkpoint"));
  }
  EXPECT_TRUE(Fails(store_.Checkpoint("a", {.tables = {"u"}}), kNotFound, "no table \"u\""));
  EXPECT_TRUE(Fails(store_.Checkpoint("a", {.metadata = {{"k", std::string(kMiB, 'v')}}}), kInvalid,
                    "metadata"));
  std::ofstream(saved_ / "draft.tmp") << "as a store's catalog is while it changes";
  std::filesystem::create_directory(saved_ / "mine");
  std::ofstream(saved_ / "mine/file") << "precious";
  std::filesystem::create_directory_symlink(saved_ / "mine", saved_ / "link.checkpoint");
  EXPECT_TRUE(Fails(store_.DeleteCheckpoint("mine"), kNotFound, "no checkpoint"));
  EXPECT_TRUE(Fails(store_.Restore(".."), kNotFound, "no checkpoint"));
  ASSERT_OK(store_.Checkpoint(".."));
  EXPECT_OK(store_.DeleteCheckpoint(".."));
  EXPECT_OK(store_.DeleteCheckpoint("link"));
  EXPECT_THAT(EntriesOf(saved_.path()), ElementsAre(".hotrow-id", "draft.tmp", "mine"));
  EXPECT_THAT(EntriesOf(saved_ / "mine"), ElementsAre("file"));

  // The most metadata takes a manifest past its first page.
  const std::string value(kMiB - 1, 'v');
  ASSERT_OK(store_.Checkpoint("large", {.metadata = {{"k", value}}}));
  EXPECT_TRUE(Must(store_.GetCheckpoint("large")).metadata["k"] == value);
}

TEST(CheckpointElsewhereTest, ItMovesBetweenAnyNumbersOfNodesAndShards) {
  const TempDir saved;
  const std::vector<std::string> flags = {"--checkpoint-dir", saved.path()};
  const Deployment three("Cluster", flags);
  const Store cluster = OpenPatiently(three.target());
  FillTables(cluster, 1, 1, 2);
  ASSERT_OK(cluster.Checkpoint("two-rows"));
  const Deployment one("Server", {flags[0], flags[1], "--shards", "1"});
  const Store server = OpenPatiently(one.target());
  ASSERT_OK(server.Restore("two-rows"));
  EXPECT_EQ(ContentsOf(server), ContentsOf(cluster));
  EXPECT_EQ(ContentsOf(server)["t0"].size(), 2);

  FillTables(server, 2, 2, 20000);
  ASSERT_OK(server.Checkpoint("many"));
  ASSERT_OK(cluster.Restore("many"));
  ExpectReplicasAgree(cluster);
  ASSERT_OK(Must(cluster.GetTable("t1")).Erase(Sequence(100, 50)));
  ASSERT_OK(cluster.Checkpoint("back"));

  // A copy of its folder is all that a checkpoint needs.
  const TempDir elsewhere;
  std::filesystem::create_directory(elsewhere / "checkpoints");
  std::filesystem::copy(saved / "back.checkpoint", elsewhere / "checkpoints/copy.checkpoint");
  const Store embedded = Must(Store::Open(elsewhere.path()));
  ASSERT_OK(embedded.Restore("copy"));
  EXPECT_EQ(ContentsOf(embedded), ContentsOf(cluster));
  EXPECT_EQ(ContentsOf(embedded)["t1"].size(), 19950);
}

TEST(CheckpointElsewhereTest, NodesThatDoNotShareTheDirectoryAreNamed) {
  const Deployment cluster("Cluster");
  const Store store = OpenPatiently(cluster.target());
  FillTables(store, 1, 1, 2);
  EXPECT_THAT(Must(store.ListCheckpoints()), IsEmpty());
  for (const absl::Status& status : {store.Checkpoint("a").status(), store.Restore("a").status()}) {
    EXPECT_TRUE(Fails(status, absl::StatusCode::kFailedPrecondition, "--checkpoint-dir"));
    EXPECT_THAT(std::string(status.message()), ::testing::HasSubstr("node0/checkpoints"));
  }
}

TEST(LargeCheckpointTest, ItIsCutIntoPiecesThatSplitAsTheyGrowWithinTheServersMemory) {
  constexpr uint32_t kDim = 4096;
  Deployment server("Server");
  const Store store = OpenPatiently(server.target());
  const Table table = Must(store.CreateTable("t", {.dim = kDim}));
  const std::string saved = server.path() + "/checkpoints/";
  Key rows = 0;
  for (const Key more : {4500, 2500, 100}) {
    for (const Key end = rows + more; rows < end; rows += 100) {
      ASSERT_OK(
          table.Assign(Sequence(rows, 100), Floats(size_t{100} * kDim, static_cast<float>(rows))));
    }
    const std::string name = std::to_string(rows);
    EXPECT_EQ(Must(store.Checkpoint(name)).tables[0].rows, rows);
  }
  EXPECT_EQ(EntriesOf(saved + "4500.checkpoint", ".rows").size(), 8);
  EXPECT_EQ(EntriesOf(saved + "7000.checkpoint", ".rows").size(), 16);
  const CheckpointInfo split = Must(store.GetCheckpoint("7100"));
  EXPECT_LT(split.bytes, 2 * rows * kDim * sizeof(float));
  ASSERT_OK(store.Restore("7100", {.prefix = "r"}));
  const Table restored = Must(store.GetTable("rt"));
  EXPECT_EQ(Must(restored.Count()), rows);
  for (Key key = 0; key < rows; key += 7) {
    ASSERT_EQ(Must(restored.Lookup({&key, 1})).back(), static_cast<float>(key - key % 100));
  }
  if (kSanitized) return;
  EXPECT_LT(server.server().process().StatusBytes("VmHWM"), 8 * kMiB * 11 / 10 + 64 * kMiB);
}

}  // namespace
}  // namespace hotrow::test
