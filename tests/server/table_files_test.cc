// What we assume of RocksDB's table files, held against files that it has written.

#include <rocksdb/sst_file_reader.h>
#include <rocksdb/sst_file_writer.h>

#include "server/storage/data_block.h"
#include "server/storage/page_blocks.h"
#include "server/storage/rocksdb_options.h"
#include "tests/server/engine_fixture.h"
#include "tests/support/files.h"

namespace hotrow::test {
namespace {

using storage::kPageBytes;

storage::RowKey NthKey(uint64_t n) { return {storage::Shard{1}, 2, n << 44 | 5}; }

class TableFiles : public ::testing::Test {
 protected:
  // Writes `rows` rows, of which every seventh is an erasure, and returns the file.
  std::string Write(size_t rows, size_t row_bytes) const {
    rocksdb::SstFileWriter writer({}, options_);
    EXPECT_TRUE(writer.Open(path_).ok());
    for (size_t n = 0; n < rows; ++n) {
      const std::string row(row_bytes, static_cast<char>(n));
      EXPECT_TRUE(
          (n % 7 == 6 ? writer.Delete(NthKey(n).slice()) : writer.Put(NthKey(n).slice(), row))
              .ok());
    }
    EXPECT_TRUE(writer.Finish().ok());
    return test::ReadFile(path_);
  }

  rocksdb::TableProperties Properties() const {
    rocksdb::SstFileReader reader(options_);
    EXPECT_TRUE(reader.Open(path_).ok());
    return *reader.GetTableProperties();
  }

  const TempDir directory_;
  const std::string path_ = directory_ / "table.sst";
  const rocksdb::Options options_ =
      storage::MakeRocksDbOptions(storage::MakeBlockCache(kMiB), kMiB, false);
};

TEST_F(TableFiles, ABlockOfNarrowRowsIsExactlyOnePage) {
  for (const size_t row_bytes : {4, 20, 127, 128, 256, 512}) {
    Write(3000, row_bytes);
    const rocksdb::TableProperties properties = Properties();
    EXPECT_EQ(properties.data_size, properties.num_data_blocks * kPageBytes) << row_bytes;
  }
}

TEST_F(TableFiles, PaddingTakesAtMostAQuarter) {
  for (const size_t row_bytes : {1024, 1540, 2048, 4096, 8196, 65536}) {
    Write(350, row_bytes);
    EXPECT_LE(Properties().data_size * 3 / 4, 300 * (row_bytes + 40) + kPageBytes) << row_bytes;
  }
}

TEST_F(TableFiles, TheShortCutTakesOnlyIntactValues) {
  const std::string file = Write(10, 256);
  std::string block = file.substr(0, kPageBytes);
  while (!block.empty() && !storage::FindInDataBlock(block, NthKey(0))) block.pop_back();
  ASSERT_FALSE(block.empty()) << "the short cut no longer understands RocksDB's blocks";

  EXPECT_EQ(storage::FindInDataBlock(block, NthKey(9)), std::string(256, 9));
  EXPECT_FALSE(storage::FindInDataBlock(block, NthKey(6))) << "erased";
  EXPECT_FALSE(storage::FindInDataBlock(block, NthKey(10))) << "absent";
  for (char& byte : block) {
    byte ^= 1;
    ASSERT_FALSE(storage::FindInDataBlock(block, NthKey(9)));
    byte ^= 1;
  }
}

}  // namespace
}  // namespace hotrow::test
