// `hotrow import` and `hotrow export` as processes, which get signals and have a size.

#include <fcntl.h>

#include <csignal>
#include <thread>

#include "tests/cli/run_hotrow.h"
#include "tests/support/eventually.h"
#include "tests/support/machine.h"
#include "tests/support/peak_memory.h"
#include "tests/transfer/transfer_fixture.h"

namespace hotrow::test {
namespace {

using ::testing::HasSubstr;

class TransferCommandsTest : public TransferTest {
 protected:
  Outcome Hotrow(Words words) const { return RunHotrow(target_, std::move(words)); }

  // Starts a command, and returns it stopped once it has read or written a few MiB.
  std::unique_ptr<Process> StopMidway(Words words, const std::string& counter) const {
    words.insert(words.begin(), {HotrowProgram(), "--store", target_});
    auto process = std::make_unique<Process>(words);
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds(4))) {
      process->Stop();
      const std::string io = ReadFile("/proc/" + std::to_string(process->pid()) + "/io");
      if (std::stoull(io.substr(io.find(counter) + counter.size())) > 8 * kMiB) return process;
      process->Signal(SIGCONT);
    }
  }

  std::string target_ = files_ / "store";
  const std::string csv_ = Write("a.csv", "id;a;b\n1;0,5;2\n");
};

TEST_F(TransferCommandsTest, ImportAndExportReportWhatTheyDid) {
  Outcome outcome = Hotrow({"import", "t", csv_, "--optimizer", "adagrad", "--lr", "0.5"});
  EXPECT_EQ(outcome.err, "");
  EXPECT_THAT(outcome.out, HasSubstr("imported 1 row of 2 values into table t"));
  EXPECT_EQ(Hotrow({"get", "t", "1"}).out, "1\t0.5,2\n");
  EXPECT_TRUE(Refused(Hotrow({"import", "t", csv_}), 1, "add --merge"));
  outcome = Hotrow({"import", "t", csv_, "--merge", "--text", "--format", "csv", "--json"});
  EXPECT_THAT(outcome.out, HasSubstr(R"("optimizer":"adagrad","lr":0.5)"));
  EXPECT_THAT(outcome.out, HasSubstr(R"("format":"csv","rows":1)"));
  EXPECT_EQ(Hotrow({"get", "t", "1", "--text"}).out, "1\t0.5,2\n");

  EXPECT_THAT(Hotrow({"export", "t", files_ / "b.npy"}).out, HasSubstr("b.keys.npy"));
  EXPECT_EQ(Imported(files_ / "b.npy").size(), 2);
  EXPECT_EQ(
      Hotrow({"import", "t", files_ / "b.npy", "--replace", "--keys", Write("k", "8\n9\n")}).status,
      0);
  EXPECT_EQ(Hotrow({"get", "t", "9"}).out, "9\t0.5,2\n");
}

TEST_F(TransferCommandsTest, TheFlagThatARefusalNamesSettlesIt) {
  const std::string tensors = "{" + TensorEntry("ids", "I64", "1", 0, 8) + "," +
                              TensorEntry("w", "F32", "1,2", 8, 16) + "}";
  const std::string model = TensorFile(tensors, Bytes<int64_t>({17}) + Bytes<float>({1, 2}));
  const std::vector<std::tuple<std::string, Words, Words>> cases = {
      {",movieId,x,y\n0,17,1,2\n", {"--key-column", "movieId"}, {"17"}},
      {"1 2\n17 1 2\n", {"--integer-keys"}, {"17"}},
      {"1 2\n17 1 2\n", {"--text"}, {"17", "--text"}},
      {"17\t1,2\n", {"--dim", "2"}, {"17"}},
      {"caf\xe9 1 2\n", {"--encoding", "latin1"}, {"caf\xc3\xa9", "--text"}},
      {model, {"--key-tensor", "ids"}, {"17"}},
      {model, {"--row-numbers"}, {"0"}}};
  for (auto [bytes, flags, key] : cases) {
    const std::string table = "t" + std::to_string(++tables_);
    const Words import = {"import", table, Write("file", bytes)};
    EXPECT_TRUE(Refused(Hotrow(import), 1, flags[0]));
    flags.insert(flags.begin(), import.begin(), import.end());
    EXPECT_EQ(Hotrow(flags).err, "");
    key.insert(key.begin(), {"get", table});
    EXPECT_EQ(Hotrow(key).out, key[2] + "\t1,2\n");
  }
}

TEST_F(TransferCommandsTest, RepeatsAreReported) {
  const std::string path = Write("b.csv", "007,1\n8,2\n7,3\n");
  const std::string out = Hotrow({"import", "t", path}).out;
  EXPECT_THAT(out, HasSubstr("imported 2 rows"));
  EXPECT_THAT(
      out, HasSubstr("repeats: 1 more row gave way to a later one with the same key, such as 7"));
  EXPECT_THAT(Hotrow({"import", "u", path, "--json"}).out,
              HasSubstr(R"("repeats":1,"repeated_keys":["7"])"));
}

TEST_F(TransferCommandsTest, WrongUsageTouchesNoStore) {
  EXPECT_TRUE(Refused(Hotrow({"import", "t", csv_, "--merge", "--replace"}), 2, "--merge"));
  EXPECT_TRUE(Refused(Hotrow({"import", "t", csv_, "--format", "xls"}), 2, "the choices are"));
  EXPECT_TRUE(Refused(Hotrow({"import", "t", csv_, "--optimizer", "lion"}), 2, "the choices are"));
  EXPECT_TRUE(Refused(Hotrow({"import", "t", csv_, "--skip-lines", "-1"}), 2, "--skip-lines"));
  EXPECT_TRUE(Refused(Hotrow({"import", "t", csv_, "--memory", "lots"}), 2, "--memory"));
  EXPECT_TRUE(Refused(Hotrow({"import", "a/b", csv_}), 2, "not a table name"));
  EXPECT_TRUE(Refused(Hotrow({"export", "t", csv_}), 1, "there is no store"));
  EXPECT_FALSE(std::filesystem::exists(target_));
}

TEST_F(TransferCommandsTest, ADumpMayHaveMoreFilesThanTheShellAllows) {
  for (int64_t rank = 0; rank < 100; ++rank) {
    const std::string place = ".rank_" + std::to_string(rank) + ".world_size_100";
    Write("dump/t_emb_keys" + place, Bytes<int64_t>({rank}));
    Write("dump/t_emb_values" + place, Bytes<float>({1}));
  }
  Process process({"/bin/sh", "-c", R"(ulimit -Sn 100 && exec "$0" import t "$1" --store "$2")",
                   HotrowProgram(), files_ / "dump", target_});
  const Outcome outcome = OutcomeOfProcess(process);
  EXPECT_THAT(outcome.out, HasSubstr("imported 100 rows")) << outcome.err;
}

TEST_F(TransferCommandsTest, AnExportDoesNotReplaceTheFileBehindStandardOutput) {
  ASSERT_EQ(Hotrow({"import", "t", csv_}).status, 0);
  const std::string log = Write("log", "earlier\n");
  Process process({"/bin/sh", "-c", R"("$0" export t /dev/stdout --format csv --store "$1" >>"$2")",
                   HotrowProgram(), target_, log});
  EXPECT_TRUE(Refused(OutcomeOfProcess(process), 2, "is the standard output"));
  EXPECT_EQ(ReadFile(log), "earlier\n");
}

TEST_F(TransferCommandsTest, ATerminalGetsABar) {
  const UniqueFd terminal(posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK));
  if (!terminal.valid() || unlockpt(terminal.get()) != 0) GTEST_SKIP() << "there are no terminals";
  const std::string name = ptsname(terminal.get());
  const UniqueFd held(open(name.c_str(), O_RDWR | O_NOCTTY));
  Process process({"/bin/sh", "-c", R"("$0" import t "$1" --store "$2" 2>"$3")", HotrowProgram(),
                   csv_, target_, name});
  ASSERT_EQ(process.Wait(), 0);
  std::string shown;
  EXPECT_TRUE(Eventually([&] {
    char bytes[256];
    shown.append(bytes, std::max<ssize_t>(0, read(terminal.get(), bytes, sizeof bytes)));
    return shown.ends_with(" 1 row\r\x1b[K");
  }));
  EXPECT_THAT(shown, HasSubstr("importing [########################] 100%"));
}

TEST_F(TransferCommandsTest, AKillDuringAnImportLosesNothing) {
  const std::string large = WriteLargeNpy("large.npy", 100000, 256);
  const Words import = {"import", "t", large, "--replace", "--dim", "256"};
  const auto expect_old_rows = [&] {
    EXPECT_EQ(RowsOf(Must(Store::Open(target_)), "t"), (Rows{{1, {0.5, 2}}}));
  };
  ASSERT_EQ(Hotrow({"import", "t", csv_}).status, 0);
  StopMidway(import, "rchar:").reset();  // With the store in it.
  expect_old_rows();

  ServerProcess server(target_);
  target_ = server.target();
  StopMidway(import, "rchar:").reset();
  expect_old_rows();

  std::unique_ptr<Process> process = StopMidway(import, "rchar:");
  server.Kill();
  server.Start();
  process->Signal(SIGCONT);
  EXPECT_TRUE(Refused(OutcomeOfProcess(*process), 1, "the tables are as they were"));
  expect_old_rows();

  ASSERT_EQ(Hotrow(import).status, 0);
  server.Kill();
  server.Start();
  EXPECT_EQ(Must(Must(Must(Store::Open(target_)).GetTable("t")).Count()), 100000);
}

TEST_F(TransferCommandsTest, ASignalDuringAnExportLeavesTheOldFile) {
  ASSERT_EQ(Hotrow({"import", "t", WriteLargeNpy("large.npy", 40000, 256)}).status, 0);
  const std::set<std::string> names = NamesIn(files_.path());
  const std::string old_file = ReadFile(csv_);
  for (const int signal : {SIGTERM, SIGHUP}) {
    const auto inherited = std::signal(signal, SIG_DFL);  // Under nohup it is ignored.
    const std::unique_ptr<Process> process = StopMidway({"export", "t", csv_}, "wchar:");
    std::signal(signal, inherited);
    process->Signal(signal);
    process->Signal(SIGCONT);
    EXPECT_TRUE(Refused(OutcomeOfProcess(*process), 1, "interrupted"));
    EXPECT_EQ(NamesIn(files_.path()), names);
  }
  StopMidway({"export", "t", csv_}, "wchar:").reset();
  EXPECT_EQ(ReadFile(csv_), old_file);
}

TEST_F(TransferCommandsTest, MemoryDoesNotGrowWithTheFile) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer has memory of its own";
  constexpr uint64_t kBudget = 12 * kMiB;
  const std::string large = WriteLargeNpy("large.npy", 10 * kBudget / 1024, 256);
  const Words commands[] = {{"import", "t", large},
                            {"export", "t", files_ / "b.csv"},
                            {"import", "t", files_ / "b.csv", "--replace"},
                            {"export", "t", files_ / "b.safetensors"}};
  for (Words words : commands) {
    words.insert(words.begin(), {HotrowProgram(), "--store", target_});
    words.insert(words.end(), {"--memory", std::to_string(kBudget)});
    Process process(words);
    EXPECT_LT(PeakBytesUntilExit(process), kBudget * 11 / 10 + 64 * kMiB) << words[3] << words[5];
    EXPECT_EQ(process.Wait(), 0) << process.err();
  }
}

}  // namespace
}  // namespace hotrow::test
