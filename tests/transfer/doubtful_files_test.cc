// Files that could be read in two ways, or that say of themselves that they are not what they seem.

#include "tests/transfer/transfer_fixture.h"

namespace hotrow::test {
namespace {

using DoubtfulFilesTest = TransferTest;

Rows Movies(Key a = 318, Key b = 42) { return {{a, {0.5, 0.75}}, {b, {-1, 0.25}}}; }
std::string MovieValues() { return Bytes<float>({0.5, 0.75, -1, 0.25}); }

TEST_F(DoubtfulFilesTest, AnIndexBeforeTheKeysIsNotTakenForThem) {
  const std::string rows = "0,318,0.5,0.75\n1,42,-1,0.25\n";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {",movieId,x,y\n" + rows, "\"movieId\" as column 2"},
      {",movie,x,y\n9,318.0,0.5,0.75\n4,42.0,-1,0.25\n", "\"movie\" as column 2"},
      {"Unnamed: 0,movie,x,y\n" + rows, "\"movie\" as column 2"},
      {"row,movieid,x,y\n" + rows, "\"movieid\" as column 2"},
      {"id,movie_id,x,y\n" + rows, "\"movie_id\" as column 2"},
      {"\"\",\"m\",\"x\",\"y\"\n\"1\",318,0.5,0.75\n\"2\",42,-1,0.25\n", "\"m\" as column 2"},
      {",0,1,2\n" + rows, "\"0\" as column 2"},
      {rows, "no fractions in column 2"}};
  for (const auto& [file, error] : cases) {
    const std::string path = Write("a.csv", file);
    EXPECT_TRUE(Rejects(path, error + ", which may be the keys: add --key-column 2")) << file;
    EXPECT_TRUE(Rejects(path, "--key-column 2", {.text_keys = true})) << file;
    EXPECT_EQ(Imported(path, {.key_column = "2"}), Movies()) << file;
  }
  const std::string path = Write("a.csv", ",movieId,x,y\n" + rows);
  EXPECT_EQ(Imported(path, {.key_column = "movieId"}), Movies());
  EXPECT_EQ(Imported(path, {.skip_lines = 1, .key_column = "movieId"}), Movies());
  EXPECT_EQ(Imported(path, {.key_column = "1"}).at(0), (std::vector<float>{318, 0.5, 0.75}));
  EXPECT_TRUE(Rejects(path, "--key-column 2", {.skip_lines = 1}));
  EXPECT_TRUE(Rejects(path, "has no column \"film\"", {.key_column = "film"}));
  EXPECT_TRUE(Rejects(path, "counted from 1", {.key_column = "0"}));
  EXPECT_TRUE(Rejects(path, "has no values after column 4", {.key_column = "y"}));
  EXPECT_TRUE(Rejects(path, "has no values after column 9", {.key_column = "9"}));
  EXPECT_TRUE(
      Rejects(Write("a.csv", "x,id,y\n0.5,7,1\n"), "has values in column 1", {.key_column = "id"}));

  const std::string words = Write("a.csv", ";word;0;1\n0;a;0,5;0,75\n1;b;-1;0,25\n");
  EXPECT_TRUE(Rejects(words, "--key-column 2", {.text_keys = true}));
  for (const std::string column : {"word", "2"}) {
    EXPECT_EQ(Imported(words, {.text_keys = true, .key_column = column}),
              Movies(TextKey("a"), TextKey("b")));
  }
}

TEST_F(DoubtfulFilesTest, AColumnOfWholeNumbersAmongFractionsMayBeTheKeys) {
  std::string rows;
  std::string with_bias;
  for (int i = 10; i < 20; ++i) {
    rows += std::to_string(i) + ",0.5," + std::to_string(7 * i) + "\n";
    with_bias += std::to_string(i) + ",0.5,1\n";
  }
  EXPECT_TRUE(Rejects(Write("a.csv", rows), "column 3, which may be the keys: move it before"));
  EXPECT_TRUE(
      Rejects(Write("a.csv", "0.5,1\n2,3\n"), "has fractions in column 1", {.text_keys = true}));
  EXPECT_EQ(Imported(Write("a.csv", "key,v0,v1\n" + rows)).size(), 10);
  EXPECT_EQ(Imported(Write("a.csv", with_bias)).size(), 10);
}

TEST_F(DoubtfulFilesTest, AFirstRowWithoutValuesIsNoHeader) {
  const std::string rows = "\na,0.5,0.75\nb,-1,0.25\n";
  for (const std::string first :
       {"pad,NA,NA", "pad,,", "pad,None,null", "pad,#N/A,#DIV/0!", "pad,-,?", "pad,tbd,tbd",
        "pad,NA", "pad,,x", "id,NA,NA", "pad,0.5f,-1f", "pad,5%,7%"}) {
    const std::string path = Write("a.csv", first + rows);
    EXPECT_TRUE(Rejects(path, "on line 1: correct or delete the line", {.text_keys = true}))
        << first;
    EXPECT_EQ(Imported(path, {.text_keys = true, .skip_lines = 1}),
              Movies(TextKey("a"), TextKey("b")));
  }
  EXPECT_EQ(Imported(Write("a.csv", "Words,,\nword,x,y" + rows), {.text_keys = true}).size(), 2);
  EXPECT_TRUE(Rejects(Write("a.csv", "word,0,1" + rows), "a header or a row", {.text_keys = true}));
  EXPECT_TRUE(Rejects(Write("a.csv", "0,1,2\n7,0.5,1\n"), "a header or a row"));
  EXPECT_TRUE(Rejects(Write("a.csv", "NA,NA,NA\n7,0.5,1\n"), "on line 1: correct"));
  EXPECT_TRUE(Rejects(Write("a.csv", "1x,1,2\n7,0.5,1\n"), "line 1: the key \"1x\""));
}

TEST_F(DoubtfulFilesTest, ValuesWithCommasBetweenThemAreNotDecimals) {
  EXPECT_EQ(Imported(Write("a", "318\t0.5,0.75\n42\t-1,0.25\n")), Movies());
  EXPECT_EQ(Imported(Write("a", "a\t0.5,0.75\nb\t-1,0.25\n"), {.text_keys = true}),
            Movies(TextKey("a"), TextKey("b")));
  EXPECT_EQ(Imported(Write("a", "17\t1,2,3\n")), (Rows{{17, {1, 2, 3}}}));
  EXPECT_EQ(Imported(Write("a", "17\t1,2\n18\t3,-4\n")), (Rows{{17, {1, 2}}, {18, {3, -4}}}));
  EXPECT_EQ(Imported(Write("a", "17\t1,5\n18\t0,0625\n")), (Rows{{17, {1.5}}, {18, {0.0625}}}));
  for (const std::string file : {"17\t1,5\n", "17;1,5\n", "id\trow\n17\t1,5\n", "17,\"1,5\"\n"}) {
    const std::string path = Write("a", file);
    EXPECT_TRUE(Rejects(path, "add --dim 1 or --dim 2"));
    EXPECT_EQ(Imported(path, {.settings = {{"dim", "1"}}}), (Rows{{17, {1.5}}}));
    EXPECT_EQ(Imported(path, {.settings = {{"dim", "2"}}}), (Rows{{17, {1, 5}}}));
  }
  EXPECT_TRUE(Rejects(Write("a.vec", "a 1,2\n"), "may be one value or two"));
  EXPECT_TRUE(
      Rejects(Write("a.csv", "a;0.5,0.75\n"), "keys that end in a number", {.text_keys = true}));
}

TEST_F(DoubtfulFilesTest, WordsThatAreNumbersMayBeIntegerKeysOrTextKeys) {
  const std::string rows = "318 0.5 0.75\n42 -1 0.25\n";
  const std::string binary =
      "318 " + MovieValues().substr(0, 8) + "\n42 " + MovieValues().substr(8);
  for (const std::string& file : {"2 2\n" + rows, rows, "2 2\n" + binary}) {
    const std::string path = Write("graph.emb", file);
    EXPECT_TRUE(Rejects(path, "add --integer-keys if they are the keys, or --text"));
    EXPECT_EQ(Imported(path, {.integer_keys = true}), Movies());
    EXPECT_EQ(Imported(path, {.text_keys = true}), Movies(TextKey("318"), TextKey("42")));
    EXPECT_TRUE(Rejects(path, "not both", {.text_keys = true, .integer_keys = true}));
  }
  const std::string items = Write("items", "3 2\n</s> 0 0\n" + rows);
  EXPECT_TRUE(Rejects(items, "--integer-keys"));
  EXPECT_EQ(Imported(items, {.integer_keys = true}), Movies());
  EXPECT_TRUE(Rejects(Write("matrix", "0.5 0.75\n-1 0.25\n"), "Rows without keys"));
  EXPECT_TRUE(
      Rejects(Write("a", rows + "x 1 2\n"), "line 3: the key \"x\"", {.integer_keys = true}));
}

TEST_F(DoubtfulFilesTest, ATensorBesideTheRowsMayHaveTheKeys) {
  const auto file = [&](const std::string& name, const std::string& dtype,
                        const std::string& shape) {
    return Write("model", TensorFile("{" + TensorEntry("w", "F32", "2,2", 0, 16) + "," +
                                         TensorEntry(name, dtype, shape, 16, 24) + "}",
                                     MovieValues() + Bytes<int32_t>({318, 42})));
  };
  for (const auto& [name, shape] : {std::pair{"ids", "2"}, {"vocabulary", "2"}, {"ids", "2,1"}}) {
    const std::string path = file(name, "I32", shape);
    EXPECT_TRUE(Rejects(path, "if it has their keys, or --row-numbers"));
    EXPECT_EQ(Imported(path, {.key_tensor = name}), Movies());
    EXPECT_EQ(Imported(path, {.row_numbers = true}), Movies(0, 1));
  }
  EXPECT_EQ(Imported(file("keys", "I32", "2,1")), Movies());
  EXPECT_EQ(Imported(file("norms", "F32", "2")), Movies(0, 1));
  EXPECT_TRUE(Rejects(file("item_ids", "F32", "2"), "--key-tensor \"item_ids\""));
  EXPECT_TRUE(Rejects(file("ids", "I32", "2"), "has no 1-D tensor \"k\"", {.key_tensor = "k"}));
}

TEST_F(DoubtfulFilesTest, AFileBesideTheRowsMayHaveTheKeys) {
  const std::string arrays[] = {
      Write("a.npy", NpyFile("<f4", "2, 2", MovieValues())),
      Write("b.safetensors",
            TensorFile("{" + TensorEntry("w", "F32", "2,2", 0, 16) + "}", MovieValues()))};
  const std::pair<std::string, std::string> key_files[] = {
      {"ids.npy", NpyFile("<i8", "2,", Bytes<int64_t>({318, 42}))},
      {"b.keys.npy", NpyFile("<i8", "2,", Bytes<int64_t>({318, 42}))},
      {"item_ids.txt", "318\n42\n"},
      {"movieIds.csv", "movie\n318\n42\n"}};
  Write("user_ids.txt", "1\n2\n3\n4\n");
  Write("shop_ids.txt", "1\n");
  for (const std::string& array : arrays) {
    EXPECT_EQ(Imported(array), Movies(0, 1));
    for (const auto& [name, bytes] : key_files) {
      const std::string keys = Write(name, bytes);
      EXPECT_TRUE(Rejects(array, name + "\" has one for each row"));
      EXPECT_EQ(Imported(array, {.key_file = keys}), Movies());
      EXPECT_EQ(Imported(array, {.row_numbers = true}), Movies(0, 1));
      std::filesystem::remove(keys);
    }
  }
}

TEST_F(DoubtfulFilesTest, DynamicEmbWhoseRanksShareAKeyIsRefusedWithoutMetadataToo) {
  for (const std::string rank : {"0", "1"}) {
    Write("d/t_emb_keys.rank_" + rank + ".world_size_2", Bytes<int64_t>({0, 1}));
    Write("d/t_emb_values.rank_" + rank + ".world_size_2", MovieValues());
  }
  EXPECT_TRUE(Rejects(files_ / "d", "has key 0 more than once"));
}

TEST_F(DoubtfulFilesTest, DynamicEmbIsReadAsItsMetadataSays) {
  const auto dump = [&](const std::string& json, const std::string& values) {
    for (const size_t rank : {0, 1}) {
      const std::string place = ".rank_" + std::to_string(rank) + ".world_size_2";
      Write("d/t_emb_keys" + place, Bytes<int64_t>({rank == 0 ? 318 : 42}));
      Write("d/t_emb_values" + place, values.substr(rank * values.size() / 2, values.size() / 2));
    }
    Write("d/t_opt_args.json", json);
    return files_ / "d";
  };
  EXPECT_EQ(Imported(dump(R"({"dist_type": "roundrobin"})", MovieValues())), Movies());
  EXPECT_EQ(Imported(dump(R"({"embedding_dtype": "bfloat16", "embedding_dim": 2})",
                          Bytes<uint16_t>({0x3f00, 0x3f40, 0xbf80, 0x3e80}))),
            Movies());
  EXPECT_TRUE(Rejects(dump(R"({"dist_type": "continuous"})", MovieValues()), "local to each rank"));
  EXPECT_TRUE(Rejects(dump(R"({"embedding_dim": 4})", MovieValues()), "gives dim 4"));
  EXPECT_TRUE(Rejects(dump(R"({"embedding_dtype": "int8"})", MovieValues()), "dtype \"int8\""));
  EXPECT_TRUE(Rejects(dump(R"({"dist_type": "cont)", MovieValues()), "is no JSON object"));
}

TEST_F(DoubtfulFilesTest, SokIsCheckedAgainstItsMetadata) {
  const auto dump = [&](const std::string& keys, const std::string& values) {
    Write("s/t_0-key", SokFile(0, 1, keys));
    Write("s/t_0-weight", SokFile(1, 5, values));
    return files_ / "s";
  };
  const std::string keys = Bytes<int64_t>({318, 42});
  // Ours is the second of two tables.
  for (const std::string names : {"ut_0", "ut:0", "    "}) {
    Write("s/meta_info", Bytes<uint32_t>({2, 1, 1, 5, 5, 8, 2}, true) +
                             Bytes<uint64_t>({9, 2}, true) + std::string(255, ' ') + names[0] +
                             std::string(253, ' ') + names.substr(1) + std::string(64, ' '));
    EXPECT_EQ(Imported(dump(keys, MovieValues())), Movies());
    EXPECT_TRUE(Rejects(dump(keys, MovieValues().substr(0, 8)), "has 2 rows of 1 value, but"));
    EXPECT_TRUE(Rejects(dump(keys.substr(0, 8), MovieValues()), "has 1 row of 4 values, but"));
    EXPECT_TRUE(Rejects(dump(keys.substr(0, 8), MovieValues().substr(0, 8)), "meta_info\" gives"));
  }
  Write("s/meta_info", Bytes<uint32_t>({1, 1}, true));
  EXPECT_TRUE(Rejects(dump(keys, MovieValues()), "meta_info\" is cut short"));
}

}  // namespace
}  // namespace hotrow::test
