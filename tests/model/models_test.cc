// The records of models, from C++ and the command line. tests/cuda/model_cache_test.cc has the
// workers' side.

#include <numeric>

#include "hotrow/hotrow.h"
#include "tests/cli/run_hotrow.h"
#include "tests/support/local_cluster.h"
#include "tests/support/stall_free_clock.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace hotrow::test {
namespace {

using absl::StatusCode;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<uint64_t> NumbersOf(const ModelInfo& model) {
  std::vector<uint64_t> numbers;
  numbers.reserve(model.versions.size());
  for (const ModelVersion& version : model.versions) numbers.push_back(version.number);
  return numbers;
}

class ModelsTest : public ::testing::Test {
 protected:
  ModelsTest() {
    for (const char* name : {"a", "b", "c"}) EXPECT_OK(store_.CreateTable(name, {.dim = 1}));
  }

  ModelInfo Publish(const std::string& table, uint32_t keep = 3) const {
    return Must(store_.PublishModel("m", {{"items", table}}, {.keep = keep}));
  }

  const TempDir dir_;
  Store store_ = Must(Store::Open(dir_.path(), {.memory_bytes = kMiB}));
};

TEST_F(ModelsTest, ARollbackNeverComesToAVersionThatWasRolledBack) {
  Publish("a");
  EXPECT_TRUE(
      Fails(store_.RollbackModel("m"), StatusCode::kFailedPrecondition, "no version before 1"));
  Publish("b");
  EXPECT_EQ(Must(store_.RollbackModel("m")).live, 1);
  EXPECT_EQ(Must(store_.RollbackModel("m", {.to = 2})).live, 2);
  EXPECT_EQ(Must(store_.RollbackModel("m")).live, 1);
  EXPECT_THAT(NumbersOf(Publish("c")), ElementsAre(1, 3));
  EXPECT_TRUE(Fails(store_.RollbackModel("m", {.to = 2}), StatusCode::kNotFound, "it keeps 1, 3"));
  EXPECT_EQ(Must(store_.RollbackModel("m")).live, 1);
}

TEST_F(ModelsTest, KeptVersionsHoldTheirTables) {
  Publish("a");
  Publish("b");
  EXPECT_TRUE(Fails(store_.DropTable("a"), StatusCode::kFailedPrecondition, "version 1 of model"));
  EXPECT_THAT(NumbersOf(Publish("c", 2)), ElementsAre(2, 3));
  EXPECT_OK(store_.DropTable("a"));
  EXPECT_OK(store_.DropModel("m"));
  EXPECT_OK(store_.DropTable("c"));
  EXPECT_TRUE(Fails(store_.GetModel("m"), StatusCode::kNotFound, "there is no model \"m\""));
}

TEST_F(ModelsTest, ABadPublishChangesNothingAndAGoodOneOutlivesTheStore) {
  const ModelInfo first = Must(store_.PublishModel("m", {{"x", "a"}}, {.metadata = {{"k", "v"}}}));
  EXPECT_TRUE(
      Fails(store_.PublishModel("m", {{"x", "b"}, {"y", "no"}}), StatusCode::kNotFound, "\"no\""));
  EXPECT_TRUE(
      Fails(store_.PublishModel("m", {}), StatusCode::kInvalidArgument, "at least one table"));
  EXPECT_TRUE(
      Fails(store_.PublishModel("", {{"x", "b"}}), StatusCode::kInvalidArgument, "a model"));
  EXPECT_TRUE(Fails(store_.PublishModel("m", {{"x", "b"}}, {.keep = 0}),
                    StatusCode::kInvalidArgument, "keep"));
  ASSERT_OK(store_.Close());
  store_ = Must(Store::Open(dir_.path()));
  EXPECT_EQ(Must(store_.GetModel("m")).versions, first.versions);
  EXPECT_EQ(Must(store_.ListModels()).size(), 1);
}

TEST_F(ModelsTest, TheCommands) {
  ASSERT_OK(store_.Close());
  const auto model = [&](Words words) {
    words.insert(words.begin(), "model");
    return RunHotrow(dir_.path(), words);
  };
  EXPECT_EQ(model({"list"}).out, "");
  EXPECT_EQ(model({"publish", "m", "a", "b"}).status, 0);
  EXPECT_THAT(model({"publish", "m", "--meta", "dense=/x=1", "a=c", "b", "--meta", "by="}).out,
              ContainsRegex("m +2 +live .* a=c b +by= dense=/x=1\n"));
  EXPECT_THAT(model({"rollback", "m"}).out, ContainsRegex("m +1 +live .*\nm +2 +rolled back"));
  EXPECT_THAT(model({"rollback", "m", "--to", "2", "--json"}).out,
              HasSubstr(R"({"name":"m","live":2,)"));
  EXPECT_THAT(model({"list", "--json"}).out,
              HasSubstr(R"("tables":{"a":"c","b":"b"},"metadata":{"by":"","dense":"/x=1"}})"));

  EXPECT_TRUE(Refused(model({"publish", "m", "a", "a=b"}), 2, "\"a\" is given twice"));
  EXPECT_TRUE(Refused(model({"publish", "m", "a", "--meta", "x"}), 2, "KEY=VALUE"));
  EXPECT_TRUE(Refused(model({"publish", "m", "a", "--keep", "0"}), 2, "--keep"));
  EXPECT_TRUE(Refused(model({"publish", "m", "a,b"}), 2, "not a table name"));
  EXPECT_TRUE(Refused(model({"rollback", "other"}), 1, "there is no model"));
  EXPECT_EQ(model({"drop", "m"}).status, 0);
  EXPECT_EQ(model({"list", "--json"}).out, "{\"models\":[]}\n");
}

TEST(ModelsOnAClusterTest, AWorkerFollowsThroughTheLossOfANode) {
  const StallFreeClock clock;
  const TempDir dir;
  LocalCluster cluster(dir.path(), 3, {"--shards", "6", "--memory", "8MiB"});
  cluster.AwaitHealthy();
  const Store publisher = Must(Store::Open(cluster.target()));
  std::vector<Key> keys(200);
  std::iota(keys.begin(), keys.end(), 0);
  const auto publish = [&](const std::string& table, float value) {
    const TableLoader loader = Must(publisher.LoadTable(table, {.dim = 1}));
    ASSERT_OK(loader.Add(keys, std::vector<float>(keys.size(), value)));
    ASSERT_OK(loader.Commit());
    ASSERT_OK(publisher.PublishModel("m", {{"items", table}}));
  };
  const auto expect_rows = [&](const ServedModel& served, float value) {
    std::vector<float> rows(keys.size());
    EXPECT_OK(served.cache().Lookup("items", keys, rows));
    EXPECT_EQ(rows, std::vector<float>(keys.size(), value));
  };
  publish("v1", 1);
  const ModelCache model =
      Must(Must(Store::Open(cluster.target()))
               .CreateModelCache("m", {{.size_bytes = kMiB, .device = "cpu"}, Seconds(0.02)}));
  expect_rows(Must(model.Current()), 1);
  publish("v2", 2);
  expect_rows(Must(model.Switch(Must(model.AwaitNext()))), 2);
  cluster.node(0).Kill();
  ASSERT_OK(publisher.RollbackModel("m"));
  expect_rows(Must(model.Switch(Must(model.AwaitNext()))), 1);
}

}  // namespace
}  // namespace hotrow::test
