// Saving a cache's keys, and preloading another cache with them, on every device.

#include <filesystem>
#include <fstream>
#include <iterator>

#include "tests/cuda/served_tables.h"

namespace hotrow::test {
namespace {

using WarmStartTest = ServedTest;
HOTROW_TEST_ON(WarmStartTest, AllDevices());

TEST_P(WarmStartTest, ANewCacheHitsAtOnceWithTheRowsOfToday) {
  const Table a = FilledTable("a", 4);
  const Table b = FilledTable("b", 9, Dtype::kInt8);
  const std::string path = dir_ / "hot";
  {
    const Cache old = CacheOf({"a", "b"});
    MissesOf(old, a, ExtremeKeys());
    MissesOf(old, b, KeyRange(50, 100));
    EXPECT_EQ(Must(old.SaveHotKeys(path)), 106);
  }
  ASSERT_OK(a.Assign(ExtremeKeys(), RandomValues(24, 7)));
  const Cache cache = CacheOf({"a", "b"});
  EXPECT_EQ(Must(cache.Preload(path)), 106);
  EXPECT_EQ(MissesOf(cache, a, ExtremeKeys()) + MissesOf(cache, b, KeyRange(50, 100)), 0);

  EXPECT_EQ(Must(CacheOf({"b"}).Preload(path)), 100);
  FilledTable("c", 4);
  EXPECT_TRUE(Fails(CacheOf({"c"}).Preload(path), absl::StatusCode::kInvalidArgument,
                    "all of other tables"));
  EXPECT_EQ(Must(CacheOf({"c"}).SaveHotKeys(path)), 0);
  EXPECT_EQ(Must(cache.Preload(path)), 0);
}

TEST_P(WarmStartTest, ASmallerCacheTakesTheHottestAndStopsWhenFull) {
  const Table table = FilledTable("t", 16);
  const std::vector<Key> hottest = KeyRange(7000, 300);
  const Cache old = CacheOf({"t"}, 4 * kMiB);
  MissesOf(old, table, KeyRange(0, 10000));
  for (int round = 0; round < 3; ++round) MissesOf(old, table, hottest);
  ASSERT_OK(old.SaveHotKeys(dir_ / "hot"));

  // The ranking outlives a worker that serves nothing.
  const Cache idle = CacheOf({"t"}, 4 * kMiB);
  ASSERT_OK(idle.Preload(dir_ / "hot"));
  ASSERT_OK(idle.SaveHotKeys(dir_ / "hot"));

  const Cache cache = CacheOf({"t"}, 64 * kKiB);  // About 650 rows.
  EXPECT_LT(Must(cache.Preload(dir_ / "hot")), 5000);
  EXPECT_GT(cache.stats().rows, 500);
  EXPECT_LE(MissesOf(cache, table, hottest), 15);
}

TEST_P(WarmStartTest, ABadFileIsNamedAndLoadsNothing) {
  const Table table = FilledTable("t", 1);
  const std::string path = dir_ / "hot";
  const Cache old = CacheOf({"t"});
  MissesOf(old, table, {1, 2});
  ASSERT_OK(old.SaveHotKeys(path));
  std::ifstream saved(path, std::ios::binary);
  const std::string whole(std::istreambuf_iterator<char>(saved), {});

  const Cache cache = CacheOf({"t"});
  const auto preload = [&](const std::string& bytes) {
    std::ofstream(path, std::ios::binary) << bytes;
    return cache.Preload(path);
  };
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string damaged = whole;
    damaged[at] ^= 0x40;
    EXPECT_THAT(std::string(preload(damaged).status().message()), ::testing::HasSubstr(path)) << at;
    EXPECT_THAT(std::string(preload(whole.substr(0, at)).status().message()),
                ::testing::HasSubstr(path))
        << at;
  }
  using absl::StatusCode;
  EXPECT_TRUE(
      Fails(preload("1\r\n2\r\n"), StatusCode::kInvalidArgument, "is not a file of hot keys"));
  EXPECT_TRUE(Fails(preload(whole.substr(0, 20)), StatusCode::kDataLoss,
                    "cut short in the group at byte 8"));
  EXPECT_TRUE(Fails(cache.Preload(dir_ / "absent"), StatusCode::kNotFound, "absent"));
  EXPECT_TRUE(Fails(cache.Preload(dir_.path()), StatusCode::kFailedPrecondition, "directory"));
  EXPECT_EQ(cache.stats().rows, 0);
  EXPECT_EQ(Must(preload(whole)), 2);
}

TEST_P(WarmStartTest, ASaveThatFailsLeavesNothingBehind) {
  FilledTable("t", 1);
  const Cache cache = CacheOf({"t"});
  std::filesystem::create_directories(dir_ / "saves/taken");
  EXPECT_TRUE(
      Fails(cache.SaveHotKeys(dir_ / "absent/hot"), absl::StatusCode::kNotFound, "absent/hot"));
  EXPECT_FALSE(cache.SaveHotKeys(dir_ / "saves/taken").ok());
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(dir_ / "saves"), {}), 1);
}

}  // namespace
}  // namespace hotrow::test
