// The binary formats, as their writers lay them out and as they get damaged.

#include <cmath>
#include <random>

#include "tests/transfer/transfer_fixture.h"

namespace hotrow::test {
namespace {

using BinaryFormatsTest = TransferTest;

// Three rows of two values, which every float type holds exactly.
template <typename Number = float>
std::string SixValues(bool big_endian = false) {
  return Bytes<Number>({1, -2, 0.5, 0, 3, 0.25}, big_endian);
}
std::string SixFp16() { return Bytes<uint16_t>({0x3c00, 0xc000, 0x3800, 0, 0x4200, 0x3400}); }
std::string SixBf16() { return Bytes<uint16_t>({0x3f80, 0xc000, 0x3f00, 0, 0x4040, 0x3e80}); }
Rows ThreeRows(Key a, Key b, Key c) { return {{a, {1, -2}}, {b, {0.5, 0}}, {c, {3, 0.25}}}; }

TEST_F(BinaryFormatsTest, HugeCtr) {
  Write("m/key", Bytes<int64_t>({-1, 0, INT64_MIN}));
  Write("m/emb_vector", SixValues());
  Write("m/slot_id", "ignored");
  const Rows expected = ThreeRows(UINT64_MAX, 0, Key{1} << 63);
  EXPECT_EQ(Imported(files_ / "m"), expected);
  EXPECT_EQ(Imported(files_ / "m/emb_vector"), expected);

  Write("m/emb_vector", SixValues().substr(0, 20));
  EXPECT_TRUE(Rejects(files_ / "m", "emb_vector\" ends at byte 20"));
  Write("m/emb_vector", "");
  EXPECT_TRUE(Rejects(files_ / "m", "emb_vector\" ends at byte 0"));
  Write("m/key", "");
  EXPECT_TRUE(Rejects(files_ / "m", "has no rows"));
  Write("m/key", std::string(12, 0));
  EXPECT_TRUE(Rejects(files_ / "m", "key\" is cut short at byte 12"));
  std::filesystem::remove(files_ / "m/key");
  EXPECT_TRUE(Rejects(files_ / "m", "m/key\": No such file", {}, absl::StatusCode::kNotFound));
}

TEST_F(BinaryFormatsTest, DynamicEmbJoinsItsRanks) {
  const auto write = [&](const std::string& table, const std::string& place,
                         const std::vector<int64_t>& keys, const std::string& values) {
    Write("d/" + table + "_emb_keys.rank_" + place, Bytes(keys));
    return Write("d/" + table + "_emb_values.rank_" + place, values);
  };
  write("user_emb", "0.world_size_3", {7, 8}, SixValues().substr(0, 16));
  const std::string one_file = write("user_emb", "1.world_size_3", {}, "");
  EXPECT_TRUE(Rejects(files_ / "d", "rank_2.world_size_3", {}, absl::StatusCode::kNotFound));
  write("user_emb", "2.world_size_3", {9}, SixValues().substr(12));
  EXPECT_TRUE(Rejects(files_ / "d", "rank_2.world_size_3\" has rows of 3 values"));
  write("user_emb", "2.world_size_3", {9}, SixValues().substr(16));
  Write("d/user_emb_emb_scores.rank_0.world_size_3", "ignored");
  EXPECT_EQ(Imported(files_ / "d"), ThreeRows(7, 8, 9));

  write("item", "0.world_size_1", {1, 2, 3}, SixValues());
  EXPECT_TRUE(Rejects(files_ / "d", "choose with --name from \"item\", \"user_emb\""));
  EXPECT_EQ(Imported(files_ / "d", {.name = "item"}), ThreeRows(1, 2, 3));
  EXPECT_EQ(Imported(one_file), ThreeRows(7, 8, 9));
  write("item", "0.world_size_2", {1, 2, 3}, SixValues());
  EXPECT_TRUE(Rejects(files_ / "d", "by 1 rank and by 2", {.name = "item"}));
}

TEST_F(BinaryFormatsTest, SokInEachOfItsTypes) {
  const std::vector<std::pair<std::string, Key>> keys = {
      {Bytes<int32_t>({1, 2, -1}), UINT64_MAX},
      {Bytes<int64_t>({1, 2, -1}), UINT64_MAX},
      {Bytes<uint32_t>({1, 2, UINT32_MAX}), UINT32_MAX},
      {Bytes<uint64_t>({1, 2, UINT64_MAX}), UINT64_MAX}};
  const std::vector<std::string> values = {SixFp16(), SixValues(), SixValues<double>()};
  for (uint32_t i = 0; i < 4; ++i) {
    Write("s/t-key", SokFile(0, i, keys[i].first));
    Write("s/t-weight", SokFile(1, 4 + i % 3, values[i % 3]));
    EXPECT_EQ(Imported(files_ / "s"), ThreeRows(1, 2, keys[i].second)) << i;
  }
  EXPECT_EQ(Imported(files_ / "s/t", {.format = FileFormat::kSok}).size(), 3);
  Write("s/t-weight", SokFile(1, 7, SixValues()));
  EXPECT_TRUE(Rejects(files_ / "s", "t-weight\" has dtype 7 at byte 292"));
  Write("s/t-key", SokFile(0, 5, SixValues()));
  EXPECT_TRUE(Rejects(files_ / "s", "t-key\" has dtype 5 at byte 292"));
  Write("s/t-key", "short");
  EXPECT_TRUE(Rejects(files_ / "s", "t-key\" is cut short at byte 5"));
}

TEST_F(BinaryFormatsTest, NpyOfAnyFloatOrderAndEndianness) {
  for (const std::string& file : {
           NpyFile("<f2", "3, 2", SixFp16()),
           NpyFile("<f4", "3, 2", SixValues()),
           NpyFile(">f4", "3L, 2L", SixValues(true)),
           NpyFile(">f8", "3, 2", SixValues<double>(true)),
           NpyFile("<f16", "3, 2", SixValues<long double>()),
           NpyFile("<f8", "3, 2", Bytes<double>({1, 0.5, 3, -2, 0, 0.25}), /*fortran=*/true),
       }) {
    EXPECT_EQ(Imported(Write("nameless", file)), ThreeRows(0, 1, 2)) << file.substr(10, 60);
  }
  std::string version2 = NpyFile("<f4", "3, 2", SixValues());
  version2[6] = 2;
  EXPECT_EQ(Imported(Write("a.npy", version2.insert(10, 2, 0))), ThreeRows(0, 1, 2));
}

TEST_F(BinaryFormatsTest, ColumnOrderHoldsAcrossBlocks) {
  constexpr size_t kRows = 1100;  // A block has about a thousand.
  constexpr size_t kDim = 4096;
  std::vector<float> values(kRows * kDim);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i);
  const Rows rows = Imported(Write("f.npy", NpyFile("<f4", "1100, 4096", Bytes(values), true)));
  ASSERT_EQ(rows.size(), kRows);
  for (const auto& [key, row] : rows) {
    ASSERT_EQ(row[0], key);
    ASSERT_EQ(row.back(), (kDim - 1) * kRows + key);
  }
}

TEST_F(BinaryFormatsTest, NpyHeadersThatLie) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {NpyFile("<f4", "4, 2", SixValues()), "is cut short at byte 96"},
      {NpyFile("<f4", "2, 2", SixValues()), "should have ended at byte 88"},
      {NpyFile("<f4", "4611686018427387907, 2", SixValues()), "is cut short"},  // 24, modulo 2^64.
      {NpyFile("<f4", "-3, 2", SixValues()), "damaged header"},
      {NpyFile("<f4", "6,", SixValues()), "has shape (6), but rows are a 2-D array"},
      {NpyFile("<f4", "3, 0", ""), "rows of 0 values"},
      {NpyFile("<f4", "0, 16385", ""), "rows of 16385 values"},
      {NpyFile("<i4", "3, 2", SixValues()), "holds integers"},
      {NpyFile("|O", "3, 2", ""), "dtype \"|O\""},
      {NpyFile("<f2", "1, 2", Bytes<uint16_t>({0, 0x7c00})),
       "row 0 at byte 72: value 2 is infinite"},
      {NpyFile("<f8", "2, 1", Bytes<double>({0, 1e300})), "row 1 at byte 80: value 1 is infinite"},
      {NpyFile("<f4", "1, 1", Bytes<float>({NAN})), "value 1 is NaN"},
      {"1,2,3\n", "not an npy file"},
      {"PK\x03\x04....", "zip archive"},
      {"", "is empty"},
  };
  for (const auto& [bytes, error] : cases) EXPECT_TRUE(Rejects(Write("a.npy", bytes), error));
}

TEST_F(BinaryFormatsTest, KeyFilesOfEachKind) {
  const std::string path = Write("a.npy", NpyFile("<f4", "3, 2", SixValues()));
  const auto keys = [&](const std::string& bytes, bool text = false) {
    return ImportOptions{.key_file = Write("keys", bytes), .text_keys = text};
  };
  for (const std::string& file :
       {NpyFile("<i8", "3,", Bytes<int64_t>({65279, -2, 9})), Bytes<int64_t>({65279, -2, 9}),
        NpyFile(">i4", "3, 1", Bytes<int32_t>({65279, -2, 9}, true)), std::string("65279\n-2\n9"),
        std::string("\xef\xbb\xbfid\r\n65279\r\n\r\n -2 \r\n9\r\n"),
        std::string("0065279\n-000002\n0000009\n")}) {
    EXPECT_EQ(Imported(path, keys(file)), ThreeRows(65279, -2, 9)) << file;
  }
  const std::u16string wide = u"\ufeff123\n456\n789";  // As long as three bare keys.
  EXPECT_EQ(Imported(path, keys(Bytes(std::vector(wide.begin(), wide.end())))),
            ThreeRows(123, 456, 789));
  EXPECT_EQ(Imported(path, keys(Bytes<int64_t>({0xafeff, 1, 2}))), ThreeRows(0xafeff, 1, 2));
  EXPECT_EQ(Imported(path, keys("a \n a\r\n \n7\n", true)),
            ThreeRows(TextKey("a"), TextKey(" a"), TextKey("7")));
  EXPECT_TRUE(Rejects(path, "keys\" has 2 keys, but", keys("1\n2\n")));
  EXPECT_TRUE(Rejects(path, "keys\" has 5 keys, but", keys("1\n2\n3\n4\n5\n")));
  EXPECT_TRUE(Rejects(path, "keys\" has 2 keys, but", keys(Bytes<int64_t>({1, 2}))));
  EXPECT_TRUE(Rejects(path, "not whole int64 keys", keys(Bytes<int32_t>({1, 2, 3}))));
  EXPECT_TRUE(Rejects(path, "line 2: the key \"b\" is not a whole number", keys("a\nb\nc\n")));
  EXPECT_TRUE(Rejects(path, "holds floats", keys(NpyFile("<f8", "3,", SixValues()))));
  EXPECT_TRUE(Rejects(path, "--text without --keys has no effect", {.text_keys = true}));
  EXPECT_TRUE(Rejects(Write("a.csv", "1,2\n"), "--keys has no effect", keys("1\n")));
}

TEST_F(BinaryFormatsTest, NpyKeysAreFoundBesideALink) {
  std::filesystem::create_symlink(Write("cache/1f", NpyFile("<f4", "3, 2", SixValues())),
                                  files_ / "a.npy");
  std::filesystem::create_symlink(files_ / "cache/9c", files_ / "a.keys.npy");
  EXPECT_TRUE(Rejects(files_ / "a.npy", "a.keys.npy\"", {}, absl::StatusCode::kNotFound));
  Write("cache/9c", NpyFile("<i8", "3,", Bytes<int64_t>({7, 8, 9})));
  EXPECT_EQ(Imported(files_ / "a.npy"), ThreeRows(7, 8, 9));
}

TEST_F(BinaryFormatsTest, Safetensors) {
  const std::string bias = TensorEntry("bias", "F32", "1", 0, 4);
  const auto file = [&](const std::string& entries, const std::string& data) {
    return Write("model", TensorFile(R"({"__metadata__":{"a":"b"},)" + bias + "," + entries + "} ",
                                     "BIAS" + data));
  };
  const std::string half = TensorEntry("w", "F16", "3,2", 4, 16);
  EXPECT_EQ(Imported(file(TensorEntry("w", "F32", "3,2", 4, 28), SixValues())), ThreeRows(0, 1, 2));
  EXPECT_EQ(Imported(file(half + "," + TensorEntry("keys", "I32", "3", 16, 28),
                          SixFp16() + Bytes<int32_t>({5, 6, -7}))),
            ThreeRows(5, 6, -7));
  const std::string two =
      file(half + "," + TensorEntry("v", "BF16", "3,2", 16, 28), std::string(12, 0) + SixBf16());
  EXPECT_TRUE(Rejects(two, "has 2 2-D tensors: choose with --name from \"v\", \"w\""));
  EXPECT_TRUE(Rejects(two, "has no 2-D tensor \"bias\"", {.name = "bias"}));
  EXPECT_EQ(Imported(two, {.name = "v", .key_file = Write("k", "4\n5\n6\n")}), ThreeRows(4, 5, 6));

  EXPECT_TRUE(Rejects(file(half, SixFp16().substr(2)), "tensor \"w\" needs 2 bytes more"));
  EXPECT_TRUE(Rejects(file(half, SixFp16().substr(1)), "needs 1 byte more"));
  EXPECT_TRUE(Rejects(file(half, SixFp16() + "x"), "should have ended at byte"));
  EXPECT_TRUE(Rejects(file(TensorEntry("w", "F16", "3,2", 0, 12), SixFp16()), "has offset 0"));
  EXPECT_TRUE(Rejects(file(TensorEntry("w", "F32", "3,2", 4, 16), SixFp16()), "but 12 bytes"));
  EXPECT_TRUE(Rejects(file(TensorEntry("w", "I8", "3,4", 4, 16), SixFp16()), "of dtype \"I8\""));
  EXPECT_TRUE(Rejects(file(TensorEntry("w", "F16", "-3,2", 4, 16), SixFp16()), "needs a dtype"));
  EXPECT_TRUE(
      Rejects(file(half + "," + TensorEntry("keys", "I32", "1", 16, 20), SixFp16() + "1234"),
              "has 1 key in tensor"));
  EXPECT_TRUE(Rejects(file("\"w\":" + std::string(100000, '['), ""), "not JSON"));
  EXPECT_TRUE(Rejects(Write("m.safetensors", Bytes<uint64_t>({UINT64_MAX, 0})), "byte 0 gives"));
}

TEST_F(BinaryFormatsTest, Word2VecWithAndWithoutNewlines) {
  const auto body = [](const std::string& end) {
    return "a " + SixValues().substr(0, 8) + end + "\xff\xfe " + SixValues().substr(8, 8) + end +
           "7 " + SixValues().substr(16) + end;
  };
  for (const std::string end : {"\n", ""}) {
    EXPECT_EQ(Imported(Write("v.bin", "3 2\n" + body(end))),
              ThreeRows(TextKey("a"), TextKey("\xff\xfe"), TextKey("7")));
    EXPECT_TRUE(Rejects(Write("v.bin", "4 2\n" + body(end)), "after 3 of the 4 rows"));
    EXPECT_TRUE(Rejects(Write("v.bin", "2 2\n" + body(end)), "should have ended at byte"));
    EXPECT_TRUE(Rejects(Write("v.bin", "3 1\n" + body(end)), "at byte"));
    EXPECT_TRUE(Rejects(Write("v.bin", "3 3\n" + body(end)), "at byte"));
  }
  // Values whose bytes are spaces and newlines.
  std::string many = "40000 8\n";
  for (int i = 0; i < 40000; ++i)
    many += std::to_string(i) + " " + std::string(32, " \n\x01"[i % 3]);
  const Rows rows = Imported(Write("many", many), {.text_keys = true});
  ASSERT_EQ(rows.size(), 40000);
  EXPECT_EQ(Bytes(rows.at(TextKey("39997"))), std::string(32, '\n'));
  EXPECT_TRUE(Imported(WriteGzip("many.bin.gz", many), {.text_keys = true}) == rows);
}

TEST_F(BinaryFormatsTest, NoCutIsTakenAndNoDamageCrashes) {
  std::mt19937 random(1);
  const std::vector<std::pair<FileFormat, std::string>> files = {
      {FileFormat::kNpy, NpyFile("<f4", "3, 2", SixValues())},
      {FileFormat::kSafetensors,
       TensorFile("{" + TensorEntry("w", "F32", "3,2", 0, 24) + "}", SixValues())},
      {FileFormat::kWord2Vec, "1 6\nword " + SixValues()},
  };
  // The first progress ends an import that has got as far as rows.
  ASSERT_OK(store_.CreateTable("old", {.dim = 2}));
  const ImportOptions only_check = {.mode = ImportMode::kMerge,
                                    .progress = [](auto&) { return absl::CancelledError(); }};
  for (const auto& [format, bytes] : files) {
    for (size_t size = 0; size < bytes.size(); ++size) {
      EXPECT_TRUE(Rejects(Write("cut", bytes.substr(0, size)), "cut\"", {.format = format}))
          << size;
    }
    for (int round = 0; round < 300; ++round) {
      std::string damaged = bytes;
      damaged[random() % bytes.size()] = static_cast<char>(random());
      const absl::Status status = store_.Import("old", Write("bad", damaged), only_check).status();
      EXPECT_TRUE(absl::IsCancelled(status) ||
                  Fails(status, absl::StatusCode::kInvalidArgument, "bad\""))
          << status;
    }
  }
}

}  // namespace
}  // namespace hotrow::test
