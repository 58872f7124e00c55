// Directories that are not as the store left them.

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "tests/server/engine_fixture.h"

namespace hotrow::test {
namespace {

namespace fs = std::filesystem;

constexpr auto kDataLoss = absl::StatusCode::kDataLoss;
constexpr auto kRefused = absl::StatusCode::kFailedPrecondition;

std::string ReadFile(const fs::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

void WriteFile(const fs::path& path, const std::string& contents) {
  std::ofstream(path, std::ios::binary) << contents;
}

void FlipBit(const fs::path& path, size_t offset) {
  std::string contents = ReadFile(path);
  contents.at(offset) ^= 0x10;
  WriteFile(path, contents);
}

class DamagedFiles : public ::testing::Test {
 protected:
  // The largest file in a folder of the store with this extension.
  fs::path Largest(const std::string& folder, const std::string& extension) const {
    fs::path largest;
    for (const fs::directory_entry& entry : fs::directory_iterator(directory_ / folder)) {
      if (entry.path().extension() != extension) continue;
      if (largest.empty() || entry.file_size() > fs::file_size(largest)) largest = entry.path();
    }
    return largest;
  }

  // Leaves three increments of keys_ in the log alone.
  fs::path CrashWithLog() {
    store_.Open();
    for (int i = 0; i < 3; ++i) EXPECT_OK(store_.Increment(keys_));
    store_.engine.reset();
    return Largest("log", ".log");
  }

  const TempDir directory_;
  CounterStore store_{directory_.path()};
  const std::vector<Key> keys_ = {7};
};

TEST_F(DamagedFiles, ADirectoryInUseIsRefusedUnderAnyName) {
  store_.Open();
  const TempDir elsewhere;
  fs::create_directory_symlink(directory_.path(), elsewhere / "link");
  for (const std::string& name : {directory_.path(), directory_ / "", elsewhere / "link"}) {
    EXPECT_TRUE(Fails(CounterStore(name).TryOpen(), kRefused, "is in use"));
  }
  EXPECT_OK(store_.Increment(keys_));
}

TEST_F(DamagedFiles, ANewerFormatIsRefusedAndLeftAlone) {
  const fs::path log = CrashWithLog();
  std::string catalog = ReadFile(directory_ / "CATALOG");
  ASSERT_TRUE(catalog.starts_with("hotrow format 1 "));
  catalog[14] = '2';
  WriteFile(directory_ / "CATALOG", catalog);
  const std::string log_before = ReadFile(log);
  EXPECT_TRUE(Fails(store_.TryOpen(), kRefused, "newer version of hotrow: it has format 2"));
  EXPECT_EQ(ReadFile(directory_ / "CATALOG"), catalog);
  EXPECT_EQ(ReadFile(log), log_before);
}

TEST_F(DamagedFiles, AnyFlippedBitInTheCatalogIsFound) {
  CrashWithLog();
  const std::string path = directory_ / "CATALOG";
  for (size_t offset = 0; offset < fs::file_size(path); ++offset) {
    FlipBit(path, offset);
    ASSERT_TRUE(Fails(store_.TryOpen(), kDataLoss, "CATALOG\" is corrupt")) << offset;
    FlipBit(path, offset);
  }
  store_.Open();
  EXPECT_EQ(Must(store_.Read(keys_))[0], 3);
}

TEST_F(DamagedFiles, MissingPartsAreNotTakenForAnEmptyStore) {
  const fs::path log = CrashWithLog();
  for (const std::string& path : {directory_ / "CATALOG", directory_ / "rows", directory_ / "log",
                                  directory_ / "rows/CURRENT", log.string()}) {
    fs::rename(path, directory_ / "aside");
    EXPECT_FALSE(store_.TryOpen().ok()) << path;
    fs::remove_all(path);
    fs::rename(directory_ / "aside", path);
  }
  store_.Open();
  EXPECT_EQ(Must(store_.Read(keys_))[0], 3);
}

TEST_F(DamagedFiles, AFlippedBitInTheLogIsAnErrorThatNamesTheFile) {
  const fs::path log = CrashWithLog();
  for (size_t offset = 0; offset < fs::file_size(log); offset += 17) {
    FlipBit(log, offset);
    const absl::Status status = store_.TryOpen();
    ASSERT_TRUE(Fails(status, kDataLoss, log.filename().string() + "\" is corrupt")) << offset;
    FlipBit(log, offset);
  }
  store_.Open();
  EXPECT_EQ(Must(store_.Read(keys_))[0], 3);
}

TEST_F(DamagedFiles, ASyncedLogIsCheckedEvenAfterTheMachineRestarted) {
  store_.options.durability = Durability::kSync;
  store_.options.boot_id = 1;
  const fs::path log = CrashWithLog();
  FlipBit(log, fs::file_size(log) / 2);
  store_.options.boot_id = 2;
  EXPECT_TRUE(Fails(store_.TryOpen(), kDataLoss, "record 2, at byte"));
}

TEST_F(DamagedFiles, ARecordCutShortByACrashIsDropped) {
  const fs::path log = CrashWithLog();
  fs::resize_file(log, fs::file_size(log) - 5);
  store_.Open();
  EXPECT_EQ(Must(store_.Read(keys_))[0], 2);
  ASSERT_OK(store_.Increment(keys_));
  store_.Open();
  EXPECT_EQ(Must(store_.Read(keys_))[0], 3);
}

TEST_F(DamagedFiles, AGapInTheLogIsAnError) {
  const fs::path log = CrashWithLog();
  store_.Open();
  ASSERT_OK(store_.Increment(keys_));
  store_.engine.reset();
  fs::resize_file(log, fs::file_size(log) - 5);
  EXPECT_TRUE(Fails(store_.TryOpen(), kDataLoss, "is missing"));
}

TEST_F(DamagedFiles, TheNewestLogFileIsMissed) {
  CrashWithLog();
  store_.Open();
  ASSERT_OK(store_.Increment(keys_));
  store_.engine.reset();
  ASSERT_TRUE(fs::remove(directory_ / "log/00000000000000000004.log"));
  EXPECT_TRUE(Fails(store_.TryOpen(), kDataLoss, "the file with record 4 is missing"));
}

TEST_F(DamagedFiles, AManifestCutShortIsAnErrorAndCostsNoRows) {
  store_.options.durability = Durability::kNone;
  store_.Open();
  ASSERT_OK(store_.Increment(keys_));
  ASSERT_OK(store_.engine->Flush(Soon()));
  store_.engine.reset();
  const std::string current = ReadFile(directory_ / "rows/CURRENT");
  const std::string path = directory_ / ("rows/" + current.substr(0, current.size() - 1));
  const std::string manifest = ReadFile(path);
  WriteFile(path, manifest.substr(0, manifest.size() / 2));
  EXPECT_TRUE(Fails(store_.TryOpen(), kDataLoss, "MANIFEST"));
  WriteFile(path, manifest);
  store_.Open();
  EXPECT_EQ(Must(store_.Read(keys_))[0], 1);
}

TEST_F(DamagedFiles, ACorruptBlockGivesAnErrorAndNeverAWrongRow) {
  const std::vector<Key> keys = KeyRange(0, 5000);
  store_.options.shards = 1;
  store_.Open();
  ASSERT_OK(store_.Increment(keys));
  ASSERT_OK(store_.engine->Flush(Soon()));
  store_.engine.reset();
  const fs::path table = Largest("rows", ".sst");
  FlipBit(table, fs::file_size(table) / 2);

  store_.Open();
  EXPECT_TRUE(Fails(store_.Read(keys), kDataLoss, table.filename()));
  EXPECT_TRUE(Fails(store_.engine->Count(store_.table, Soon()), kDataLoss, "corrupt"));
  size_t unreadable = 0;
  for (const Key key : keys) {
    const absl::StatusOr<std::vector<float>> counts = store_.Read({&key, 1});
    ASSERT_EQ(counts.value_or(std::vector<float>{1})[0], 1);
    unreadable += counts.ok() ? 0 : 1;
  }
  EXPECT_GT(unreadable, 0U);
  EXPECT_LT(unreadable, 100U);
}

// It reaches the indexes, filters and footer at the end of a table file, and RocksDB's manifest.
TEST_F(DamagedFiles, NoFlippedBitInRocksDbsFilesGivesAWrongRow) {
  const std::vector<Key> keys = KeyRange(0, 200);
  store_.options.shards = 1;
  store_.Open();
  for (int i = 0; i < 2; ++i) {
    ASSERT_OK(store_.Increment(keys));
    ASSERT_OK(store_.engine->Flush(Soon()));
  }
  store_.engine.reset();
  const TempDir pristine;
  fs::copy(directory_.path(), pristine.path(), fs::copy_options::recursive);
  std::mt19937 random(5);
  size_t errors = 0;
  for (const fs::directory_entry& file : fs::directory_iterator(pristine / "rows")) {
    const std::string name = file.path().filename();
    if (!name.ends_with(".sst") && !name.starts_with("MANIFEST")) continue;
    for (size_t from_end = 1; from_end <= file.file_size();
         from_end += 1 + random() % (8 + from_end / 2)) {
      store_.engine.reset();
      fs::remove_all(directory_.path());
      fs::copy(pristine.path(), directory_.path(), fs::copy_options::recursive);
      FlipBit(directory_ / ("rows/" + name), file.file_size() - from_end);
      const absl::Status opened = store_.TryOpen();
      const absl::StatusOr<std::vector<float>> counts = opened.ok() ? store_.Read(keys) : opened;
      errors += counts.ok() ? 0 : 1;
      if (!counts.ok()) continue;
      ASSERT_EQ(*counts, std::vector<float>(keys.size(), 2)) << name << " at -" << from_end;
    }
  }
  EXPECT_GT(errors, 30U);
}

TEST_F(DamagedFiles, OptionsThatCannotWorkAreRefused) {
  constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
  store_.options.shards = 3;
  store_.Open();
  store_.options.shards = 4;
  EXPECT_TRUE(Fails(store_.TryOpen(), kRefused, "has 3 shards, not 4"));
  store_.options.shards = 0;
  EXPECT_TRUE(Fails(store_.TryOpen(), kInvalid, "from 1 to 4096"));
  store_.options.shards.reset();
  store_.options.memory_bytes = 1000;
  EXPECT_TRUE(Fails(store_.TryOpen(), kInvalid, "from 1 MiB"));
  EXPECT_TRUE(Fails(CounterStore(directory_ / "CATALOG").TryOpen(), kInvalid, "is a file"));
}

}  // namespace
}  // namespace hotrow::test
