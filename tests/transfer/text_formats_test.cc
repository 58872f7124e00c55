// csv and word2vec's text, as people and their programs save them.

#include "absl/strings/str_replace.h"
#include "tests/transfer/transfer_fixture.h"

namespace hotrow::test {
namespace {

using TextFormatsTest = TransferTest;
using Faults = std::vector<std::pair<std::string, std::string>>;  // A file and its error.

Rows TwoRows(Key a = 7, Key b = -1) { return {{a, {0.5, -1.25}}, {b, {3, 0.001F}}}; }

std::string AsUtf16(const std::u16string& text, bool big_endian) {
  const std::u16string marked = u"\ufeff" + text;
  return Bytes(std::vector(marked.begin(), marked.end()), big_endian);
}

TEST_F(TextFormatsTest, CsvReadsAlikeHoweverItWasSaved) {
  const std::vector<std::string> files = {
      "7,0.5,-1.25\n-1,3,0.001\n",
      "7,.5,-125e-2\n18446744073709551615,+3.,1E-3",
      "\ufeff7,0.5,-1.25\r\n\r\n,,\r\n-1,3,0.001\r\n\x1a",
      "7,0.5,-1.25\r\r\n-1,3,0.001\r\r\n",
      "key,a,b\r7,0.5,-1.25\r-1,3,0.001\r",
      "7;0,5;-1,25\n-1;3;0,001\n",
      "id\ta\tb\n7\t0,5\t\u22121,25\n-1\t3\t0,001\n",
      "sep=;\nid;a;b\n7;0.5;-1.25\n-1;3;0.001\n",
      "Embeddings of March 2024\nExported,2024\n\nid,a,b\n7,0.5,-1.25\n-1,3,0.001\n",
      "Items 2024;;\n;;\n7;0,5;-1,25\n-1;3;0,001\n",
      "\"id\",\"a, \"\"b\"\"\",\"two\nlines\"\n\"7\",\"0,5\",\"-1,25\"\n-1,3,\"0,001\"\n",
      " 7 , 0.5 ,\xc2\xa0-1.25,,\n-1, 3, 0.001,\n",
      ",0,1\n7,0.5,-1.25\n-1,3,0.001\n",
      "key,0,1\n7,0.5,-1.25\n-1,3,0.001\n",
      ",id,a,b\n,7,0.5,-1.25\n,-1,3,0.001\n",
      "id,a,b\n7,0.5,-1.25\n\xef\xbb\xbfid,a,b\n-1,3,0.001\n",
      "# by savetxt\n7.000000e+00,5.0e-01,-1.25e+00\n# more\n-1.0,3.0,1.0e-03\n",
      "7,9,9\n-1,3,0.001\n7,0.5,-1.25\n",
      AsUtf16(u"Schl\u00fcssel\ta\tb\r\n7\t0,5\t-1,25\r\n-1\t3\t0,001\r\n", false),
      AsUtf16(u"7,0.5,-1.25\n-1,3,0.001", true),
  };
  for (const std::string& file : files)
    EXPECT_EQ(Imported(Write("a.txt", file)), TwoRows()) << file;
  EXPECT_EQ(Imported(Write("a.txt", "1;0,5\n2;1e-60\n")), (Rows{{1, {0.5}}, {2, {0}}}));
  EXPECT_EQ(Imported(Write("a.txt", "1, 0.5\n")), (Rows{{1, {0.5}}}));
}

TEST_F(TextFormatsTest, CsvFaultsAreNamedWithTheirLine) {
  const Faults faults = {
      {"1,2,3\n\n4,5\n", "a.csv\", line 3: the row has 1 value, but the first, on line 1, has 2"},
      {"1,2\n4,5,6\n7,8,9\n", "line 2: the row has 2 values"},
      {"1\n4,5,6\n", "line 1: the row has a key and no values"},
      {"1,2,3\n4,,6\n", "line 2, column 2: the value is missing"},
      {"1,x,y\n4,5,6\n", "line 1, column 2: \"x\" is not a number"},
      {"1,2,3\n4,5,0x10\n", "line 2, column 3: \"0x10\" is not a number"},
      {"1x,2.5,3\n4,5,6\n", "line 1: the key \"1x\" is not a whole number"},
      {"alice,0.5,3\nbob,5,6\n", "line 1: the key \"alice\" is not a whole number. If"},
      {"1,2,3\n,5,6\n", "line 2: the key is missing"},
      {"1,2,3\n#N/A,5,6\n", "line 2: the key \"#N/A\""},
      {"1,2,3\nTotal,5,6\n", "line 2: the key \"Total\""},
      {"1.23457E+11,2,3\n", "with all its digits"},
      {"1.000;2,05\n", "with all its digits"},
      {"18446744073709551616,2\n", "with all its digits"},
      {"1,2,nan\n", "line 1: value 2 is NaN"},
      {"1,2,3\n2,1e39,3\n", "line 2: value 1 is infinite, or too large"},
      {"1;0,5\n2;1.234\n", "line 2, column 2: \"1.234\" has a point, but earlier values have"},
      {"1,0.5\n2,\"1,234\"\n", "has a comma"},
      {"1;2\n2;1.234,5\n", "is not a number"},
      {"id,a\n1,0,5\n2,1,5\n", "header of 2 columns on line 1, but a row of 3 on line 2"},
      {",id,a\n0,17,0.5\n1,18,1.5\n", "has \"id\" as column 2"},
      {"a,b,item_id\n1,0.5,17\n0,1.5,18\n", "has \"item_id\" as column 3"},
      {"id,a,b\n,1,0.5\n,2,1.5\n", "has column \"id\" on line 1, but no keys in it"},
      {"0,1,2,3\n5,0.5,1,2\n", "may be a header or a row: add --skip-lines 1"},
      {"1,2\n3,\"4\n5,6\n", "line 2: a quote is opened and never closed"},
      {"id,a,b\n", "has no rows"},
      {"7 0.5 1\n8 1 2\n", "use --format word2vec"},
      {std::string("1\0,\0"
                   "2\0",
                   6),
       "line 1: there is a zero byte"},
      {AsUtf16(u"1,2\n3,4", false) + "x", "line 2: the text is cut short"},
      {"1,2\n" + std::string(4 << 20, '1'), "line 2: the line is longer than"},
      {"\x1f\x8b\x08", "is a gzip file that is cut short"},
      {"\x28\xb5\x2f\xfd", "is compressed"},
      {"1,2\n\"3,4\n\"5,6\n", "line 2: a quote is opened, and the next, on line 3"},
  };
  for (const auto& [file, error] : faults) EXPECT_TRUE(Rejects(Write("a.csv", file), error));
}

TEST_F(TextFormatsTest, SkippingLinesSettlesWhatIsAHeader) {
  const std::string path = Write("a.csv", "0,1,2,3\n5,0.5,1,2\n");
  EXPECT_EQ(Imported(path, {.skip_lines = 1}), (Rows{{5, {0.5, 1, 2}}}));
  EXPECT_EQ(Imported(path, {.skip_lines = 0}), (Rows{{0, {1, 2, 3}}, {5, {0.5, 1, 2}}}));
}

TEST_F(TextFormatsTest, CsvWithTextKeys) {
  const ImportOptions text = {.text_keys = true};
  for (const std::string header : {"", "word,a,b\n", ",0,1\n", "id,0,1\n", "Words\n"}) {
    EXPECT_EQ(Imported(Write("a.csv", header + "\"a, \"\"b\"\" \",0.5,-1.25\n 7,3,.001\n"), text),
              TwoRows(TextKey("a, \"b\" "), TextKey("7")))
        << header;
  }
  EXPECT_EQ(Imported(Write("a.csv", AsUtf16(u"# x;0,5;-1,25\n\u00e9;3;0,001", false)), text),
            TwoRows(TextKey("# x"), TextKey("\xc3\xa9")));
  EXPECT_TRUE(Rejects(Write("a.csv", "word,a\nx,n/a\ny,1\n"), "line 2, column 2", text));
  EXPECT_TRUE(Rejects(Write("a.csv", "a,1\ncaf\xe9,1\n"),
                      "line 2: the key \"caf\\xe9\" is not UTF-8", text));
}

TEST_F(TextFormatsTest, LinesHoldAcrossReads) {
  std::string file;
  for (int i = 0; i < 60000; ++i)
    file += "\xf0\x9f\x98\x80" + std::to_string(i) + ";0,5;0,25;0,125\r\n";
  const Rows rows = Imported(Write("a.csv", file), {.text_keys = true});
  EXPECT_EQ(rows.size(), 60000);
  std::u16string wide;
  for (const char c : absl::StrReplaceAll(file, {{"\xf0\x9f\x98\x80", "@"}})) {
    wide += c == '@' ? std::u16string(u"\U0001f600") : std::u16string(1, c);
  }
  EXPECT_TRUE(Imported(Write("a.csv", AsUtf16(wide, false)), {.text_keys = true}) == rows);
}

TEST_F(TextFormatsTest, Word2VecGloveAndFastText) {
  const Rows expected = TwoRows(TextKey(","), TextKey("caf\xe9"));
  for (const std::string file : {
           "2 2\n, 0.5 -1.25\ncaf\xe9 3 0.001\n",
           ", 0.5 -1.25\ncaf\xe9 3 0.001",
           "2 2\n, 0.5 -1.25 \ncaf\xe9 3 0.001 \n",
           "\xef\xbb\xbf"
           "2 2\r\n\r\n,  0.5\t-1.25\r\ncaf\xe9 3 1e-3\r\n\r\n",
       }) {
    EXPECT_EQ(Imported(Write("vectors.txt", file), {.encoding = "bytes"}), expected) << file;
  }
  EXPECT_EQ(Imported(Write("glove", "1990 0.5 -1.25\n. . . 3 0.001\n")),
            TwoRows(TextKey("1990"), TextKey(". . .")));
  EXPECT_EQ(Imported(Write("a.vec", "a 0,5 -1,25\nb 3 0,001\n")),
            TwoRows(TextKey("a"), TextKey("b")));

  const Faults faults = {
      {"3 2\na 1 2\nb 3 4\n", "line 3: the file is cut short after 2 rows, of the 3"},
      {"1 2\na 1 2\nb 3 4\n", "line 3: this is a row more than the 1"},
      {"2 3\na 1 2\nb 3 4\n", "line 2: the row has 2 values, but the first line gives 3"},
      {"2 1\na 1 2\nb 3 4\n", "line 2: the row has 2 values, but the first line gives 1"},
      {"2 2\na 1 x\nb 3 4\n", "line 2, value 2: \"x\" is not a number"},
      {"a 1 2\nb 3 4 5\n", "line 2: the row has 3 values, but the first has 2"},
      {"a 1 2\nb 3", "line 2: the row has 1 value, but"},
      {"1 99999999999\na 1\n", "a table's dim is from 1 to 16384"},
  };
  EXPECT_TRUE(Rejects(Write("a.txt", "1,0.5 2\n2,1 3\n"), "\"0.5 2\" is not a number"));
  EXPECT_TRUE(Rejects(Write("a.txt", "My vectors\na 1 2\n"), "line 1: the line is neither"));
  for (const auto& [file, error] : faults) EXPECT_TRUE(Rejects(Write("a.vec", file), error));
}

TEST_F(TextFormatsTest, TextKeysInAnotherEncodingNeedItsName) {
  const std::string rows = Write("a.npy", NpyFile("<f4", "1, 1", Bytes<float>({0.5})));
  const std::vector<std::pair<std::string, ImportOptions>> cases = {
      {Write("a.csv", "caf\xe9,0.5\n"), {.text_keys = true}},
      {Write("a.vec", "1 1\ncaf\xe9 0.5\n"), {}},
      {rows, {.key_file = Write("keys", "caf\xe9\n"), .text_keys = true}}};
  for (auto [path, options] : cases) {
    EXPECT_TRUE(Rejects(path, "is not UTF-8: name the file's encoding", options));
    options.encoding = "windows-1252";
    EXPECT_EQ(Imported(path, options), (Rows{{TextKey("caf\xc3\xa9"), {0.5}}}));
    options.encoding = "bytes";
    EXPECT_EQ(Imported(path, options), (Rows{{TextKey("caf\xe9"), {0.5}}}));
    options.encoding = "klingon";
    EXPECT_TRUE(Rejects(path, "there is no encoding \"klingon\"", options));
  }
  const std::string unmarked = Write("a.txt", AsUtf16(u"7,0.5,-1.25\n-1,3,0.001", true).substr(2));
  EXPECT_TRUE(Rejects(unmarked, "--encoding UTF-16BE"));
  EXPECT_EQ(Imported(unmarked, {.encoding = "UTF-16BE"}), TwoRows());
}

TEST_F(TextFormatsTest, GzipIsReadUnlessItIsCutOrDamaged) {
  const std::string csv = "7,0.5,-1.25\n-1,3,0.001\n";
  EXPECT_EQ(Imported(WriteGzip("a.csv.gz", csv)), TwoRows());
  EXPECT_EQ(Imported(WriteGzip("a", AsUtf16(u"7;0,5;-1,25\n-1;3;0,001", false))), TwoRows());
  EXPECT_EQ(Imported(WriteGzip("a.vec.gz", "2 2\na 0.5 -1.25\nb 3 0.001\n")),
            TwoRows(TextKey("a"), TextKey("b")));
  const std::string values = Bytes<float>({0.5, -1.25, 3, 0.001F});
  const std::string npy = WriteGzip("a.npy.gz", NpyFile("<f4", "2, 2", values));
  WriteGzip("a.keys.npy.gz", NpyFile("<i8", "2,", Bytes<int64_t>({7, -1})));
  EXPECT_EQ(Imported(npy), TwoRows());
  EXPECT_EQ(Imported(npy, {.key_file = WriteGzip("keys.gz", "4\n5\n")}), TwoRows(4, 5));
  const std::string tensor = TensorFile("{" + TensorEntry("w", "F32", "2,2", 0, 16) + "}", values);
  EXPECT_EQ(Imported(WriteGzip("a.safetensors.gz", tensor)), TwoRows(0, 1));
  Write("m/key", Bytes<int64_t>({0x088b1f, 1}));  // Only by chance does it start as gzip does.
  Write("m/emb_vector", values);
  EXPECT_EQ(Imported(files_ / "m/key"), TwoRows(0x088b1f, 1));

  std::string many;
  for (int i = 0; i < 50000; ++i) many += std::to_string(i) + ",0.5,0.25\n";
  std::string packed = ReadFile(WriteGzip("b.gz", many));
  EXPECT_EQ(Imported(Write("b.gz", packed + ReadFile(WriteGzip("c.gz", csv)))).size(), 50001);
  EXPECT_TRUE(Rejects(Write("b.gz", packed.substr(0, packed.size() - 1)), "that is cut short"));
  EXPECT_TRUE(Rejects(Write("b.gz", packed + csv), "has other bytes after its end"));
  EXPECT_TRUE(Rejects(Write("b.gz", packed + packed.substr(0, 1)), "that is cut short"));
  packed[packed.size() - 6] ^= 1;  // In its checksum.
  EXPECT_TRUE(Rejects(Write("b.gz", packed), "that is damaged"));
}

TEST_F(TextFormatsTest, RealFiles) {
  const std::string folder = HOTROW_SOURCE_DIR "/../shared/data/vectors";
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << folder << " is not there";
  const Rows binary = Imported(folder + "/similarity.bin");
  ASSERT_EQ(binary.size(), 41);
  EXPECT_EQ(binary.at(TextKey("Berlin")).size(), 100);
  EXPECT_TRUE(Imported(folder + "/similarity.txt") == binary);
  EXPECT_TRUE(Imported(folder + "/similarity.nodims") == binary);
  EXPECT_EQ(Imported(folder + "/model-fp16.safetensors").size(), 29528);
}

}  // namespace
}  // namespace hotrow::test
