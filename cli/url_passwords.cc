#include "cli/url_passwords.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/str_split.h"
#include "common/status.h"

namespace hotrow::cli {
namespace {

// The USER:PASSWORD of each URL, without the @ that follows it. A password may have commas, slashes
// and @, so it reaches to the last @ before the next URL. The first URL may lack its scheme.
std::vector<std::string_view> LoginsIn(std::string_view text) {
  constexpr std::string_view kAfterScheme = "://";
  std::vector<std::string_view> logins;
  if (text.find('@') > text.find(kAfterScheme)) {
    text.remove_prefix(text.find(kAfterScheme) + kAfterScheme.size());
  }
  while (text.find('@') != std::string_view::npos) {
    const size_t next_url = text.find(kAfterScheme, text.find('@'));
    std::string_view login = text.substr(0, text.rfind('@', next_url));
    // URLs without a login may come before it.
    for (const std::string_view scheme : {"http://", "https://"}) {
      const size_t last = login.rfind(scheme);
      if (last != std::string_view::npos) login.remove_prefix(last + scheme.size());
    }
    logins.push_back(login);
    if (next_url == std::string_view::npos) break;
    text.remove_prefix(next_url + kAfterScheme.size());
  }
  return logins;
}

absl::StatusOr<std::string> PercentDecoded(std::string_view text) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    auto byte = static_cast<uint8_t>(text[at]);
    if (byte == '%') {
      const char* const digits = text.data() + at + 1;
      at += 2;
      if (at >= text.size() || std::from_chars(digits, digits + 2, byte, 16).ptr != digits + 2) {
        return Invalid("a % in the user's name or the password must be written %25");
      }
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

}  // namespace

absl::StatusOr<UrlList> ParseUrlList(std::string_view text) {
  UrlList list;
  std::string bare;
  const std::vector<std::string_view> logins = LoginsIn(text);
  for (const std::string_view login : logins) {
    if (login != logins.front()) return Invalid("the URLs must have the same user and password");
    const size_t colon = login.find(':');
    if (colon == 0 || colon == std::string_view::npos) {
      return Invalid("a URL with a login is written http://USER:PASSWORD@HOST:PORT");
    }
    HOTROW_ASSIGN_OR_RETURN(list.user, PercentDecoded(login.substr(0, colon)));
    HOTROW_ASSIGN_OR_RETURN(list.password, PercentDecoded(login.substr(colon + 1)));
    const size_t start = login.data() - text.data();
    bare += text.substr(0, start);
    text.remove_prefix(start + login.size() + 1);
  }
  list.urls = absl::StrSplit(bare.append(text), ',');
  return list;
}

void MaskPasswords(std::span<char> text) {
  for (const std::string_view login : LoginsIn({text.data(), text.size()})) {
    const size_t colon = login.find(':');
    const size_t start = login.data() - text.data();
    if (colon == std::string_view::npos || start == 0) continue;  // At 0 it is in no URL.
    std::ranges::fill(text.subspan(start, login.size()).subspan(colon + 1), '*');
  }
}

}  // namespace hotrow::cli
