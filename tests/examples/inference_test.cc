#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/support/process.h"
#include "tests/support/temp_dir.h"

namespace hotrow::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

Process StartInference(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(),
                   std::filesystem::path(HotrowProgram()).replace_filename("inference"));
  return Process(arguments);
}

// Waits for more output that matches, or for the process to end.
bool ComesToSay(Process& process, const std::string& pattern) {
  for (const size_t old = process.out().size(); process.Running();) {
    if (::testing::Value(process.out().substr(old), ContainsRegex(pattern))) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  return false;
}

TEST(InferenceExample, FollowsUpdatesAnswersThroughAnOutageAndStartsWarm) {
  const TempDir dir;
  ServerProcess server(dir / "store", {"--memory", "32MiB"});
  Process publisher = StartInference({"publish", server.target(), "100"});
  ASSERT_TRUE(ComesToSay(publisher, "published")) << publisher.err();
  {
    Process worker = StartInference({"serve", server.target(), "100"});
    ASSERT_TRUE(ComesToSay(worker, "answered [1-9].*refreshed [1-9]")) << worker.err();
    server.Kill();
    ASSERT_TRUE(ComesToSay(worker, "answered [1-9][^\n]*stale [1-9][0-9]*, masked [1-9]"))
        << worker.err();
    server.Start();
    ASSERT_TRUE(ComesToSay(worker, "refreshed [1-9]")) << worker.err();
  }
  for (const char* const loaded : {"Preloaded 0 keys", "Preloaded [1-9]"}) {
    Process worker = StartInference({"serve", server.target(), "0.5", dir / "hot"});
    ASSERT_EQ(worker.Wait(), 0) << worker.err();
    EXPECT_THAT(worker.out(), ContainsRegex(loaded));
  }

  std::ofstream(dir / "notes") << "not keys";
  Process mistaken = StartInference({"serve", server.target(), "0", dir / "notes"});
  EXPECT_EQ(mistaken.Wait(), 1);
  EXPECT_THAT(mistaken.err(), HasSubstr("is not a file of hot keys"));
  EXPECT_EQ(std::filesystem::file_size(dir / "notes"), 8);
}

TEST(InferenceExample, NamesWhatIsWrong) {
  const TempDir dir;
  EXPECT_EQ(StartInference({"serve"}).Wait(), 2);
  EXPECT_EQ(StartInference({"serve", dir.path(), "soon"}).Wait(), 2);
  Process unpublished = StartInference({"serve", dir.path(), "1"});
  EXPECT_EQ(unpublished.Wait(), 1);
  EXPECT_THAT(unpublished.err(), HasSubstr("example.users"));
}

}  // namespace
}  // namespace hotrow::test
