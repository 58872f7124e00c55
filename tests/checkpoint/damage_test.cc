#include <fstream>
#include <random>

#include "client/checkpoint/manifest.h"
#include "tests/checkpoint/saved_rows.h"
#include "tests/support/files.h"

namespace hotrow::test {
namespace {

// Checkpoint "b" is "a" and some changes, and the store has moved on from both.
class DamagedCheckpointTest : public SavingStoreTest {
 protected:
  void SetUp() override {
    FillTables(store_, 1, 2, 8000);
    ASSERT_OK(store_.Checkpoint("a"));
    FillTables(store_, 2, 2, 100);
    ASSERT_OK(Must(store_.GetTable("t1")).Erase(Sequence(200, 100)));
    ASSERT_OK(store_.Checkpoint("b"));
    FillTables(store_, 3, 2, 50);
    before_ = ContentsOf(store_);
  }

  // Returns the message.
  std::string ExpectRefused(const std::string& file) {
    const absl::Status status = store_.VerifyCheckpoint("b").status();
    EXPECT_TRUE(Fails(status, absl::StatusCode::kDataLoss, folder_ + file));
    EXPECT_TRUE(Fails(store_.Restore("b"), absl::StatusCode::kDataLoss, folder_ + file));
    return std::string{status.message()};
  }

  void Rewrite(const std::string& file, const std::string& bytes) const {
    std::ofstream(folder_ + file, std::ios::binary) << bytes;
  }

  const std::string folder_ = saved_ / "b.checkpoint/";
  StoreContents before_;
};
HOTROW_ON_STORES(DamagedCheckpointTest, "Embedded", "Cluster");

TEST_P(DamagedCheckpointTest, DamageToAnyFileIsReportedWithItsPlaceAndChangesNoTable) {
  std::mt19937 random(1);
  const std::vector<std::string> files = EntriesOf(folder_, ".rows");
  ASSERT_GE(files.size(), 16);
  for (size_t i = 0; i < 16; ++i) {
    const std::string& file = files[i];
    const std::string whole = ReadFile(folder_ + file);
    std::string bytes = whole;
    const size_t place = i % 4 == 1 ? random() % 32 : random() % bytes.size();
    if (i % 4 == 0) {
      bytes.resize(place);
    } else {
      bytes[place] ^= static_cast<char>(1 << random() % 8);
    }
    Rewrite(file, bytes);
    const std::string message = ExpectRefused(file);
    const size_t reported = std::stoull(message.substr(message.find("at byte ") + 8));
    EXPECT_LE(reported, place) << message;
    EXPECT_LT(place - reported, 65 * kKiB) << message;
    Rewrite(file, whole);
  }
  ASSERT_OK(store_.VerifyCheckpoint("b"));
  std::filesystem::remove(folder_ + files[0]);
  EXPECT_THAT(ExpectRefused(files[0]), ::testing::HasSubstr("is missing"));
  EXPECT_EQ(ContentsOf(store_), before_);
}

TEST_P(DamagedCheckpointTest, OneWithABadManifestIsListedAsSuchAndCanBeDeleted) {
  std::string manifest = ReadFile(folder_ + "MANIFEST");
  manifest[manifest.size() / 2] ^= 1;
  for (const std::string& bytes : {manifest, std::string(), std::string(2 * kMiB, 'x')}) {
    Rewrite("MANIFEST", bytes);
    ExpectRefused("MANIFEST");
  }
  std::filesystem::remove(folder_ + "MANIFEST");
  ExpectRefused("MANIFEST");
  const std::vector<CheckpointInfo> listed = Must(store_.ListCheckpoints());
  EXPECT_THAT(listed.at(0).problem, ::testing::HasSubstr("b.checkpoint/MANIFEST"));
  EXPECT_EQ(listed.at(1).name, "a");
  EXPECT_EQ(ContentsOf(store_), before_);
  EXPECT_OK(store_.Checkpoint("c"));
  EXPECT_OK(store_.DeleteCheckpoint("b"));
  EXPECT_OK(store_.VerifyCheckpoint("c"));
}

TEST_P(DamagedCheckpointTest, TheNextCheckpointDoesNotInheritTheDamage) {
  for (const std::string& file : EntriesOf(saved_ / "a.checkpoint", ".rows")) {
    std::string bytes = ReadFile(folder_ + file);
    bytes.back() ^= 1;
    Rewrite(file, bytes);
  }
  ASSERT_FALSE(store_.VerifyCheckpoint("b").ok());
  ASSERT_OK(store_.Checkpoint("c"));
  ASSERT_OK(store_.Restore("c"));
  EXPECT_EQ(ContentsOf(store_), before_);
}

// As from a writer with a fault, since the checksum is not in play.
TEST(ManifestTest, OneThatLiesIsRefusedOrStillCoversEveryHash) {
  internal::Manifest manifest = {
      {.tables = {{"t", CounterSpec(2), 3, "night"}}, .metadata = {{"k", "v"}}},
      {{{0, 9, 1, {{1, 2}}}, {10, UINT64_MAX, 2, {{3, 4}, {5, 6}}}}}};
  manifest.clock_ms = 5;
  manifest.declared["t"] = {.lr = 2};
  manifest.models = {
      {.name = "m", .live = 1, .versions = {{1, 7, {{"role", {"t"}}}, {{"k", "v"}}}}}};
  const std::string page = internal::EncodeManifest(1, manifest).at(0);
  const auto decode = [](const std::string& bytes) {
    return internal::DecodeManifest("a", [&](uint32_t) { return bytes; });
  };
  EXPECT_EQ(Must(decode(page)).pieces[0][1].files, manifest.pieces[0][1].files);
  for (size_t place = 0; place < page.size(); ++place) {
    EXPECT_TRUE(Fails(decode(page.substr(0, place)), absl::StatusCode::kDataLoss, "MANIFEST"));
    std::string bytes = page;
    bytes[place] = static_cast<char>(~bytes[place]);
    const absl::StatusOr<internal::Manifest> read = decode(bytes);
    if (!read.ok()) continue;
    EXPECT_EQ(read->pieces.at(0).back().last_hash, UINT64_MAX);
    EXPECT_EQ(read->info.tables.at(0).rows, 3);
  }
  std::string newer = page;
  newer[8] = 3;
  EXPECT_TRUE(Fails(decode(newer), absl::StatusCode::kFailedPrecondition, "newer version"));
}

}  // namespace
}  // namespace hotrow::test
