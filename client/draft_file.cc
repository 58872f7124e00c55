#include "client/draft_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <random>
#include <vector>

#include "common/local_path.h"
#include "common/status.h"
#include "hotrow/size.h"

namespace hotrow::internal {

absl::Status FileError(std::string_view action, const std::string& path) {
  const int cause = errno;
  if (cause == ENOENT) HOTROW_RETURN_IF_ERROR(ValidateLocalPath("the file's name", path));
  return Error(
      cause == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kFailedPrecondition,
      "cannot {} {}: {}", action, Quote(path), ErrnoText(cause));
}

std::string DraftNameFor(const std::string& path) {
  return fmt::format("{}.{:08x}.tmp", path, std::random_device()());
}

std::string FollowLinks(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::is_symlink(path, error)) return path;
  const std::string followed = std::filesystem::canonical(path, error);
  return error ? path : followed;
}

absl::Status SyncParentOf(const std::string& path) {
  const std::string parent = std::filesystem::path(path).parent_path() / ".";
  const UniqueFd fd(open(parent.c_str(), O_RDONLY | O_CLOEXEC));
  // A directory may be writable and not readable, and some file systems cannot sync one.
  if (!fd.valid() || fsync(fd.get()) == 0 || errno == EINVAL) return absl::OkStatus();
  return FileError("sync the directory of", path);
}

absl::StatusOr<std::unique_ptr<DraftFile>> DraftFile::Create(const std::string& target) {
  struct stat old = {};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (target.empty() || target.ends_with('/') || (exists && !S_ISREG(old.st_mode))) {
    return Invalid("cannot write {}: name a regular file, not a directory, a pipe or a device",
                   Quote(target));
  }
  std::unique_ptr<DraftFile> file(new DraftFile);
  file->target_ = FollowLinks(target);
  const std::string draft = DraftNameFor(file->target_);
  const mode_t mode = exists ? old.st_mode & 0777 : 0666;  // A private file stays private.
  file->fd_ = UniqueFd(open(draft.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!file->fd_.valid()) return FileError("write", target);
  file->draft_ = draft;
  return file;
}

DraftFile::~DraftFile() {
  if (!draft_.empty()) unlink(draft_.c_str());
}

absl::Status DraftFile::WriteAt(uint64_t offset, const void* data, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t put = pwrite(fd_.get(), static_cast<const char*>(data) + done, bytes - done,
                               static_cast<off_t>(offset + done));
    if (put < 0 && errno != EINTR) return FileError("write", target_);
    done += std::max<ssize_t>(put, 0);
  }
  return absl::OkStatus();
}

absl::Status DraftFile::Append(const void* data, size_t bytes) {
  return WriteAt(std::exchange(size_, size_ + bytes), data, bytes);
}

absl::Status DraftFile::AppendAllOf(const DraftFile& other) {
  std::vector<char> piece(kMiB);
  for (uint64_t done = 0; done < other.size_;) {
    const ssize_t got =
        pread(other.fd_.get(), piece.data(), piece.size(), static_cast<off_t>(done));
    if (got <= 0) return FileError("read back", other.draft_);
    HOTROW_RETURN_IF_ERROR(Append(piece.data(), got));
    done += got;
  }
  return absl::OkStatus();
}

absl::Status DraftFile::OverwriteStart(std::string_view text) const {
  return WriteAt(0, text.data(), text.size());
}

absl::Status DraftFile::Sync() const {
  return fsync(fd_.get()) == 0 ? absl::OkStatus() : FileError("write", target_);
}

absl::Status DraftFile::CommitAs(const std::string& path) {
  HOTROW_RETURN_IF_ERROR(Sync());
  if (std::rename(draft_.c_str(), path.c_str()) != 0) return FileError("write", path);
  draft_.clear();
  return SyncParentOf(path);
}

}  // namespace hotrow::internal
