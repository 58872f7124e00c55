#include "common/input/scratch_file.h"

#include <fcntl.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <utility>

#include "common/status.h"

namespace hotrow {
namespace {

absl::Status ScratchError(int cause) {
  return Error(absl::StatusCode::kResourceExhausted,
               "cannot use a temporary file: {}. Set TMPDIR to a directory that has room",
               ErrnoText(cause));
}

}  // namespace

absl::Status ScratchFile::Append(const void* from, size_t bytes) {
  if (!fd_.valid()) {
    std::error_code error;
    std::string path = std::filesystem::temp_directory_path(error) / "hotrow.XXXXXX";
    if (error) return ScratchError(error.value());
    fd_ = UniqueFd(mkostemp(path.data(), O_CLOEXEC));
    if (!fd_.valid() || unlink(path.c_str()) != 0) return ScratchError(errno);
  }
  for (size_t done = 0; done < bytes;) {
    const ssize_t put = write(fd_.get(), static_cast<const char*>(from) + done, bytes - done);
    if (put < 0 && errno != EINTR) return ScratchError(errno);
    done += std::max<ssize_t>(put, 0);
  }
  size_ += bytes;
  return absl::OkStatus();
}

absl::Status ScratchFile::ReadAt(uint64_t offset, size_t bytes, void* to) const {
  const ssize_t got = pread(fd_.get(), to, bytes, static_cast<off_t>(offset));
  return std::cmp_equal(got, bytes) ? absl::OkStatus() : ScratchError(got < 0 ? errno : EIO);
}

}  // namespace hotrow
