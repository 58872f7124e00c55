// Directories that are not as the store left them.

#include <algorithm>
#include <filesystem>
#include <random>

#include "hotrow/store.h"
#include "tests/server/engine_fixture.h"
#include "tests/support/eventually.h"
#include "tests/support/files.h"

namespace hotrow::test {
namespace {

namespace fs = std::filesystem;

constexpr auto kDataLoss = absl::StatusCode::kDataLoss;
constexpr auto kRefused = absl::StatusCode::kFailedPrecondition;

class DamagedFiles : public ::testing::Test {
 protected:
  // Leaves three increments of keys_ in the log alone.
  fs::path CrashWithLog() {
    store_.Open();
    for (int i = 0; i < 3; ++i) EXPECT_OK(store_.Increment(keys_));
    store_.engine.reset();
    return LargestFile(directory_ / "log", ".log");
  }

  fs::path NewestLog() const {
    fs::path newest;
    for (const fs::directory_entry& file : fs::directory_iterator(directory_ / "log")) {
      if (file.path().extension() == ".log") newest = std::max(newest, file.path());
    }
    return newest;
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
  float count = 0;
  for (const Durability durability : {Durability::kLog, Durability::kSync}) {
    store_.options.durability = durability;
    store_.Open();
    ASSERT_OK(store_.Increment(keys_));
    const std::string end_before_append = ReadFile(directory_ / "log/END");
    ASSERT_OK(store_.Increment(keys_));
    store_.engine.reset();
    const fs::path log = NewestLog();
    fs::resize_file(log, fs::file_size(log) - 5);
    WriteFile(directory_ / "log/END", end_before_append);
    store_.Open();
    EXPECT_EQ(Must(store_.Read(keys_))[0], ++count);
    ASSERT_OK(store_.Increment(keys_));
    store_.Open();
    EXPECT_EQ(Must(store_.Read(keys_))[0], ++count);
  }
}

TEST_F(DamagedFiles, ALogThatIsCutAnywhereSaysWhatIsMissingAndIsLeftAlone) {
  store_.options.durability = Durability::kSync;
  store_.options.boot_id = 1;
  const fs::path log = CrashWithLog();
  const std::string whole = ReadFile(log);
  constexpr size_t kHeader = 40;
  const size_t record = (whole.size() - kHeader) / 3;
  for (const uint64_t boot_id : {1, 2}) {
    store_.options.boot_id = boot_id;
    for (const auto& [bytes, missing] : {std::pair(whole.size() - 1, "1 record (3 to 3)"),
                                         std::pair(kHeader + 2 * record, "1 record (3 to 3)"),
                                         std::pair(kHeader + record + 9, "2 records (2 to 3)"),
                                         std::pair(kHeader, "3 records (1 to 3)")}) {
      WriteFile(log, whole.substr(0, bytes));
      const absl::Status status = store_.TryOpen();
      EXPECT_TRUE(Fails(status, kDataLoss, missing));
      EXPECT_TRUE(Fails(status, kDataLoss, log.filename()));
      EXPECT_TRUE(Fails(status, kDataLoss, "hotrow recover --accept-loss"));
    }
  }
  // Nor does damage to the last record pass for a loss of power.
  WriteFile(log, whole);
  FlipBit(log, whole.size() - 1);
  EXPECT_TRUE(Fails(store_.TryOpen(), kDataLoss, "1 record (3 to 3)"));
  WriteFile(log, whole);
  store_.Open();
  EXPECT_EQ(Must(store_.Read(keys_))[0], 3);
}

TEST_F(DamagedFiles, AnUnsyncedLogMayBeShortOnlyAfterTheMachineRestarted) {
  store_.options.boot_id = 1;
  const fs::path log = CrashWithLog();
  fs::resize_file(log, fs::file_size(log) - 5);
  EXPECT_TRUE(Fails(store_.TryOpen(), kDataLoss, "has been cut short"));
  store_.options.boot_id = 2;
  store_.Open();
  EXPECT_EQ(Must(store_.Read(keys_))[0], 2);
}

TEST_F(DamagedFiles, AnyLossInTheLogIsAcceptedOnceAndLeavesWhatCameBefore) {
  const fs::path first = CrashWithLog();
  store_.Open();
  ASSERT_OK(store_.Increment(keys_));
  store_.engine.reset();
  const fs::path second = NewestLog();
  const TempDir pristine;
  fs::copy(directory_.path(), pristine.path(), fs::copy_options::recursive);
  const std::pair<std::function<void()>, float> losses[] = {
      {[&] { fs::resize_file(second, fs::file_size(second) - 5); }, 3},
      {[&] { fs::remove(second); }, 3},
      {[&] { fs::resize_file(first, fs::file_size(first) - 5); }, 2},
      {[&] { FlipBit(first, fs::file_size(first) / 2); }, 1},
      {[&] { fs::remove(first); }, 0}};
  for (const auto& [damage, left] : losses) {
    store_.engine.reset();
    fs::remove_all(directory_.path());
    fs::copy(pristine.path(), directory_.path(), fs::copy_options::recursive);
    damage();
    EXPECT_TRUE(Fails(Store::Open(directory_.path()), kDataLoss, "to 4) are lost"));
    ASSERT_OK(Store::Open(directory_.path(), {.memory_bytes = kMiB, .accept_loss = true}));
    store_.Open();
    ASSERT_OK(store_.Increment(keys_));
    store_.Open();
    EXPECT_EQ(Must(store_.Read(keys_))[0], left + 1);
  }
}

TEST_F(DamagedFiles, TheLogsEndMayBeAbsentOrDamaged) {
  CrashWithLog();
  FlipBit(directory_ / "log/END", 9);
  store_.Open();
  store_.engine.reset();
  ASSERT_TRUE(fs::remove(directory_ / "log/END"));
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

class CorruptBlock : public DamagedFiles {
 protected:
  void SetUp() override {
    store_.options.shards = 1;
    store_.Open();
    ASSERT_OK(store_.Increment(stored_));
    ASSERT_OK(store_.engine->Flush(Soon()));
    store_.engine.reset();
    file_ = LargestFile(directory_ / "rows", ".sst");
    FlipBit(file_, fs::file_size(file_) / 2);
    store_.Open();
  }

  // All others must be right.
  std::vector<Key> UnreadableKeys() const {
    std::vector<Key> unreadable;
    for (const Key key : stored_) {
      const absl::StatusOr<std::vector<float>> counts = store_.Read({&key, 1});
      if (!counts.ok()) unreadable.push_back(key);
      EXPECT_TRUE(counts.ok() ? (*counts)[0] == 1 : counts.status().code() == kDataLoss) << key;
    }
    return unreadable;
  }

  const std::vector<Key> stored_ = KeyRange(0, 5000);
  fs::path file_;
};

TEST_F(CorruptBlock, GivesAnErrorAndNeverAWrongRow) {
  EXPECT_TRUE(Fails(store_.Read(stored_), kDataLoss, file_.filename()));
  EXPECT_TRUE(Fails(store_.engine->Count(store_.table, Soon()), kDataLoss, "corrupt"));
  const std::vector<Key> unreadable = UnreadableKeys();
  EXPECT_GT(unreadable.size(), 0U);
  EXPECT_LT(unreadable.size(), 100U);
  // A step must not start such a row anew.
  EXPECT_TRUE(Fails(store_.Increment(unreadable), kDataLoss, file_.filename()));
}

// A merge that skipped the block would make its rows unknown, and they would read as new.
TEST_F(CorruptBlock, OutlastsMergesAndCostsNoLaterWrite) {
  const std::vector<Key> unreadable = UnreadableKeys();
  std::vector<Key> written;
  for (Key round = 0; round < 12; ++round) {
    const std::vector<Key> keys = KeyRange(stored_.size() + round * 2000, 2000);
    const absl::Status status = store_.Increment(keys);
    if (status.ok()) written.insert(written.end(), keys.begin(), keys.end());
    for (const absl::Status& each : {status, store_.engine->Flush(Soon())}) {
      EXPECT_TRUE(each.ok() || each.code() == kDataLoss) << each;
    }
  }
  AwaitTrue("a merge to meet the block", [&] {
    return std::ranges::any_of(store_.Status().problems, [](const std::string& problem) {
      return problem.starts_with("RocksDB cannot compact its files: a file is corrupt");
    });
  });
  store_.Open();
  EXPECT_EQ(UnreadableKeys(), unreadable);
  ASSERT_FALSE(written.empty());
  EXPECT_EQ(Must(store_.Read(written)), std::vector<float>(written.size(), 1));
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
