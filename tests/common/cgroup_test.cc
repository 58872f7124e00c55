#include "common/cgroup.h"

#include "common/status.h"
#include "hotrow/size.h"
#include "tests/support/files.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace hotrow::test {
namespace {

// The files that the kernel shows, in a folder.
class CgroupTest : public ::testing::Test {
 protected:
  void Put(const std::string& name, const std::string& text) {
    std::filesystem::create_directories(std::filesystem::path(dir_ / name).parent_path());
    WriteFile(dir_ / name, text + "\n");
  }

  void Mount(std::string_view root, const std::string& point, std::string_view kind) {
    mounts_ +=
        fmt::format("37 36 0:33 {} {} rw,relatime shared:9 - {}\n", root, dir_ / point, kind);
    Put("mountinfo", mounts_);
  }

  using Pair = std::pair<uint64_t, uint64_t>;
  Pair Limits() const {
    const CgroupLimits limits = ReadCgroupLimits(dir_.path());
    return {limits.cores, limits.memory_bytes};
  }

  static constexpr Pair kUnlimited = {CgroupLimits::kNone, CgroupLimits::kNone};
  TempDir dir_;
  std::string mounts_;
};

TEST_F(CgroupTest, Version2TakesTheTightestOfTheGroupAndItsAncestors) {
  EXPECT_EQ(Limits(), kUnlimited);
  Mount("/", "with\\040space", "cgroup2 cgroup2 rw,nsdelegate");
  Put("cgroup", "0::/pod/app:1");
  Put("with space/pod/app:1/cpu.max", "max 100000");
  Put("with space/pod/app:1/memory.max", "max");
  Put("with space/other/memory.max", "4096");
  EXPECT_EQ(Limits(), kUnlimited);

  Put("with space/pod/cpu.max", "250000 100000");
  Put("with space/pod/memory.max", "2147483648");
  EXPECT_EQ(Limits(), Pair(3, 2 * kGiB));
  Put("with space/pod/app:1/cpu.max", "10000 100000");
  Put("with space/pod/app:1/memory.max", "4294967296");
  EXPECT_EQ(Limits(), Pair(1, 2 * kGiB));
}

TEST_F(CgroupTest, AContainerSeesItsOwnGroupAsTheRoot) {
  Mount("/", "fs", "cgroup2 cgroup rw");
  Put("cgroup", "0::/");
  Put("fs/cpu.max", "200000 100000");
  Put("fs/memory.max", "1073741824");
  EXPECT_EQ(Limits(), Pair(2, kGiB));
  Put("cgroup", "0::/../outside");
  EXPECT_EQ(Limits(), kUnlimited);
}

TEST_F(CgroupTest, Version1HasAHierarchyForEachController) {
  Mount("/docker/abc", "cpu,cpuacct", "cgroup cgroup rw,cpu,cpuacct");
  Mount("/docker/abc", "memory", "cgroup cgroup rw,memory");
  Mount("/docker/other", "foreign", "cgroup cgroup rw,memory");
  Mount("/", "unified", "cgroup2 cgroup2 rw");
  Put("cgroup", "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n1:name=systemd:/\n0::/");
  Put("cpu,cpuacct/cpu.cfs_quota_us", "-1");
  Put("cpu,cpuacct/cpu.cfs_period_us", "100000");
  Put("memory/memory.limit_in_bytes", "9223372036854771712");
  Put("foreign/memory.limit_in_bytes", "4096");
  EXPECT_EQ(Limits(), kUnlimited);

  Put("cpu,cpuacct/cpu.cfs_quota_us", "200000");
  Put("memory/memory.limit_in_bytes", "2147483648");
  EXPECT_EQ(Limits(), Pair(2, 2 * kGiB));
  Put("memory/memory.stat", "cache 4096\nhierarchical_memory_limit 1073741824\ntotal_cache 8192");
  EXPECT_EQ(Limits(), Pair(2, kGiB));
}

TEST(CgroupBudget, TheDefaultFitsAndWhatWouldBeKilledIsRefused) {
  EXPECT_EQ(DefaultBudgetWithin({}), kGiB);
  EXPECT_OK(CheckBudgetFits("it", UINT64_MAX, {}));
  for (const uint64_t limit : {32 * kMiB, 128 * kMiB, kGiB, 64 * kGiB}) {
    const CgroupLimits limits = {.memory_bytes = limit};
    EXPECT_OK(CheckBudgetFits("it", DefaultBudgetWithin(limits), limits));
  }
  const CgroupLimits small = {.memory_bytes = kGiB};
  EXPECT_OK(CheckBudgetFits("it", 872 * kMiB, small));
  EXPECT_TRUE(Fails(CheckBudgetFits("it", 873 * kMiB, small), absl::StatusCode::kInvalidArgument,
                    "has 1 GiB of memory: choose at most 872 MiB"));
}

}  // namespace
}  // namespace hotrow::test
