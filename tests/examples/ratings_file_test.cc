#include "examples/recommender/ratings_file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zlib.h>

#include <fstream>
#include <set>

#include "absl/strings/str_replace.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace recommender {
namespace {

using hotrow::TextKey;
using hotrow::test::Fails;
using hotrow::test::Must;
using ::testing::ElementsAre;

constexpr char kClean[] = "1,10,4.5\n1,11,3\n2,10,-2\n3,12,0\n3,10,100\n";

std::string CleanWith(const std::string& from, const std::string& to) {
  return absl::StrReplaceAll(kClean, {{from, to}});
}

// ASCII text with each character widened to `width` bytes.
std::string Widened(const std::string& text, size_t width, bool big_endian) {
  const std::string zeros(width - 1, '\0');
  std::string wide;
  for (const char c : text) wide += big_endian ? zeros + c : c + zeros;
  return wide;
}

class RatingsFileTest : public ::testing::Test {
 protected:
  absl::StatusOr<RatingsFile> Read(const std::string& bytes) const {
    std::ofstream(dir_ / "ratings") << bytes;
    return ReadRatingsFile(dir_ / "ratings");
  }

  const std::string clean_ = kClean;
  hotrow::test::TempDir dir_;
};

TEST_F(RatingsFileTest, FilesAsPeopleSaveThemReadLikeCleanOnes) {
  const std::vector<Rating> expected = {{TextKey("1"), TextKey("10"), 4.5},
                                        {TextKey("1"), TextKey("11"), 3},
                                        {TextKey("2"), TextKey("10"), -2},
                                        {TextKey("3"), TextKey("12"), 0},
                                        {TextKey("3"), TextKey("10"), 100}};
  const std::vector<std::string> variants = {
      clean_,
      CleanWith(",", "::"),
      CleanWith(",", ";"),
      CleanWith(",", "\t"),
      CleanWith(",", " \xc2\xa0, "),
      CleanWith("\n", "\r\n"),
      CleanWith("\n", "\r"),
      CleanWith("\n", ",,\n\n  \n,,\n"),
      CleanWith("\n", ",1365029107,a;b;4\n"),
      CleanWith("\n", ",\"two\n7,8,9\"\"\"\n"),
      CleanWith("\n", ",\"Weird Al\" Yankovic\n"),
      CleanWith("4.5", "\"4,5\""),
      CleanWith("4.5", "+45e-1"),
      CleanWith("-", "\xe2\x88\x92"),
      CleanWith("2,10", "\"2\", \"10\" "),
      absl::StrReplaceAll(kClean, {{",", ";"}, {".", ","}, {"\n", ";1,5;2,5\n"}}),
      clean_.substr(0, clean_.size() - 1),
      clean_ + "\x1a",
      "\xef\xbb\xbf" + clean_,
      "\xff\xfe" + Widened(clean_, 2, false),
      "\xfe\xff" + Widened(clean_, 2, true),
      std::string("\xff\xfe\0\0", 4) + Widened(clean_, 4, false),
      "userId,movieId,rating,timestamp\n" + clean_,
      "Ratings, 2024\nExported:,today,\n\nuser,item,rating\n" + clean_ + "# The end\n",
      "u,i,r\n" + CleanWith("2,10", "u,i,r\n2,10"),
      CleanWith("3,12", "3.0,12.0"),
      "```csv\n" + clean_ + "```\n",
      "sep=|\n" + CleanWith(",", "|"),
  };
  for (const std::string& variant : variants) {
    const absl::StatusOr<RatingsFile> file = Read(variant);
    ASSERT_OK(file) << variant;
    EXPECT_EQ(file->ratings, expected) << variant;
  }
}

TEST_F(RatingsFileTest, ReadsGzipAndANamedEncoding) {
  const std::vector<Rating> expected = Must(Read(clean_)).ratings;
  EXPECT_TRUE(Fails(Read(Widened(clean_, 2, false)), absl::StatusCode::kInvalidArgument,
                    "--encoding UTF-16LE"));
  EXPECT_EQ(Must(ReadRatingsFile(dir_ / "ratings", "UTF-16LE")).ratings, expected);
  gzFile packed = gzopen((dir_ / "ratings.gz").c_str(), "wb");
  ASSERT_GT(gzputs(packed, kClean), 0);
  ASSERT_EQ(gzclose(packed), Z_OK);
  EXPECT_EQ(Must(ReadRatingsFile(dir_ / "ratings.gz")).ratings, expected);
}

TEST_F(RatingsFileTest, TellsWhichLinesItSkipped) {
  EXPECT_THAT(Must(Read("Title\n\nu,i,r\n" + clean_ + "# note\n")).skipped_lines,
              ElementsAre(1, 3, 9));
}

TEST_F(RatingsFileTest, IdsThatDifferAsTextAreDifferent) {
  const RatingsFile file =
      Must(Read("alice,a,1\n7,a,1\n007,a,1\n-1,a,1\n18446744073709551615,a,1\n"
                "18446744073709551623,a,1\n\"Doe, \"\"J\"\"\",Am\xe9lie,1\n"));
  std::set<hotrow::Key> users;
  for (const Rating& rating : file.ratings) users.insert(rating.user);
  EXPECT_EQ(users.size(), 7);
  EXPECT_EQ(file.ratings.back(), (Rating{TextKey("Doe, \"J\""), TextKey("Am\xe9lie"), 1}));
}

TEST_F(RatingsFileTest, WhatIsBrokenOrAmbiguousGetsItsLineAndCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "no ratings"},
      {CleanWith(",", " "), "separated by"},
      {"1,2,3\n4,5,6\n", "at least 5, but it has 2"},
      {CleanWith("4.5", "good"), "line 1: the rating is \"good\""},
      {CleanWith("4.5", ""), "line 1: the rating is \"\""},
      {"ann,film,N/A\n" + clean_, "line 1: the rating is \"N/A\""},
      {"ann,film,#DIV/0!\n" + clean_, "line 1: the rating is"},
      {"user,item,rating\nann,film,about 3\n" + clean_, "line 2: the rating is \"about 3\""},
      {CleanWith("-2", "NaN"), "line 3: the rating is \"NaN\""},
      {CleanWith("-2", "-inf"), "line 3: the rating is \"-inf\", beyond"},
      {CleanWith("-2", "1365029107"), "line 3: the rating is \"1365029107\", beyond"},
      {clean_ + "4,10", "line 6: \"4 10\" is not a user, an item and a rating"},
      {clean_ + "Total,,105.5\n", "line 6: the item is empty"},
      {clean_ + "\"4,10,1\n5,10,1\n", "line 6: a quote is opened and never closed"},
      {clean_ + "1.23457E+17,10,1\n", "line 6: the user is \"1.23457E+17\""},
      {clean_ + "#4,10,1\n", "line 6 may be a comment"},
      {clean_ + "4,10,\"3,5\"\n", "one decimal mark"},
      {CleanWith("4.5", "\"1,234\""), "line 1: the comma in \"1,234\""},
      {CleanWith("4.5", "4,5"), "line 1 has more fields than other lines"},
      {"u,i,r\n" + CleanWith("\n", ",5\n"), "line 2 has more fields than the header"},
      {",user,item,rating\n" + CleanWith("\n", ",5\n"), "line 1: the columns are"},
      {"item,user,rating\n" + clean_, "line 1: the columns are"},
      {"\xff\xfe" + Widened(clean_, 2, false) + "4", "line 6: the text is cut short"},
      {clean_ + '\0', "line 6: there is a zero byte"},
      {"PK\x03\x04", "workbook"},
  };
  for (const auto& [bytes, text] : cases) {
    EXPECT_TRUE(Fails(Read(bytes), absl::StatusCode::kInvalidArgument, text)) << bytes;
  }
}

TEST_F(RatingsFileTest, NamesAPathThatIsNoFile) {
  EXPECT_TRUE(Fails(ReadRatingsFile(dir_ / "absent"), absl::StatusCode::kNotFound,
                    "absent\": No such file"));
  EXPECT_TRUE(Fails(ReadRatingsFile(dir_.path()), absl::StatusCode::kInvalidArgument, "directory"));
}

TEST(Dataset, HoldsOutEveryFifthRating) {
  std::vector<Rating> ratings;
  for (hotrow::Key i = 1; i <= 11; ++i) ratings.push_back({i, 0, i % 5 == 0 ? 9.0F : 2.0F});
  const Dataset data(ratings);
  EXPECT_THAT(data.held_out.at(0).users, ElementsAre(5, 10));
  EXPECT_THAT(data.users, ElementsAre(1, 2, 3, 4, 6, 7, 8, 9, 11));
  EXPECT_EQ(data.mean, 2);
  EXPECT_THAT(data.held_out.at(0).values, ElementsAre(7, 7));
}

}  // namespace
}  // namespace recommender
