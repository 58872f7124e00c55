#include "common/small_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "common/status.h"
#include "common/unique_fd.h"
#include "hotrow/size.h"

namespace hotrow {

absl::StatusOr<std::string> ReadSmallTextFile(const std::string& path, std::string_view what) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  for (;;) {
    char buffer[4096];
    const ssize_t got = fd.valid() ? read(fd.get(), buffer, sizeof buffer) : -1;
    if (got == 0) break;
    if (got < 0) {
      const std::string cause = ErrnoText(errno);
      return Invalid("cannot read {} {}: {}", what, Quote(path), cause);
    }
    text.append(buffer, got);
    if (text.size() > kMiB) {
      return Invalid("{} is larger than 1 MiB, so it cannot be {}", Quote(path), what);
    }
  }
  if (text.find('\0') == std::string::npos) return text;
  return Invalid("{} is UTF-16 or not text: save it as UTF-8", Quote(path));
}

absl::Status CheckRereadable(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::is_other(path, error)) return absl::OkStatus();
  return Invalid("{} is a pipe or a device, but must be a file, which can be read again",
                 Quote(path));
}

}  // namespace hotrow
