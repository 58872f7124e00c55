// What the commands for clusters print, against fake nodes.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "tests/cli/run_hotrow.h"
#include "tests/client/fake_cluster.h"

namespace hotrow::test {
namespace {

using nlohmann::json;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

class ClusterCommands : public ::testing::Test {
 protected:
  ClusterCommands() {
    const ClusterStatus cluster = {
        .name = "prod",
        .replicas = 2,
        .min_copies = 1,
        .nodes = {{.name = "a", .address = "a:1", .up = true}, {.name = "b", .draining = true}},
        .shards = {{0, 3, true, false, {{"a", true, 0}, {"c", true, 0}}},
                   {1, 4, true, true, {{"a", true, 0}, {"c", false, 12}}},
                   {2, 5, false, false, {{"b", true}}}},
        .problems = {{"b is down\x1b[2J", "start b"}},
        .advice = {{"the layout is uneven", "hotrow rebalance"}}};
    cluster_.SetAnswers({.problems = {cluster.problems[0].what}, .cluster = cluster},
                        {true, {{2, "a", 4, 90, true}}, {"b"}});
  }

  Outcome Hotrow(const Words& words) {
    cluster_.PlanMoves({{1, {"a", "b"}, {"b", "a"}}, {4, {"a", "b"}, {"a", "c"}, true}});
    return RunHotrow(cluster_.target(), words);
  }

  FakeCluster cluster_{3};
};

TEST_F(ClusterCommands, StatusListsWhatIsAmissWithItsRemedy) {
  const Outcome outcome = Hotrow({"status"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, HasSubstr("1 of 3 ok, 1 down, 1 lagging, 1 moving, 2 short of copies"));
  EXPECT_THAT(outcome.out, ContainsRegex("\nb .* down, draining "));
  EXPECT_THAT(outcome.out, HasSubstr("a, c (not in sync, 12 behind)\n"));
  EXPECT_THAT(outcome.out,
              HasSubstr("\n\nproblem   \"b is down\\x1b[2J\"\n  remedy  start b\nadv"));
  EXPECT_THAT(outcome.out + outcome.err, Not(HasSubstr("\x1b")));
  EXPECT_THAT(outcome.out, Not(ContainsRegex("\n0 +3 +ok")));
  EXPECT_THAT(Hotrow({"status", "--shards"}).out, ContainsRegex("\n0 +3 +ok +a, c\n"));

  const json cluster = json::parse(Hotrow({"status", "--json"}).out)["cluster"];
  EXPECT_EQ(cluster["nodes"][1]["draining"], true);
  EXPECT_EQ(cluster["shards"][2], json::parse(R"({"shard": 2, "epoch": 5, "serving": false,
      "moving": false, "replicas": [{"node": "b", "in_sync": true, "lag": null}]})"));
  EXPECT_EQ(cluster["advice"][0]["remedy"], "hotrow rebalance");
}

TEST_F(ClusterCommands, ARebalanceShowsItsPlanAndThenItsProgress) {
  const std::string plan =
      "shard  from  to (the primary first)\n1      a, b  b, a\n4      a, b  a, c\n";
  const std::string numbers = " 2 shards: 1 replica copied, 1 primary changed\n";
  EXPECT_EQ(Hotrow({"rebalance", "--dry-run"}).out, plan + "would move" + numbers);
  const Outcome outcome = Hotrow({"rebalance"});
  EXPECT_EQ(outcome.out, plan + "moved" + numbers);
  EXPECT_THAT(outcome.err, HasSubstr("0 of 2 moves done, 2 under way\n"));
  EXPECT_EQ(json::parse(Hotrow({"drain", "b", "--json"}).out),
            json::parse(R"({"node": "b", "dry_run": false, "replicas_copied": 1,
                "primaries_changed": 1, "moves": [
                {"shard": 1, "from": ["a", "b"], "to": ["b", "a"]},
                {"shard": 4, "from": ["a", "b"], "to": ["a", "c"]}]})"));
  EXPECT_EQ(Hotrow({"undrain", "b", "--json"}).out, "{\"node\":\"b\",\"draining\":false}\n");
  EXPECT_EQ(Hotrow({"remove", "b", "--json"}).out, "{\"node\":\"b\",\"removed\":true}\n");
}

TEST_F(ClusterCommands, VerifyFailsOnAMismatchAndSaysWhatMendsIt) {
  const Outcome outcome = Hotrow({"verify"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.out, HasSubstr("compared 160 rows in 8 shards: 1 replica differs\n"));
  EXPECT_THAT(outcome.err, HasSubstr("aside but the checkpoints"));
  EXPECT_EQ(json::parse(Hotrow({"verify", "--json"}).out),
            json::parse(R"({"clean": false, "shards": 8, "rows": 160, "single_copy_shards": [2],
                "mismatches": [{"shard": 5, "primary": "n2", "node": "n9", "table": "t"}]})"));
}

TEST_F(ClusterCommands, ARecoverySaysWhatItRisks) {
  EXPECT_THAT(Hotrow({"recover", "--dry-run"}).out, ContainsRegex("may be lost\n.*--accept-loss"));
  EXPECT_EQ(json::parse(Hotrow({"recover", "--accept-loss", "--json"}).out),
            json::parse(R"({"dry_run": false, "rebuilds_map": true, "silent_nodes": ["b"],
                "shards": [{"shard": 2, "primary": "a", "epoch": 4, "sequence": 90,
                            "may_lose_writes": true}]})"));
}

}  // namespace
}  // namespace hotrow::test
