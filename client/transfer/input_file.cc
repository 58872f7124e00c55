#include "client/transfer/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "client/draft_file.h"
#include "hotrow/size.h"

namespace hotrow::transfer {

absl::StatusOr<SharedFile> InputFile::Open(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for its writer.
  UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat facts = {};
  if (!fd.valid() || fstat(fd.get(), &facts) != 0) return internal::FileError("read", path);
  if (S_ISDIR(facts.st_mode)) return Invalid("{} is a directory, not a file", Quote(path));
  if (!S_ISREG(facts.st_mode)) {
    return Invalid("{} is a pipe or a device: save its contents to a file first", Quote(path));
  }
  posix_fadvise(fd.get(), 0, 0, POSIX_FADV_SEQUENTIAL);
  std::shared_ptr<InputFile> file(new InputFile(path, std::move(fd), facts.st_size));
  file->head_.resize(std::min(file->size_, 64 * kKiB));
  HOTROW_RETURN_IF_ERROR(file->ReadAt(0, file->head_.size(), file->head_.data()));
  return file;
}

absl::Status InputFile::ReadAt(uint64_t offset, size_t bytes, void* to) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t got = pread(fd_.get(), static_cast<char*>(to) + done, bytes - done,
                              static_cast<off_t>(offset + done));
    if (got < 0 && errno != EINTR) return internal::FileError("read", path_);
    if (got == 0) return Fault("is cut short at byte {}", offset + done);
    done += std::max<ssize_t>(got, 0);
  }
  return absl::OkStatus();
}

}  // namespace hotrow::transfer
