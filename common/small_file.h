#ifndef HOTROW_COMMON_SMALL_FILE_H_
#define HOTROW_COMMON_SMALL_FILE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace hotrow {

// All of a file or a pipe of at most 1 MiB, which must not be UTF-16. `what` is for errors, such as
// "the configuration". They never show what the file holds.
absl::StatusOr<std::string> ReadSmallTextFile(const std::string& path, std::string_view what);

// Fails for a pipe or a device. A file that is missing is left to whoever reads it.
absl::Status CheckRereadable(const std::string& path);

}  // namespace hotrow

#endif  // HOTROW_COMMON_SMALL_FILE_H_
