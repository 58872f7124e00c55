// Tokens as users keep them. No error shows one.

#ifndef HOTROW_COMMON_NET_TOKENS_H_
#define HOTROW_COMMON_NET_TOKENS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace hotrow {

// `text` without the space around it, if that is 16 to 1,024 printable ASCII characters.
absl::StatusOr<std::string> ParseToken(std::string_view text);

// At least one, each on its own line. Blank lines and those that start with # are skipped.
absl::StatusOr<std::vector<std::string>> ReadTokenFile(const std::string& path);

}  // namespace hotrow

#endif  // HOTROW_COMMON_NET_TOKENS_H_
