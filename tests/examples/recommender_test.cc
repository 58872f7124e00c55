#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "examples/recommender/ratings.h"
#include "examples/recommender/snapshot.h"
#include "tests/support/process.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace recommender {
namespace {

namespace fs = std::filesystem;
using hotrow::test::Fails;
using hotrow::test::HotrowProgram;
using hotrow::test::Process;
using ::testing::HasSubstr;

double NumberAfter(const std::string& text, const std::string& label) {
  const size_t at = text.rfind(label);
  if (at == std::string::npos) throw std::runtime_error("no " + label + " in: " + text);
  return std::stod(text.substr(at + label.size()));
}

// Every test also checks that the demo leaves nothing in its $TMPDIR.
class Demo : public ::testing::Test {
 protected:
  void TearDown() override { EXPECT_TRUE(fs::is_empty(temp_.path())); }

  Process Start(std::vector<std::string> arguments) const {
    arguments.insert(arguments.begin(), program_);
    return Process(arguments, {"TMPDIR=" + temp_.path()});
  }

  // Runs it to a successful end.
  std::string Output(const std::vector<std::string>& arguments) const {
    Process demo = Start(arguments);
    EXPECT_EQ(demo.Wait(), 0) << demo.err();
    return demo.out();
  }

  // 2,000 generated ratings, multiplied by `scale`, and one by the user "once".
  std::string SmallFile(double scale = 1) const {
    std::vector<Rating> ratings = GenerateRatings();
    ratings.resize(2000);
    std::ofstream file(files_ / "ratings.csv");
    file << "once,0," << 5 * scale << "\n";
    for (const Rating& rating : ratings) {
      file << rating.user << "," << rating.item << "," << rating.value * scale << "\n";
    }
    return files_ / "ratings.csv";
  }

  // Makes the demo run a shell command just before the n-th start of its server. In it, $hotrow is
  // the real program and $3 the store's directory.
  void BeforeServerStart(int n, const std::string& command) {
    fs::copy_file(program_, files_ / "recommender");
    program_ = files_ / "recommender";
    std::ofstream(files_ / "hotrow")
        << "#!/bin/sh\nhotrow='" << HotrowProgram() << "'\necho $$ >>\"$0.pids\"\n"
        << "if [ $(wc -l <\"$0.pids\") = " << n << " ]; then " << command << " >&2; fi\n"
        << "exec \"$hotrow\" \"$@\"\n";
    fs::permissions(files_ / "hotrow", fs::perms::owner_all);
  }

  hotrow::test::TempDir temp_;
  hotrow::test::TempDir files_;
  std::string program_ = fs::path(HotrowProgram()).replace_filename("recommender");
};

TEST_F(Demo, LearnsGeneratedRatingsThroughEveryTier) {
  const std::string out = Output({"--verify"});
  EXPECT_THAT(out, HasSubstr("Generated"));
  EXPECT_THAT(out, HasSubstr("nothing was lost"));
  EXPECT_THAT(out, HasSubstr("update delay: median "));
  EXPECT_THAT(out, HasSubstr("agree with the reference"));
  EXPECT_LT(NumberAfter(out, "held-out RMSE: "), 0.85 * NumberAfter(out, "the mean: "));
  for (const char* figure :
       {"worker cache ", "host memory ", "SSD ", "unknown ", "serving ", "ms; "}) {
    EXPECT_GT(NumberAfter(out, figure), 0) << figure;
  }
}

TEST_F(Demo, MeetsItsTargetOnMovieTweetings) {
  const std::string path = HOTROW_SOURCE_DIR "/../shared/data/movietweetings/ratings.dat";
  if (!fs::exists(path)) GTEST_SKIP() << path << " is absent";
  const std::string out = Output({"--verify", "--data", path});
  EXPECT_LE(NumberAfter(out, "held-out RMSE: "), 1.62);
  EXPECT_EQ(NumberAfter(out, "the mean: "), 1.895);
  EXPECT_GT(NumberAfter(out, "SSD "), 0);
}

TEST_F(Demo, SynchronousWorkersAgreeWithTheReference) {
  const std::string out = Output({"--verify", "--workers", "3", "--data", SmallFile()});
  EXPECT_THAT(out, HasSubstr("Training synchronously on 3 workers"));
  EXPECT_THAT(out, HasSubstr("agree with the reference"));
  EXPECT_GT(NumberAfter(out, "misses, "), 0);
}

TEST_F(Demo, AsynchronousWorkersLearnToo) {
  EXPECT_THAT(Output({"--verify", "--async", "--data", SmallFile()}),
              HasSubstr("agree with the reference"));
  const std::string out = Output({"--async", "--workers", "2"});
  EXPECT_LT(NumberAfter(out, "held-out RMSE: "), 0.85 * NumberAfter(out, "the mean: "));
  EXPECT_EQ(Start({"--async", "--workers", "2", "--verify"}).Wait(), 2);
}

TEST_F(Demo, LearnsAlikeOnAnyScale) {
  const double rmse = NumberAfter(Output({"--data", SmallFile(0.1)}), "held-out RMSE: ");
  EXPECT_NEAR(NumberAfter(Output({"--data", SmallFile(10)}), "held-out RMSE: "), 100 * rmse, 0.1);
}

TEST_F(Demo, VerifyFailsWhenTheServerStepsWrongly) {
  // The second start is the one in mid-training.
  BeforeServerStart(2, "\"$hotrow\" table alter items --lr 0.101 --store \"$3\"");
  Process demo = Start({"--verify", "--async", "--data", SmallFile()});
  EXPECT_EQ(demo.Wait(), 1);
  EXPECT_THAT(demo.err(), HasSubstr("the reference disagrees: row "));
}

TEST_F(Demo, FailsWhenARestartLosesARow) {
  BeforeServerStart(3, "\"$hotrow\" erase users once --text --store \"$3\"");
  Process demo = Start({"--data", SmallFile()});
  EXPECT_EQ(demo.Wait(), 1);
  EXPECT_THAT(demo.err(),
              HasSubstr("the restart lost data: row " + std::to_string(hotrow::TextKey("once"))));
}

TEST_F(Demo, FailsWhenTheServerDoesNotStart) {
  BeforeServerStart(1, "exit 1");
  Process demo = Start({"--data", SmallFile()});
  EXPECT_EQ(demo.Wait(), 1);
  EXPECT_THAT(demo.err(), HasSubstr("the server did not start"));
}

TEST_F(Demo, TakesItsServerAlongOnCtrlC) {
  BeforeServerStart(1, "true");
  Process demo = Start({"--workers", "2"});
  while (demo.Running() && demo.out().find("Training") == std::string::npos) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  demo.Signal(SIGINT);
  EXPECT_EQ(demo.Wait(), 128 + SIGINT);
  std::string server_pid;
  ASSERT_TRUE(std::ifstream(files_ / "hotrow.pids") >> server_pid);
  EXPECT_FALSE(fs::exists("/proc/" + server_pid));
}

TEST_F(Demo, RefusesBadArgumentsBeforeItBuilds) {
  program_ = HOTROW_SOURCE_DIR "/scripts/demo";
  EXPECT_EQ(Start({"--veryfi"}).Wait(), 2);
  EXPECT_EQ(Start({"--data"}).Wait(), 2);
  EXPECT_EQ(Start({"--workers", "0"}).Wait(), 2);
  Process demo = Start({"--data", files_ / "absent.csv"});
  EXPECT_EQ(demo.Wait(), 1);
  EXPECT_THAT(demo.err(), HasSubstr("there is no ratings file"));
}

TEST(CompareSnapshots, SeesStateNanAndSurplusRows) {
  const Snapshot::key_type id = {"users", 1};
  const Snapshot expected = {{id, {}}};
  const auto differs = [&](const Snapshot& actual, const std::string& text) {
    return Fails(CompareSnapshots(expected, actual, 1e-5), absl::StatusCode::kDataLoss, text);
  };
  EXPECT_OK(CompareSnapshots(expected, {{id, {.values = {1e-6}}}}, 1e-5));
  EXPECT_TRUE(differs({{id, {.squared_gradients = {0, 1e-4}}}}, "column 1 of its state"));
  EXPECT_TRUE(differs({{id, {.values = {NAN}}}}, "has nan"));
  EXPECT_TRUE(differs({{id, {}}, {{"items", 1}, {}}}, "should not exist"));
}

}  // namespace
}  // namespace recommender
