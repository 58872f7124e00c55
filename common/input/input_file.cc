#include "common/input/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "common/file_error.h"
#include "common/input/byte_stream.h"
#include "common/input/scratch_file.h"
#include "hotrow/size.h"

namespace hotrow {
namespace {

constexpr uint64_t kHeadBytes = 64 * kKiB;

}  // namespace

absl::StatusOr<std::shared_ptr<InputFile>> InputFile::OpenRegular(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for its writer.
  UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat facts = {};
  if (!fd.valid() || fstat(fd.get(), &facts) != 0) return FileError("read", path);
  if (S_ISDIR(facts.st_mode)) return Invalid("{} is a directory, not a file", Quote(path));
  if (!S_ISREG(facts.st_mode)) {
    return Invalid("{} is a pipe or a device: save its contents to a file first", Quote(path));
  }
  posix_fadvise(fd.get(), 0, 0, POSIX_FADV_SEQUENTIAL);
  std::shared_ptr<InputFile> file(new InputFile(path, std::move(fd), facts.st_size));
  file->head_.resize(std::min(file->size_, kHeadBytes));
  HOTROW_RETURN_IF_ERROR(file->ReadAt(0, file->head_.size(), file->head_.data()));
  return file;
}

absl::StatusOr<SharedFile> InputFile::OpenBare(const std::string& path) {
  return OpenRegular(path);
}

absl::StatusOr<SharedFile> InputFile::Open(const std::string& path) {
  HOTROW_ASSIGN_OR_RETURN(std::shared_ptr<InputFile> file, OpenRegular(path));
  file->is_gzip_ = file->head_.starts_with("\x1f\x8b\x08");
  if (!file->is_gzip_) return file;
  ByteStream bytes(file);
  HOTROW_ASSIGN_OR_RETURN(const std::string_view head, bytes.Peek(kHeadBytes));
  file->head_ = head.substr(0, kHeadBytes);
  return file;
}

absl::StatusOr<SharedFile> InputFile::Unpacked(const SharedFile& file) {
  if (!file->is_gzip()) return file;
  ScratchFile scratch;
  for (ByteStream bytes(file);;) {
    HOTROW_ASSIGN_OR_RETURN(const std::string_view next, bytes.Peek(1));
    if (next.empty()) break;
    HOTROW_RETURN_IF_ERROR(
        Annotate(scratch.Append(next.data(), next.size()), "unpacking " + Quote(file->path())));
    bytes.Skip(next.size());
  }
  const uint64_t size = scratch.size();
  std::shared_ptr<InputFile> copy(new InputFile(file->path(), std::move(scratch).Release(), size));
  copy->head_ = file->head_;
  return copy;
}

absl::Status InputFile::ReadAt(uint64_t offset, size_t bytes, void* to) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t got = pread(fd_.get(), static_cast<char*>(to) + done, bytes - done,
                              static_cast<off_t>(offset + done));
    if (got < 0 && errno != EINTR) return FileError("read", path_);
    if (got == 0) return Fault("is cut short at byte {}", offset + done);
    done += std::max<ssize_t>(got, 0);
  }
  return absl::OkStatus();
}

absl::Status InputFile::RefuseForeign(std::string_view forms) const {
  constexpr std::pair<std::string_view, std::string_view> kOtherFormats[] = {
      {"PK\x03\x04", "a zip archive, as a workbook, an .npz or a PyTorch file is"},
      {"\xd0\xcf\x11\xe0", "an Excel workbook"},
      {"PAR1\x15", "a Parquet file"},
      {"\x89HDF", "an HDF5 file"},
  };
  for (const auto& [start, kind] : kOtherFormats) {
    if (head_.starts_with(start)) return Fault("is {}: save what it holds as {}", kind, forms);
  }
  for (const std::string_view start : {"\x28\xb5\x2f\xfd", "\3757zXZ", "BZh91AY"}) {
    if (head_.starts_with(start)) return Fault("is compressed, and not by gzip: unpack it first");
  }
  constexpr size_t kTarMarkAt = 257;
  if (head_.size() > kTarMarkAt && head_[kTarMarkAt - 1] == 0 &&
      head().substr(kTarMarkAt).starts_with("ustar")) {
    return Fault("is a tar archive: unpack it first");
  }
  if (!head_.starts_with("version https://git-lfs")) return absl::OkStatus();
  return Fault("is a Git LFS pointer: fetch the file with `git lfs pull`");
}

}  // namespace hotrow
