#include "common/net/tokens.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "common/small_file.h"
#include "common/status.h"

namespace hotrow {
namespace {

std::string_view WithoutSpace(std::string_view text) {
  while (!text.empty() && absl::ascii_isspace(text.front())) text.remove_prefix(1);
  while (!text.empty() && absl::ascii_isspace(text.back())) text.remove_suffix(1);
  return text;
}

}  // namespace

absl::StatusOr<std::string> ParseToken(std::string_view text) {
  constexpr size_t kShortest = 16;
  constexpr size_t kLongest = 1024;
  text = WithoutSpace(text);
  if (!std::ranges::all_of(text, absl::ascii_isgraph)) {
    return Invalid("a token is one word of printable ASCII, but this has other characters");
  }
  if (text.size() < kShortest || text.size() > kLongest) {
    return Invalid(
        "a token has {} to {} characters, but this has {}: `openssl rand -hex 32` makes one",
        kShortest, kLongest, text.size());
  }
  return std::string(text);
}

absl::StatusOr<std::vector<std::string>> ReadTokenFile(const std::string& path) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  const bool may_be_token =
      ParseToken(path).ok() && path[0] != '/' && path.find('.') == std::string::npos;
  if (may_be_token && access(path.c_str(), F_OK) != 0) {
    return Invalid(
        "there is no such token file; its name is not shown, as it may be a token itself");
  }
  HOTROW_ASSIGN_OR_RETURN(const std::string text, ReadSmallTextFile(path, "the token file"));
  std::string_view rest = text;
  if (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());
  const char line_end = rest.find('\n') == std::string_view::npos ? '\r' : '\n';
  std::vector<std::string> tokens;
  for (size_t number = 1; !rest.empty(); ++number) {
    const size_t end = std::min(rest.find(line_end), rest.size() - 1) + 1;
    const std::string_view line = WithoutSpace(rest.substr(0, end));
    rest.remove_prefix(end);
    if (line.empty() || line.starts_with('#')) continue;
    absl::StatusOr<std::string> token = ParseToken(line);
    if (!token.ok())
      return Annotate(token.status(), fmt::format("{}, line {}", Quote(path), number));
    tokens.push_back(*std::move(token));
  }
  if (tokens.empty()) return Invalid("the token file {} has no token", Quote(path));
  return tokens;
}

}  // namespace hotrow
