// Which NCCL is taken. A library stays loaded, so each choice is made in a process of its own.

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>

#include "client/cuda/train/nccl_api.h"

#ifdef HOTROW_HAS_NCCL_H
#include <nccl.h>
#endif

namespace hotrow::test {
namespace {

using gpu::train::Nccl;

[[noreturn]] void ReportChoice(const char* already_loaded) {
  if (already_loaded != nullptr && dlopen(already_loaded, RTLD_NOW | RTLD_LOCAL) == nullptr) {
    std::_Exit(1);
  }
  const absl::StatusOr<Nccl> nccl = gpu::train::LoadNccl();
  std::cerr << (nccl.ok() ? "took " + nccl->library : nccl.status().ToString()) << std::endl;
  std::_Exit(0);
}

class NcclLibraryDeathTest : public ::testing::Test {
 protected:
  // The child runs the program anew, and so reads the path.
  static void SetLibraryPath(const std::string& folder) {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    setenv("LD_LIBRARY_PATH", folder.c_str(), 1);
  }

  void SetUp() override { SetLibraryPath(std::filesystem::path(INSTALLED_NCCL).parent_path()); }
};

TEST_F(NcclLibraryDeathTest, TheInstalledOneIsLoadedIfTheProcessHasNone) {
  EXPECT_EXIT(ReportChoice(nullptr), ::testing::ExitedWithCode(0),
              "took .*/mock_nccl/libnccl.so.2");
}

TEST_F(NcclLibraryDeathTest, OneThatIsLoadedComesFirstThoughItIsLocalAndRenamed) {
  EXPECT_EXIT(ReportChoice(WHEEL_NCCL), ::testing::ExitedWithCode(0),
              "took .*/libnccl-0a1b2c3d.so");
}

TEST_F(NcclLibraryDeathTest, OneThatIsTooOldIsNamed) {
  EXPECT_EXIT(ReportChoice(OLD_NCCL), ::testing::ExitedWithCode(0),
              "libnccl-old.so is NCCL 2.7, but hotrow needs 2.14 or later");
}

TEST_F(NcclLibraryDeathTest, IfNoneCanBeLoadedTheErrorSaysWhatToDo) {
  // A damaged file ends the loader's search, so this holds on a machine that has NCCL.
  const std::filesystem::path folder =
      std::filesystem::path(INSTALLED_NCCL).parent_path() / "damaged";
  std::filesystem::create_directories(folder);
  std::ofstream(folder / "libnccl.so.2") << "no library";
  SetLibraryPath(folder);
  EXPECT_EXIT(ReportChoice(nullptr), ::testing::ExitedWithCode(0),
              "needs NCCL, which could not be loaded .*libnccl.so.2.*LD_LIBRARY_PATH");
}

#ifdef HOTROW_HAS_NCCL_H
TEST(NcclLibraryTest, OurDeclarationsAgreeWithTheHeader) {
  const ncclConfig_t theirs = NCCL_CONFIG_INITIALIZER;
  EXPECT_EQ(Nccl::Config().magic, theirs.magic);
  EXPECT_EQ(Nccl::Config().next_field, NCCL_CONFIG_UNDEF_INT);
  EXPECT_EQ(offsetof(Nccl::Config, version), offsetof(ncclConfig_t, version));
  EXPECT_EQ(offsetof(Nccl::Config, blocking), offsetof(ncclConfig_t, blocking));
  EXPECT_EQ(sizeof(Nccl::UniqueId), sizeof(ncclUniqueId));
  EXPECT_EQ(sizeof(Nccl::Result), sizeof(ncclResult_t));
  EXPECT_EQ(Nccl::kLeastVersion, NCCL_VERSION(2, 14, 0));
  EXPECT_EQ(Nccl::kSuccess, ncclSuccess);
  EXPECT_EQ(Nccl::kRemoteError, ncclRemoteError);
  EXPECT_EQ(Nccl::kInProgress, ncclInProgress);
  EXPECT_EQ(Nccl::kUint8, ncclUint8);
}
#endif

}  // namespace
}  // namespace hotrow::test
