// What a job or a store that starts again finds: altered settings, and models.

#include <fstream>

#include "tests/checkpoint/saved_rows.h"

namespace hotrow::test {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class RestartTest : public SavingStoreTest {
 protected:
  static absl::StatusOr<Table> Declare(const Store& store, double lr, double ttl = 5000) {
    return store.CreateTable("t", {.dim = 1, .optimizer = Optimizer::kSgd, .lr = lr, .ttl = ttl});
  }
  static std::pair<double, double> LrAndTtl(const absl::StatusOr<Table>& table) {
    const TableSpec spec = Must(table).info().spec;
    return {spec.lr, spec.ttl};
  }
  Store Open(const std::string& target) const {
    return Must(
        Store::Open(target, {.timeout = kAmpleTime, .checkpoint_directory = saved_.path()}));
  }
};
HOTROW_ON_STORES(RestartTest, "Embedded", "Server", "Cluster");

TEST_P(RestartTest, AnOperatorsValuesStayButAScriptsOwnChangeIsNotIgnored) {
  constexpr auto kExists = absl::StatusCode::kAlreadyExists;
  ASSERT_OK(Declare(store_, 1));
  ASSERT_OK(store_.AlterTable("t", {.lr = 2}));
  ASSERT_OK(store_.AlterTable("t", {.lr = 3, .ttl = 0}));
  if (GetParam() == "Embedded") Check(store_.Close());
  deployment_.KillAndRestart();
  const Store store = Open(deployment_.target());
  EXPECT_EQ(LrAndTtl(Declare(store, 1)), std::pair(3.0, 0.0));
  EXPECT_TRUE(Fails(Declare(store, 2), kExists, "lr 3, not 2; see `hotrow table alter t --lr 2`"));
  EXPECT_TRUE(Fails(Declare(store, 3, 9), kExists, "ttl 0, not 9"));
  EXPECT_TRUE(
      Fails(store.CreateTable("t", {.dim = 2, .optimizer = Optimizer::kSgd, .lr = 1, .ttl = 5000}),
            kExists, "it has dim 1, not 2"));

  // New rows, as from an import, under the settings that the table has.
  ASSERT_OK(Must(store.LoadTable("t", Must(store.GetTable("t")).info().spec, {.replace = true}))
                .Commit());
  EXPECT_EQ(LrAndTtl(Declare(store, 1)), std::pair(3.0, 0.0));

  const TempDir files;
  std::ofstream(files / "rows.csv") << "1,0.5\n";
  const auto merge = [&](const std::string& lr) {
    return store.Import("t", files / "rows.csv",
                        {.mode = ImportMode::kMerge, .settings = {{"lr", lr}}});
  };
  EXPECT_TRUE(Fails(merge("2"), kExists, "lr 3, not 2"));
  ASSERT_OK(merge("1"));
  ASSERT_OK(merge("3"));
  EXPECT_EQ(LrAndTtl(Declare(store, 1)), std::pair(3.0, 0.0));

  // The script follows the operator, so going back would be a change of its own.
  ASSERT_OK(Declare(store, 3));
  EXPECT_TRUE(Fails(Declare(store, 1), kExists, "lr 3, not 1"));
  ASSERT_OK(store.AlterTable("t", {.lr = 4}));
  EXPECT_EQ(LrAndTtl(Declare(store, 3)), std::pair(4.0, 0.0));
}

TEST_P(RestartTest, AlteredValuesOutliveAJobsRestoreAndTheLossOfTheStore) {
  const auto resume = [](const Store& store, const std::string& checkpoint, double lr = 1) {
    Must(Declare(store, lr));
    Check(Must(store.CreateTrainer({"t"}, {.device = "cpu", .restore = checkpoint})).Close());
    return LrAndTtl(Declare(store, lr));
  };
  ASSERT_OK(Declare(store_, 1));
  ASSERT_OK(store_.Checkpoint("before"));
  ASSERT_OK(store_.AlterTable("t", {.lr = 2, .ttl = 7000}));
  EXPECT_EQ(resume(store_, "before"), std::pair(2.0, 7000.0));
  ASSERT_OK(store_.Checkpoint("after"));

  const TempDir elsewhere;
  const Store restored = Open(elsewhere / "restored");
  ASSERT_OK(restored.Restore("after"));
  EXPECT_EQ(LrAndTtl(Declare(restored, 1)), std::pair(2.0, 7000.0));
  EXPECT_EQ(resume(Open(elsewhere / "resumed"), "after"), std::pair(2.0, 7000.0));
  EXPECT_EQ(resume(Open(elsewhere / "edited"), "after", 5), std::pair(5.0, 7000.0));
}

TEST_P(RestartTest, ARestoreBringsBackTheModelsThatTheStoreLacks) {
  const TempDir elsewhere;
  const Store lost = Open(elsewhere.path());
  FillTables(lost, 1, 3, 4, 1);
  for (const std::string table : {"t0", "t1", "t2"}) {
    ASSERT_OK(lost.PublishModel("m", {{"items", table}}, {.metadata = {{"dense", table}}}));
  }
  const ModelInfo model = Must(lost.RollbackModel("m"));
  ASSERT_OK(lost.PublishModel("wide", {{"a", "t1"}, {"b", "t2"}}));
  EXPECT_THAT(Must(lost.Checkpoint("all")).models, ElementsAre("m", "wide"));
  EXPECT_THAT(Must(lost.Checkpoint("part", {.tables = {"t0", "t1"}})).models, ElementsAre("m"));

  EXPECT_THAT(Must(store_.Restore("all", {.prefix = "copy."})).models, IsEmpty());
  EXPECT_THAT(Must(store_.Restore("all", {.tables = {"t1"}})).models, IsEmpty());
  EXPECT_THAT(Must(store_.ListModels()), IsEmpty());
  EXPECT_THAT(Must(store_.Restore("all")).models, ElementsAre("m", "wide"));
  EXPECT_EQ(Must(store_.GetModel("m")).versions, model.versions);
  const ServedModel served =
      Must(Must(store_.CreateModelCache("m", {.cache = {.size_bytes = kMiB, .device = "cpu"}}))
               .Current());
  EXPECT_EQ(served.version().number, 2);
  EXPECT_EQ(served.tables().at("items").generation, Must(store_.GetTable("t1")).info().generation);

  // One that is there stays as it is.
  EXPECT_EQ(Must(store_.PublishModel("m", {{"items", "t0"}})).live, 4);
  ASSERT_OK(store_.DropModel("wide"));
  EXPECT_THAT(Must(store_.Restore("all", {.force = true})).models, ElementsAre("wide"));
  EXPECT_EQ(Must(store_.GetModel("m")).live, 4);

  const Store partial = Open(elsewhere / "partial");
  ASSERT_OK(partial.Restore("part"));
  EXPECT_EQ(Must(partial.GetModel("m")).versions.size(), 2);
}

}  // namespace
}  // namespace hotrow::test
