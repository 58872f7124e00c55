#include "server/storage/deferred_reads.h"

#include <fstream>
#include <set>

#include "tests/server/engine_fixture.h"

namespace hotrow::test {
namespace {

TEST(DeferredReads, StayWithinTheirAllowanceAndAllGetTheirBytes) {
  constexpr size_t kLookups = 200;
  constexpr size_t kBlockBytes = 16 * kKiB;
  constexpr size_t kBlocksAllowed = 10;
  const TempDir folder;
  const std::string path = folder.path() + "/blocks";
  const auto block = [](size_t i) { return std::string(kBlockBytes, static_cast<char>(i)); };
  std::ofstream out(path);
  for (size_t i = 0; i < kLookups; ++i) out << block(i);
  out.close();
  const std::unique_ptr<storage::ReadRing> ring = storage::ReadRing::Create();
  if (ring == nullptr || !storage::AllowsDirectIo(path)) {
    GTEST_SKIP() << "it needs io_uring and direct I/O";
  }
  std::unique_ptr<rocksdb::FSRandomAccessFile> file;
  ASSERT_TRUE(storage::WithDeferrableReads(rocksdb::FileSystem::Default(), /*direct_io=*/true)
                  ->NewRandomAccessFile(path, {}, &file, nullptr)
                  .ok());

  std::set<size_t> waiting;
  std::set<size_t> answered;
  size_t most_waiting = 0;
  size_t read_alone = 0;
  const auto run = [&](size_t i) {
    std::string bytes(kBlockBytes, '?');
    rocksdb::Slice result;
    if (file->Read(i * kBlockBytes, kBlockBytes, {}, &result, bytes.data(), nullptr).IsBusy()) {
      waiting.insert(i);
      most_waiting = std::max(most_waiting, waiting.size());
    } else {
      read_alone += 1 - waiting.erase(i);
      if (result.ToStringView() == block(i)) answered.insert(i);
    }
    return absl::OkStatus();
  };
  const auto never_finish = [](size_t, std::string_view) { return false; };
  storage::ReadAllowance allowance(kBlocksAllowed * kBlockBytes);
  ASSERT_OK(ring->Run({kLookups, run, never_finish}, allowance));
  EXPECT_EQ(answered.size(), kLookups);
  EXPECT_EQ(most_waiting, kBlocksAllowed + 1);  // The last one waits for memory.
  EXPECT_EQ(read_alone, 0U);
  EXPECT_TRUE(allowance.Take(kBlocksAllowed * kBlockBytes)) << "not all of it was given back";

  answered.clear();
  ASSERT_OK(ring->Run({kLookups, run, never_finish}, allowance));
  EXPECT_EQ(answered.size(), kLookups);
  EXPECT_EQ(read_alone, kLookups) << "others hold all of the allowance";
}

}  // namespace
}  // namespace hotrow::test
