// URLs of the form SCHEME://USER:PASSWORD@HOST, whose password must show nowhere.

#ifndef HOTROW_CLI_URL_PASSWORDS_H_
#define HOTROW_CLI_URL_PASSWORDS_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace hotrow::cli {

struct UrlList {
  std::vector<std::string> urls;  // Without USER:PASSWORD@.
  std::string user;
  std::string password;
};

// Reads URLs that are separated by commas. Those that have a login must have the same one. It may
// have any character as it is, except that % starts an escape such as %40.
absl::StatusOr<UrlList> ParseUrlList(std::string_view text);

// Overwrites the password of each URL in `text` with asterisks.
void MaskPasswords(std::span<char> text);

}  // namespace hotrow::cli

#endif  // HOTROW_CLI_URL_PASSWORDS_H_
