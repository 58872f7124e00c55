#include "cli/url_passwords.h"

#include <gmock/gmock.h>

#include "tests/support/status_matchers.h"

namespace hotrow::test {
namespace {

TEST(UrlPasswords, AreTakenOutOfTheUrlsWhateverTheyContain) {
  for (const auto& [written, password] : {std::pair<std::string, std::string>{"plain", "plain"},
                                          {"a,b@c/d:e#f? g", "a,b@c/d:e#f? g"},
                                          {"%40%2c%25", "@,%"},
                                          {"", ""}}) {
    const std::string login = "me:" + written + "@";
    for (const auto& [first, second] :
         {std::pair<std::string, std::string>{login, login}, {login, ""}, {"", login}}) {
      std::string text = "http://";
      text.append(first).append("a:1,https://").append(second).append("[::1]:2");
      const cli::UrlList list = Must(cli::ParseUrlList(text));
      EXPECT_THAT(list.urls, ::testing::ElementsAre("http://a:1", "https://[::1]:2")) << text;
      EXPECT_EQ(list.user, "me");
      EXPECT_EQ(list.password, password);
    }
  }
  EXPECT_EQ(Must(cli::ParseUrlList("http://a:1")).user, "");
  EXPECT_THAT(Must(cli::ParseUrlList("me:secret@a:1")).urls, ::testing::ElementsAre("a:1"));
}

TEST(UrlPasswords, AreNotQuotedWhenTheyAreRefused) {
  for (const auto& [text, cause] : {std::pair("http://me:secret@a,http://me:secret2@b", "the same"),
                                    {"http://me:secret%@a", "%25"},
                                    {"http://me:%secret@a", "%25"},
                                    {"http://secret@a", "USER:PASSWORD"},
                                    {"http://:secret@a", "USER:PASSWORD"}}) {
    const absl::Status status = cli::ParseUrlList(text).status();
    EXPECT_TRUE(Fails(status, absl::StatusCode::kInvalidArgument, cause));
    EXPECT_THAT(status.ToString(), ::testing::Not(::testing::HasSubstr("secret")));
  }
}

TEST(UrlPasswords, AreMaskedAndNothingElseIs) {
  const auto masked = [](std::string text) {
    cli::MaskPasswords(text);
    return text;
  };
  EXPECT_EQ(masked("--etcd=http://a:1,http://me:p@,w@b:2,https://me:x@c"),
            "--etcd=http://a:1,http://me:****@b:2,https://me:*@c");
  for (const char* const text :
       {"", "@", "--memory: \"a@b\" is no size", "http://a:1", "x://me@a"}) {
    EXPECT_EQ(masked(text), text);
  }
}

}  // namespace
}  // namespace hotrow::test
