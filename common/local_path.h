#ifndef HOTROW_COMMON_LOCAL_PATH_H_
#define HOTROW_COMMON_LOCAL_PATH_H_

#include <string_view>

#include "common/status.h"

namespace hotrow {

// Refuses a URL, which the system would take for a folder such as "s3:". A library for paths may
// have made one slash of its two, or put a directory before it. `what` is for the message, which
// leaves out all after the scheme, since that may hold a password.
inline absl::Status ValidateLocalPath(std::string_view what, std::string_view path) {
  size_t colon = path.find("://");
  if (colon == std::string_view::npos) {
    colon = path.find(":/");
    if (colon == std::string_view::npos || path.find('/') < colon) return absl::OkStatus();
  }
  const std::string_view before = path.substr(0, colon);
  return Invalid("{} is a URL with the scheme {}, but must be a path on a mounted file system",
                 what, Quote(before.substr(before.rfind('/') + 1)));
}

}  // namespace hotrow

#endif  // HOTROW_COMMON_LOCAL_PATH_H_
