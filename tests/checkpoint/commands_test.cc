#include <csignal>
#include <nlohmann/json.hpp>
#include <thread>

#include "tests/checkpoint/saved_rows.h"
#include "tests/cli/run_hotrow.h"

namespace hotrow::test {
namespace {

class CheckpointCommandTest : public ::testing::TestWithParam<std::string> {
 protected:
  Outcome Run(Words words) const {
    words.insert(words.begin(), "checkpoint");
    return RunHotrow(deployment_.target(), std::move(words));
  }

  std::string Output(const Words& words) const {
    const Outcome outcome = Run(words);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  }

  Store Open() const { return Must(Store::Open(deployment_.target())); }

  Deployment deployment_{GetParam()};
  const std::string saved_ = deployment_.path() + "/checkpoints";
};
HOTROW_ON_STORES(CheckpointCommandTest, "Embedded", "Server");

TEST_P(CheckpointCommandTest, CreatesListsVerifiesRestoresAndDeletes) {
  using ::testing::HasSubstr;
  FillTables(Open(), 1, 3, 10, 1);
  EXPECT_EQ(Output({"list"}), "");
  EXPECT_THAT(Output({"create", "old"}), HasSubstr("3 tables, 30 rows"));
  EXPECT_THAT(Output({"create", "a", "--meta", "step=5", "--meta", "note=x=y", "--keep", "1"}),
              ::testing::EndsWith("\ndeleted checkpoint old\n"));
  Output({"create", "b", "--tables", "t0,t2"});
  EXPECT_THAT(Output({"list"}), HasSubstr("note=x=y step=5"));
  const auto listed = nlohmann::json::parse(Output({"list", "--json"})).at("checkpoints");
  ASSERT_EQ(listed.size(), 2);
  EXPECT_EQ(listed[0].at("metadata").at("step"), "5");
  EXPECT_EQ(listed[1].at("tables")[1].at("name"), "t2");
  EXPECT_EQ(listed[1].at("tables")[1].at("optimizer"), "sgd");
  EXPECT_EQ(Output({"verify", "b"}), "checkpoint b is intact: 2 tables, 20 rows\n");

  FillTables(Open(), 2, 3, 10, 1);
  Output({"restore", "a", "--tables", "t1", "--as", "v1."});
  Output({"restore", "b"});
  std::string values;
  for (const auto& [name, rows] : ContentsOf(Open()))
    values += std::to_string(static_cast<int>(rows.at(0)[0]));
  EXPECT_EQ(values, "1211");

  const TempDir other;
  EXPECT_EQ(
      RunHotrow(other / "new", {"checkpoint", "restore", "b", "--checkpoint-dir", saved_}).out,
      "restored checkpoint b: 2 tables, 20 rows\n");

  const std::string file =
      saved_ + "/b.checkpoint/" + EntriesOf(saved_ + "/b.checkpoint", ".rows")[0];
  std::filesystem::resize_file(file, 5);
  EXPECT_TRUE(Refused(Run({"verify", "b"}), 1, file + "\" is damaged: it ends at byte 5"));
  Output({"delete", "b"});
  EXPECT_TRUE(Refused(Run({"delete", "b"}), 1, "there is no checkpoint"));
  EXPECT_TRUE(Refused(Run({"create", "a"}), 1, "exists already"));
  EXPECT_TRUE(Refused(Run({"create", "../c"}), 2, "not a name"));
  EXPECT_TRUE(Refused(Run({"create", "c", "--keep", "0"}), 2, "--keep"));
  EXPECT_TRUE(Refused(Run({"create", "c", "--keep", "1", "--keep-prefix", "d"}), 2, "not begin"));
  EXPECT_TRUE(Refused(Run({"create", "c", "--meta", "step"}), 2, "step"));
  EXPECT_TRUE(Refused(Run({"create", "c", "--tables", ""}), 2, "not a table name"));
  EXPECT_TRUE(Refused(Run({"restore", "a", "--as", ""}), 2, "prefix"));
  if (GetParam() == "Server") {
    EXPECT_TRUE(Refused(Run({"list", "--checkpoint-dir", other.path()}), 2, "hotrow serve"));
  }
}

TEST_P(CheckpointCommandTest, ItSaysWhatIsNotExactAndWhatItHasDeleted) {
  {
    const Store store = Open();
    FillTables(store, 1, 1, 10, 1);
    ASSERT_OK(store.Checkpoint("exact"));
    LeaveJobUnfinished(store, "t0", "night\n");
  }
  EXPECT_THAT(Output({"create", "cron", "--keep", "1"}),
              ::testing::ContainsRegex("not exact: job .*night\\\\.* table t0"));
  const auto made = nlohmann::json::parse(Output({"create", "again", "--keep", "1", "--json"}));
  EXPECT_EQ(made.at("deleted"), nlohmann::json::array({"cron"}));
  EXPECT_EQ(made.at("exact"), false);
  EXPECT_EQ(made.at("tables")[0].at("unfinished_job"), "night\n");
  EXPECT_THAT(Output({"list"}), ::testing::ContainsRegex("\nexact .* yes.*\nagain .* no"));
  EXPECT_THAT(Output({"restore", "again"}), ::testing::HasSubstr("not exact"));
}

// On a directory, the command is the store as well.
class KilledCommandTest : public CheckpointCommandTest {
 protected:
  // Returns its exit status.
  int SignalWhen(Words words, int signal, const std::function<bool()>& condition) const {
    words.insert(words.begin(), {HotrowProgram(), "checkpoint"});
    Process process(words, {"HOTROW_STORE=" + deployment_.target()});
    while (process.Running() && !condition()) std::this_thread::yield();
    if (process.Running()) process.Signal(signal);
    return process.Wait();
  }

  bool HasDraftWithRows() const {
    return std::ranges::any_of(EntriesOf(saved_, ".hotrow-draft"), [&](const std::string& draft) {
      return BytesUnder(saved_ + "/" + draft) != 0;
    });
  }
};
HOTROW_ON_STORES(KilledCommandTest, "Embedded", "Server");

TEST_P(KilledCommandTest, NothingIsLostAndNothingIsLeftHalfDone) {
  constexpr int kTables = 24;
  FillTables(Open(), 1, kTables, 500);
  const StoreContents first = ContentsOf(Open());
  Output({"create", "a"});
  FillTables(Open(), 2, kTables, 500);
  const StoreContents second = ContentsOf(Open());

  // The command may be quicker than the signal, and must then have done all of its work.
  for (const int signal : {SIGINT, SIGKILL}) {
    const int status = SignalWhen({"create", "b"}, signal, [&] { return HasDraftWithRows(); });
    const Store store = Open();
    if (signal == SIGINT || GetParam() == "Embedded") {
      EXPECT_FALSE(HasDraftWithRows());
    }
    EXPECT_OK(store.VerifyCheckpoint("a"));
    if (status != 0 && CheckpointNames(store).size() == 1) continue;
    EXPECT_OK(store.VerifyCheckpoint("b"));
    EXPECT_OK(store.DeleteCheckpoint("b"));
  }
  for (const uint64_t logged : {1, 200'000, 600'000}) {
    ASSERT_OK(Open().Flush());
    const std::string log = deployment_.path() + "/log";
    const int status =
        SignalWhen({"restore", "a"}, SIGKILL, [&] { return BytesUnder(log) > 4 * kKiB + logged; });
    const StoreContents contents = ContentsOf(Open());
    EXPECT_TRUE(contents == first || (status != 0 && contents == second)) << logged;
  }
  Output({"restore", "a"});
  EXPECT_EQ(ContentsOf(Open()), first);
}

}  // namespace
}  // namespace hotrow::test
