#include <bit>
#include <cmath>
#include <random>

#include "tests/transfer/transfer_fixture.h"

namespace hotrow::test {
namespace {

constexpr FileFormat kExportFormats[] = {FileFormat::kHugeCtr, FileFormat::kNpy,
                                         FileFormat::kSafetensors, FileFormat::kCsv};

class ExportTest : public TransferTest {
 protected:
  // With the extreme keys, and any finite floats.
  Rows Fill(const std::string& name, uint32_t dim, size_t count) {
    std::vector<Key> keys = {0, UINT64_MAX, Key{1} << 63};
    while (keys.size() < count) keys.push_back(random_());
    std::vector<float> values;
    while (values.size() < count * dim) {
      const auto value = std::bit_cast<float>(static_cast<uint32_t>(random_()));
      if (std::isfinite(value)) values.push_back(value);
    }
    EXPECT_OK(Must(store_.CreateTable(name, {.dim = dim})).Assign(keys, values));
    return RowsOf(store_, name);
  }

  std::mt19937_64 random_{1};
};

TEST_F(ExportTest, EveryFormatComesBackWithItsKeysAndBits) {
  for (const auto& [dim, count] : {std::pair(1, 3), {64, 9000}, {16384, 3}}) {
    const std::string name = "dim" + std::to_string(dim);
    const Rows rows = Fill(name, dim, count);
    for (const FileFormat format : kExportFormats) {
      const std::string path = files_ / std::string(FileFormatName(format));  // From before, too.
      std::vector<double> done;
      const auto note = [&](const TransferProgress& progress) {
        done.push_back(progress.done);
        return absl::OkStatus();
      };
      EXPECT_EQ(Must(store_.Export(name, path, {format, note})).rows, count);
      EXPECT_TRUE(std::ranges::is_sorted(done) && done.back() == 1);
      EXPECT_TRUE(Imported(path) == rows) << path << ' ' << dim;
    }
  }
  EXPECT_EQ(NamesIn(files_.path()),
            (std::set<std::string>{"csv", "hugectr", "npy", "npy.keys.npy", "safetensors"}));
}

TEST_F(ExportTest, TheFilesAreAsOtherProgramsExpectThem) {
  const Table table = Must(store_.CreateTable("t", {.dim = 1, .dtype = Dtype::kFp16}));
  ASSERT_OK(store_.Export("t", files_ / "a.npy"));
  EXPECT_EQ(Imported(files_ / "a.npy"), Rows());
  ASSERT_OK(table.Assign(std::vector<Key>{UINT64_MAX}, std::vector<float>{0.5}));
  for (const char* name : {"a.npy", "a.csv", "a.safetensors"})
    ASSERT_OK(store_.Export("t", files_ / name));
  ASSERT_OK(store_.Export("t", files_ / "m/", {FileFormat::kHugeCtr}));

  const std::string key = Bytes<int64_t>({-1});
  const std::string row = Bytes<float>({0.5});
  const auto padded = [](std::string text, size_t size) {
    return text.append(size - text.size(), ' ');
  };
  const auto npy = [&](const std::string& literal) {
    return std::string("\x93NUMPY\x01\x00\x76\x00", 10) + padded(literal, 117) + "\n";
  };
  EXPECT_EQ(ReadFile(files_ / "a.csv"), "key,v0\n-1,0.5\n");
  EXPECT_EQ(ReadFile(files_ / "m/key") + ReadFile(files_ / "m/emb_vector"), key + row);
  EXPECT_EQ(ReadFile(files_ / "a.npy"),
            npy("{'descr': '<f4', 'fortran_order': False, 'shape': (1, 1), }") + row);
  EXPECT_EQ(ReadFile(files_ / "a.keys.npy"),
            npy("{'descr': '<i8', 'fortran_order': False, 'shape': (1,), }") + key);
  EXPECT_EQ(ReadFile(files_ / "a.safetensors"),
            Bytes<uint64_t>({248}) +
                padded(R"({"embeddings":{"dtype":"F32","shape":[1,1],"data_offsets":[8,12]},)"
                       R"("keys":{"dtype":"I64","shape":[1],"data_offsets":[0,8]}})",
                       248) +
                key + row);
}

TEST_F(ExportTest, OneThatFailsLeavesTheOldTargetAndNoDrafts) {
  const Rows old_rows = Fill("old", 2, 5);
  Fill("new", 2, 5);
  for (const FileFormat format : kExportFormats) {
    const std::string path = files_ / std::string(FileFormatName(format));
    ASSERT_OK(store_.Export("old", path, {format}));
    const std::set<std::string> names = NamesIn(files_.path());
    const auto cancel = [](const TransferProgress& progress) {
      return progress.done < 1 ? absl::OkStatus() : absl::CancelledError("no");
    };
    EXPECT_EQ(store_.Export("new", path, {format, cancel}).status(), absl::CancelledError("no"));
    EXPECT_EQ(NamesIn(files_.path()), names);
    EXPECT_EQ(Imported(path), old_rows);
  }
}

TEST_F(ExportTest, AnNpyPairIsWholeAfterAKillBetweenAnyTwoRenames) {
  const Rows old_rows = Fill("old", 2, 5);
  const Rows new_rows = Fill("new", 2, 5);
  const std::pair<const char*, const char*> renames[] = {
      {"b.npy", "a.npy.next"}, {"b.keys.npy", "a.keys.npy.next"}, {"a.npy.next", "a.npy"}};
  for (size_t done = 1; done <= 3; ++done) {
    ASSERT_OK(store_.Export("old", files_ / "a.npy"));
    EXPECT_EQ(NamesIn(files_.path()).count("a.keys.npy.next"), 0);
    ASSERT_OK(store_.Export("new", files_ / "b.npy"));
    for (const auto& [from, to] : std::span(renames).first(done)) {
      std::filesystem::rename(files_ / from, files_ / to);
    }
    EXPECT_EQ(Imported(files_ / "a.npy"), done < 3 ? old_rows : new_rows);
  }
}

TEST_F(ExportTest, ANewDirectoryIsPrivateAndAReplacedOneKeepsItsReaders) {
  namespace fs = std::filesystem;
  Fill("t", 2, 3);
  ASSERT_OK(store_.Export("t", files_ / "m", {FileFormat::kHugeCtr}));
  EXPECT_EQ(fs::status(files_ / "m").permissions(), fs::perms::owner_all);
  const fs::perms shared = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_read;
  const std::string paths[] = {files_ / "m/key", files_ / "m/emb_vector"};
  for (const std::string& path : paths) fs::permissions(path, shared);
  ASSERT_OK(store_.Export("t", files_ / "m", {FileFormat::kHugeCtr}));
  for (const std::string& path : paths) EXPECT_EQ(fs::status(path).permissions(), shared);
}

TEST_F(ExportTest, ItDestroysNothingButAnEarlierExport) {
  constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
  const Rows rows = Fill("t", 2, 3);
  const std::string notes = Write("m/notes.txt", "mine");
  EXPECT_TRUE(
      Fails(store_.Export("t", files_ / "m", {FileFormat::kHugeCtr}), kInvalid, "notes.txt"));
  EXPECT_TRUE(
      Fails(store_.Export("t", notes, {FileFormat::kHugeCtr}), kInvalid, "Not a directory"));
  EXPECT_TRUE(
      Fails(store_.Export("t", files_ / "m", {FileFormat::kCsv}), kInvalid, "regular file"));
  EXPECT_TRUE(Fails(store_.Export("t", notes), kInvalid, "--format"));
  EXPECT_TRUE(Fails(store_.Export("t", files_ / "a.csv.gz", {FileFormat::kCsv}), kInvalid, "gzip"));
  EXPECT_TRUE(Fails(store_.Export("t", notes, {FileFormat::kSok}), kInvalid, "only be imported"));
  EXPECT_TRUE(
      Fails(store_.Export("t", files_ / "no/a.csv"), absl::StatusCode::kNotFound, "no/a.csv"));
  EXPECT_EQ(ReadFile(notes), "mine");

  using std::filesystem::perms;
  std::filesystem::permissions(notes, perms::owner_read | perms::owner_write);
  std::filesystem::create_symlink(notes, files_ / "link.csv");
  ASSERT_OK(store_.Export("t", files_ / "link.csv"));
  EXPECT_EQ(Imported(notes), rows);
  EXPECT_EQ(std::filesystem::status(notes).permissions(), perms::owner_read | perms::owner_write);
}

}  // namespace
}  // namespace hotrow::test
