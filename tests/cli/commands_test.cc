#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>

#include "client/remote/remote_backend.h"
#include "common/version.h"
#include "hotrow/key.h"
#include "tests/cli/run_hotrow.h"
#include "tests/support/leased_job.h"
#include "tests/support/temp_dir.h"

namespace hotrow::test {
namespace {

using nlohmann::json;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;

// A store that has the table "t", of dim 2 and zero rows.
class StoreCommands : public ::testing::Test {
 protected:
  explicit StoreCommands(bool on_server = true) {
    if (on_server) target_ = server_.emplace(target_, Words{"--memory", "16MiB"}).target();
    Out({"table", "create", "t", "--dim", "2", "--init", "zeros"});
  }

  Outcome Hotrow(const Words& words) const { return RunHotrow(target_, words); }

  std::string Out(const Words& words) const {
    const Outcome outcome = Hotrow(words);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  }

  json Json(Words words) const {
    words.insert(words.begin(), "--json");
    return json::parse(Out(words));
  }

  TempDir dir_;
  std::string target_ = dir_ / "store";
  std::optional<ServerProcess> server_;
};

class EveryTarget : public ::testing::WithParamInterface<bool>, public StoreCommands {
 protected:
  EveryTarget() : StoreCommands(GetParam()) {}
};

INSTANTIATE_TEST_SUITE_P(Commands, EveryTarget, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "Server" : "Directory"; });

TEST_P(EveryTarget, PutsGetsAndErasesRows) {
  EXPECT_EQ(Out({"put", "t", "7", "0.1,2"}), "");
  Out({"put", "t", "8", "3,4"});
  EXPECT_EQ(Out({"get", "t", "7", "9", "8"}), "7\t0.1,2\n9\t0,0\n8\t3,4\n");
  Out({"erase", "t", "7", "9"});
  EXPECT_EQ(Json({"get", "t", "7", "8"}), json::parse(R"({"table": "t", "rows": [
      {"key": "7", "id": "7", "found": false, "values": [0, 0]},
      {"key": "8", "id": "8", "found": true, "values": [3, 4]}]})"));
  EXPECT_THAT(Out({"table", "show", "t"}), ContainsRegex("rows +1\n"));
}

TEST_P(EveryTarget, CreatesAltersListsAndDropsTables) {
  const Words create = {"table",
                        "create",
                        "list",
                        "--dim",
                        "3",
                        "--optimizer",
                        "adam",
                        "--beta1",
                        "0.5",
                        "--seed",
                        "18446744073709551615"};
  Out(create);
  Out(create);
  EXPECT_TRUE(Refused(Hotrow({"table", "create", "t", "--dim", "4"}), 1, "dim"));
  Out({"table", "alter", "list", "--lr", "0.25"});

  json shown = Json({"table", "show", "list"});
  EXPECT_EQ(shown.erase("generation"), 1);
  EXPECT_EQ(shown, json::parse(R"({"name": "list", "dim": 3, "dtype": "fp32", "init": "uniform",
      "init_scale": 0.05, "seed": "18446744073709551615", "optimizer": "adam", "lr": 0.25,
      "weight_decay": 0, "beta1": 0.5, "beta2": 0.999, "eps": 1e-8, "ttl": 0, "rows": 0})"));
  EXPECT_EQ(Out({"table", "list"}),
            "table  dim  dtype  optimizer  lr    ttl\n"
            "list   3    fp32   adam       0.25  0\n"
            "t      2    fp32   none       -     0\n");

  Out({"table", "drop", "list"});
  EXPECT_EQ(Json({"table", "list"})["tables"].size(), 1);
}

TEST_F(StoreCommands, ListsAndBreaksLeases) {
  const auto backend =
      Must(internal::OpenRemote(target_.substr(strlen("hotrow://")), {}, InAMinute()));
  LeasedJob job = {"007", {Must(backend->GetTable("t", InAMinute()))}};
  EXPECT_EQ(Out({"lease", "list"}), "");
  ASSERT_OK(job.Take(*backend));
  EXPECT_THAT(Out({"lease", "list"}),
              ContainsRegex("^table +job +holder +lease\nt +007 +host:1 +[0-9.]+ s left\n$"));
  json listed = Json({"lease", "list"})["leases"].at(0);
  EXPECT_EQ(listed.erase("remaining_ms"), 1);
  EXPECT_EQ(listed, json({{"job", "007"},
                          {"holder", "host:1"},
                          {"tables", {"t"}},
                          {"token", std::to_string(job.token)},
                          {"duration_ms", 600'000}}));
  EXPECT_TRUE(Refused(Hotrow({"put", "t", "1", "1,2"}), 1, "hotrow lease break"));
  EXPECT_TRUE(Refused(Hotrow({"lease", "break"}), 2, "--table NAME or --job NAME"));
  EXPECT_TRUE(Refused(Hotrow({"lease", "break", "--job", "7"}), 1, "has no write lease"));
  EXPECT_EQ(Json({"lease", "break", "--job", "007"})["leases"].size(), 1);

  job.name = "two\nlines";
  ASSERT_OK(job.Take(*backend));
  EXPECT_THAT(Out({"lease", "break", "--table", "t"}),
              HasSubstr("\"two\\x0alines\"  host:1  broken"));
  Out({"put", "t", "1", "1,2"});
}

TEST_P(EveryTarget, RefusedWritesExitWith1AndChangeNothing) {
  EXPECT_TRUE(Refused(Hotrow({"put", "t", "1", "1,2,3"}), 1, "has dim 2"));
  EXPECT_TRUE(Refused(Hotrow({"put", "t", "1", "1,nan"}), 1, "NaN"));
  EXPECT_TRUE(Refused(Hotrow({"put", "t", "1", "-inf,1"}), 1, "key 1"));
  EXPECT_TRUE(Refused(Hotrow({"put", "u", "1", "1,2"}), 1, "no table \"u\""));
  EXPECT_EQ(Json({"table", "show", "t"})["rows"], 0);
}

TEST_F(StoreCommands, CompactTablesRoundWhatIsPut) {
  for (const std::string dtype : {"fp16", "bf16", "int8"}) {
    EXPECT_EQ(Json({"table", "create", dtype, "--dim", "3", "--dtype", dtype})["dtype"], dtype);
    Out({"put", dtype, "1", "0,0.1,255"});
  }
  EXPECT_EQ(Out({"get", "fp16", "1"}), "1\t0,0.099975586,255\n");
  EXPECT_EQ(Out({"get", "bf16", "1"}), "1\t0,0.100097656,255\n");
  EXPECT_EQ(Out({"get", "int8", "1"}), "1\t0,0,255\n");
  EXPECT_TRUE(Refused(Hotrow({"put", "fp16", "2", "0,70000,0"}), 1, "key 2 has 70000"));
  EXPECT_TRUE(
      Refused(Hotrow({"table", "create", "u", "--dim=3", "--dtype=int8", "--optimizer=sgd"}), 2,
              "takes no optimizer"));
}

TEST_F(StoreCommands, SetsChangesAndRemovesATtl) {
  EXPECT_EQ(Json({"table", "create", "u", "--dim", "2", "--ttl", "2592000"})["ttl"], 2592000);
  EXPECT_THAT(Out({"table", "alter", "u", "--ttl", "1.5"}), ContainsRegex("ttl +1.5\n"));
  EXPECT_TRUE(Refused(Hotrow({"table", "alter", "u", "--ttl", "1h"}), 2, "must be a number"));
  EXPECT_TRUE(Refused(Hotrow({"table", "alter", "u", "--ttl=-1"}), 2, "at least 0"));
  EXPECT_EQ(Json({"table", "alter", "u", "--ttl", "0"})["ttl"], 0);
}

TEST_P(EveryTarget, ReportsStatus) {
  Out({"put", "t", "1", "1,2"});
  const json status = Json({"status", "--wait-healthy", "0"});
  EXPECT_EQ(status["healthy"], true);
  EXPECT_EQ(status["store"], target_);
  EXPECT_EQ(status["tables"][0]["estimated_rows"], 1);
  EXPECT_THAT(Out({"status"}), ContainsRegex("health +healthy\n"));
}

TEST_F(StoreCommands, TakesEveryConstantOfAnOptimizer) {
  json table = Json({"table", "create", "f", "--dim=1", "--dtype=fp32", "--init=normal",
                     "--init-scale=2", "--seed=3", "--optimizer=ftrl", "--lr=4", "--weight-decay=5",
                     "--initial-accumulator=6", "--ftrl-beta=7", "--l1=8", "--l2=9"});
  table.erase("generation");
  EXPECT_EQ(table, json::parse(R"({"name": "f", "dim": 1, "dtype": "fp32", "init": "normal",
      "init_scale": 2, "seed": "3", "optimizer": "ftrl", "lr": 4, "weight_decay": 5,
      "initial_accumulator": 6, "ftrl_beta": 7, "l1": 8, "l2": 9, "ttl": 0})"));
}

TEST_F(StoreCommands, NegativeKeysAndValuesArePlainArguments) {
  Out({"put", "t", "-1", "-.5,-2"});
  Out({"put", "--", "t", "-9223372036854775808", "-1e-3, +4"});
  EXPECT_EQ(Out({"get", "t", "-1", "18446744073709551615", "--", "9223372036854775808"}),
            "-1\t-0.5,-2\n18446744073709551615\t-0.5,-2\n9223372036854775808\t-0.001,4\n");
  EXPECT_EQ(Json({"get", "t", "-1"})["rows"][0]["id"], "18446744073709551615");
}

TEST_F(StoreCommands, ValuesRoundTripWithTheFewestDigits) {
  // The shortest digits of 7.038531e-26 give another float when they are read as a double first.
  for (const std::string row : {"3.4028235e+38,1e-45", "-0,16777216", "0.33333334,7.038531e-26"}) {
    Out({"put", "t", "1", row});
    EXPECT_EQ(Out({"get", "t", "1"}), "1\t" + row + "\n");
  }
  const json values = Json({"get", "t", "1"})["rows"][0]["values"];
  EXPECT_EQ(values[0], 0.33333334);
  EXPECT_EQ(values[1].get<float>(), 7.038531e-26F);
}

TEST_F(StoreCommands, TextKeysArriveByteForByte) {
  const Words keys = {"alice",  "",   "[a,b]", "++", "{}",  "status",
                      "--json", "--", "-x",    "a=", "\xff"};
  Words get = {"get", "t", "--text", "--"};
  get.insert(get.end(), keys.begin(), keys.end());
  const json rows = Json(get)["rows"];
  ASSERT_EQ(rows.size(), keys.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    EXPECT_EQ(rows[i]["id"], std::to_string(TextKey(keys[i]))) << keys[i];
  }

  Out({"put", "t", "[a,b]", "1,2", "--text"});
  EXPECT_EQ(Out({"get", "t", "++", "[a,b]", "get", "--text"}), "++\t0,0\n[a,b]\t1,2\nget\t0,0\n");
  Out({"erase", "--text", "t", "[a,b]"});
  EXPECT_EQ(Json({"table", "show", "t"})["rows"], 0);
}

TEST_F(StoreCommands, TextKeysStayOnOneLineOfOutput) {
  std::string long_key = "x\\";
  for (int i = 0; i < 300; ++i) long_key += "\xe2\x82\xac";
  const std::string odd_key = "a\t\n\x1b[2J\xff";
  EXPECT_EQ(Out({"get", "t", "--text", odd_key, long_key, "\"q\""}),
            "\"a\\x09\\x0a\\x1b[2J\\xff\"\t0,0\n" + long_key + "\t0,0\n\"\\\"q\\\"\"\t0,0\n");
  EXPECT_EQ(Json({"get", "t", "--text", odd_key})["rows"][0]["key"], "a\t\n\x1b[2J\xef\xbf\xbd");
}

TEST_F(StoreCommands, StoreFlagStandsAnywhereAndOverridesTheVariable) {
  for (int position = 0; position <= 3; ++position) {
    Words words = {"table", "show", "t"};
    words.insert(words.begin() + position, {"--store", target_});
    EXPECT_EQ(RunHotrow(dir_ / "elsewhere", words).status, 0) << position;
  }
}

TEST_F(StoreCommands, AFailedWriteToStandardOutputIsAFailure) {
  for (const std::string redirection : {">/dev/full", ">&-"}) {
    Process process({"sh", "-c", "exec \"$0\" get t 1 --store \"$1\" " + redirection,
                     HotrowProgram(), target_});
    EXPECT_TRUE(Refused(OutcomeOfProcess(process), 1, "cannot write to standard output"));
  }
}

TEST_F(StoreCommands, ARefusedConnectionHintsAtTheCure) {
  server_->Kill();
  EXPECT_TRUE(Refused(Hotrow({"get", "t", "1"}), 1, "`hotrow serve`"));
  EXPECT_TRUE(Refused(Hotrow({"status", "--wait-healthy", "0.2"}), 1, "not healthy after 0.2 s"));
}

TEST_F(StoreCommands, AStalledServerFailsAtTheTimeout) {
  server_->process().Stop();
  EXPECT_TRUE(Refused(Hotrow({"get", "t", "1", "--timeout", "0.2"}), 1, "deadline"));
}

TEST_F(StoreCommands, WaitHealthyWaitsForAServerToStart) {
  server_->Kill();
  Process waiter({HotrowProgram(), "status", "--wait-healthy", "100", "--store", target_});
  // This has met the closed port by the time that it gives up, and the waiter began before it.
  EXPECT_EQ(Hotrow({"status", "--wait-healthy", "0.2"}).status, 1);
  EXPECT_TRUE(waiter.Running());
  server_->Start();
  EXPECT_EQ(waiter.Wait(), 0) << waiter.err();
}

TEST(CommandLine, OnlyTableCreateMakesAStore) {
  const TempDir dir;
  for (const Words& words : std::vector<Words>{
           {"status"}, {"table", "list"}, {"get", "t", "1"}, {"put", "t", "1", "2"}}) {
    EXPECT_TRUE(Refused(RunHotrow(dir / "typo", words), 1, "there is no store at"));
  }
  EXPECT_TRUE(Refused(RunHotrow(dir.path(), {"status"}), 1, "there is no store at"));
  EXPECT_TRUE(std::filesystem::is_empty(dir.path()));
}

TEST(CommandLine, WrongUsageExitsWith2BeforeTheStoreIsTouched) {
  const TempDir dir;
  const std::vector<std::pair<Words, std::string>> cases = {
      {{}, "name a command"},
      {{"tabel"}, "\"tabel\" is not a command"},
      {{"table"}, "create, list, show, alter, drop"},
      {{"get", "t"}, "KEY is missing"},
      {{"get", "t", "1", "--jsno\x1b"}, "no option \"--jsno\\x1b\""},
      {{"get", "t", "alice"}, "add --text"},
      {{"get", "t", "18446744073709551616"}, "is not a key"},
      {{"put", "t", "1", "1", "2"}, "one argument too many"},
      {{"put", "t", "1", "1,,2"}, "value 2 is \"\""},
      {{"put", "t", "1", "1e39"}, "too large"},
      {{"--json", "put", "t", "1", "1"}, "put does not take --json"},
      {{"status", "--store"}, "--store"},
      {{"--store=", "status"}, "--store is empty"},
      {{"status", "--store", "hotrow://no-port"}, "is not an address"},
      {{"status", "--timeout", "0"}, "above 0"},
      {{"status", "--wait-healthy", "-1"}, "not a number of seconds"},
      {{"table", "alter", "t"}, "--lr"},
      {{"table", "alter", "t", "--lr", "-1"}, "lr is -1"},
      {{"table", "create", "t"}, "--dim is missing"},
      {{"table", "create", "a/b", "--dim=1"}, "not a table name"},
      {{"table", "create", "t", "--dim=16385"}, "16384"},
      {{"table", "create", "t", "--dim=1", "--optimizer=adamw"}, "adamw"},
      {{"table", "create", "t", "--dim=1", "--optimizer=sgd", "--beta1=0.5"},
       "--beta1 has no effect with --optimizer sgd"},
      {{"table", "create", "t", "--dim=1", "--init=zeros", "--seed=1"},
       "--seed has no effect with --init zeros"},
  };
  for (const auto& [words, text] : cases)
    EXPECT_TRUE(Refused(RunHotrow(dir / "s", words), 2, text));
  EXPECT_TRUE(std::filesystem::is_empty(dir.path()));
}

TEST(CommandLine, PrintsVersionAndHelp) {
  const TempDir dir;
  EXPECT_EQ(RunHotrow(dir.path(), {"--version"}).out, "hotrow " + std::string(kVersion) + "\n");
  const Outcome help = RunHotrow(dir.path(), {"get", "--help"});
  EXPECT_EQ(help.status, 0);
  EXPECT_THAT(help.out, HasSubstr("hotrow get [OPTIONS] TABLE KEY..."));
}

TEST_F(StoreCommands, ThoseForClustersRefuseALoneServerAndADirectory) {
  const std::string directory = dir_ / "embedded";
  ASSERT_EQ(RunHotrow(directory, {"table", "create", "t", "--dim", "1"}).status, 0);
  for (const Words& words : std::vector<Words>{{"rebalance", "--dry-run", "--rate", "1MiB"},
                                               {"drain", "a", "--json"},
                                               {"undrain", "a"},
                                               {"remove", "a"},
                                               {"verify"},
                                               {"recover", "--accept-loss"}}) {
    EXPECT_TRUE(Refused(Hotrow(words), 1, "is a lone server"));
    if (words[0] == "recover") continue;  // On a directory that is consent to a short log.
    EXPECT_TRUE(Refused(RunHotrow(directory, words), 1, "is a directory"));
  }
  EXPECT_TRUE(Refused(Hotrow({"drain"}), 2, "NODE is missing"));
  EXPECT_TRUE(Refused(Hotrow({"rebalance", "--rate", "0"}), 2, "--rate must be above 0"));
  EXPECT_TRUE(Refused(Hotrow({"rebalance", "--rate", "fast"}), 2, "is not a size"));
  EXPECT_TRUE(Json({"status", "--shards"})["cluster"].is_null());
}

}  // namespace
}  // namespace hotrow::test
