#ifndef HOTROW_COMMON_FILE_ERROR_H_
#define HOTROW_COMMON_FILE_ERROR_H_

#include <cerrno>
#include <string>
#include <string_view>

#include "common/local_path.h"
#include "common/status.h"

namespace hotrow {

// The error for errno, as in: cannot read "rows.npy": Permission denied.
inline absl::Status FileError(std::string_view action, const std::string& path) {
  const int cause = errno;
  if (cause == ENOENT) HOTROW_RETURN_IF_ERROR(ValidateLocalPath("the file's name", path));
  return Error(
      cause == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kFailedPrecondition,
      "cannot {} {}: {}", action, Quote(path), ErrnoText(cause));
}

}  // namespace hotrow

#endif  // HOTROW_COMMON_FILE_ERROR_H_
