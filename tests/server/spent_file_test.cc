#include "server/storage/spent_file.h"

#include <filesystem>
#include <fstream>

#include "tests/server/engine_fixture.h"

namespace hotrow::test {
namespace {

class SpentFiles : public ::testing::Test {
 protected:
  static constexpr uint64_t kBytes = 100 * kMiB;

  SpentFiles() {
    std::ofstream(path_) << "x";
    std::filesystem::resize_file(path_, kBytes);
  }

  const TempDir folder_;
  const storage::Directory directory_{rocksdb::FileSystem::Default(), folder_.path()};
  const std::string path_ = directory_.PathOf("old");
  storage::SpentFile spent_;
};

TEST_F(SpentFiles, LoseTheirNameAtOnceAndTheirSpaceAheadOfTheLog) {
  std::ifstream witness(path_);
  const auto size = [&]() -> uint64_t { return witness.seekg(0, std::ios::end).tellg(); };
  ASSERT_OK(spent_.Delete(directory_, "old", kBytes));
  EXPECT_FALSE(std::filesystem::exists(path_));
  EXPECT_EQ(size(), kBytes);
  spent_.Shrink(40 * kMiB);
  EXPECT_TRUE(spent_.held());
  EXPECT_LT(size(), 60 * kMiB);
  spent_.Shrink(kBytes);
  EXPECT_FALSE(spent_.held());
}

TEST_F(SpentFiles, StayWholeInACopyMadeOfLinks) {
  const std::string copy = directory_.PathOf("copy");
  std::filesystem::create_hard_link(path_, copy);
  ASSERT_OK(spent_.Delete(directory_, "old", kBytes));
  spent_.Shrink(40 * kMiB);
  EXPECT_FALSE(std::filesystem::exists(path_));
  EXPECT_EQ(std::filesystem::file_size(copy), kBytes);
}

}  // namespace
}  // namespace hotrow::test
