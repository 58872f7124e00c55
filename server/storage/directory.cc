#include "server/storage/directory.h"

#include <fcntl.h>
#include <xxhash.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>  // Makes XXH3 pick its instruction set at run time.
#endif

#include <charconv>
#include <filesystem>

#include "common/private_mode.h"
#include "common/status.h"

namespace hotrow::storage {
namespace {

std::string NumberLine(uint64_t number) {
  return fmt::format("{} {:016x}\n", number, Checksum(std::to_string(number)));
}

std::string WithChecksum(std::string_view contents) {
  return fmt::format("checksum {:016x}\n{}", Checksum(contents), contents);
}

}  // namespace

absl::Status FromRocks(const rocksdb::Status& status, std::string_view doing) {
  if (status.ok()) return absl::OkStatus();
  const std::string text = status.ToString();
  if (status.IsNoSpace() || text.find(ErrnoText(ENOSPC)) != std::string::npos ||
      text.find(ErrnoText(EDQUOT)) != std::string::npos) {
    return Error(absl::StatusCode::kResourceExhausted,
                 "{}: the disk is full; writes resume when space is freed: {}", doing, Quote(text));
  }
  if (status.IsCorruption()) {
    return Error(absl::StatusCode::kDataLoss, "{}: a file is corrupt: {}", doing, Quote(text));
  }
  return Error(absl::StatusCode::kInternal, "{}: {}", doing, Quote(text));
}

uint64_t Checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

absl::Status Directory::Create() const { return CreateAs(/*is_private=*/true); }

absl::Status Directory::CreateAs(bool is_private) const {
  bool is_directory = false;
  if (file_system_->IsDirectory(path_, {}, &is_directory, nullptr).ok()) {
    if (is_directory) return absl::OkStatus();
    return Invalid("{} is a file, not a directory", Quote(path_));
  }
  const Directory parent(file_system_, std::filesystem::path(path_).parent_path());
  if (parent.path_ != path_) HOTROW_RETURN_IF_ERROR(parent.CreateAs(/*is_private=*/false));
  // RocksDB's file system takes no mode. It finds the directory there, or meets the same error.
  if (is_private) mkdir(path_.c_str(), PrivateDirectoryMode(path_));
  HOTROW_RETURN_IF_ERROR(
      FromRocks(file_system_->CreateDirIfMissing(path_, {}, nullptr), "cannot create a directory"));
  return parent.Sync();
}

absl::StatusOr<std::vector<std::string>> Directory::List() const {
  std::vector<std::string> names;
  HOTROW_RETURN_IF_ERROR(FromRocks(file_system_->GetChildren(path_, {}, &names, nullptr),
                                   "cannot list " + Quote(path_)));
  return names;
}

absl::StatusOr<std::string> Directory::Read(std::string_view name) const {
  std::string contents;
  HOTROW_RETURN_IF_ERROR(
      FromRocks(rocksdb::ReadFileToString(file_system_.get(), PathOf(name), &contents),
                "cannot read a file"));
  return contents;
}

absl::Status Directory::Replace(std::string_view name, std::string_view contents) const {
  return ReplaceThrough("draft.tmp", name, contents);
}

absl::Status Directory::ReplaceThrough(std::string_view draft, std::string_view name,
                                       std::string_view contents) const {
  const std::string path = PathOf(draft);
  // As in CreateAs: the file is made first, for its mode.
  if (const int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, PrivateFileMode(path));
      fd >= 0)
    close(fd);
  HOTROW_RETURN_IF_ERROR(FromRocks(
      rocksdb::WriteStringToFile(file_system_.get(), contents, path, /*should_sync=*/true),
      "cannot write " + Quote(PathOf(name))));
  HOTROW_RETURN_IF_ERROR(Rename(draft, name));
  return MarkOutcomeUnknown(Sync());
}

absl::StatusOr<bool> Directory::Has(std::string_view name) const {
  const rocksdb::IOStatus status = file_system_->FileExists(PathOf(name), {}, nullptr);
  if (status.ok() || status.IsNotFound()) return status.ok();
  return FromRocks(status, "cannot look for " + Quote(PathOf(name)));
}

absl::StatusOr<std::string> Directory::ReadChecked(std::string_view name) const {
  HOTROW_ASSIGN_OR_RETURN(const std::string text, Read(name));
  std::string contents = text.substr(text.find('\n') + 1);
  if (text == WithChecksum(contents)) return contents;
  return Error(absl::StatusCode::kDataLoss, "{} is corrupt: its checksum does not match",
               Quote(PathOf(name)));
}

absl::Status Directory::ReplaceChecked(std::string_view name, std::string_view contents) const {
  return ReplaceThrough(fmt::format("{}.tmp", name), name, WithChecksum(contents));
}

absl::StatusOr<uint64_t> Directory::ReadNumber(std::string_view name) const {
  if (file_system_->FileExists(PathOf(name), {}, nullptr).IsNotFound()) return 0;
  HOTROW_ASSIGN_OR_RETURN(const std::string text, Read(name));
  uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  if (text == NumberLine(number)) return number;
  return Error(absl::StatusCode::kDataLoss,
               "{} is corrupt; it only serves to check other files, and may be removed",
               Quote(PathOf(name)));
}

absl::Status Directory::WriteNumber(std::string_view name, uint64_t number) const {
  return Replace(name, NumberLine(number));
}

absl::Status Directory::Rename(std::string_view from, std::string_view to) const {
  return FromRocks(file_system_->RenameFile(PathOf(from), PathOf(to), {}, nullptr),
                   "cannot rename a file");
}

absl::Status Directory::Delete(std::string_view name) const {
  return FromRocks(file_system_->DeleteFile(PathOf(name), {}, nullptr), "cannot delete a file");
}

absl::StatusOr<std::unique_ptr<rocksdb::FSWritableFile>> Directory::OpenToAppend(
    std::string_view name) const {
  rocksdb::FileOptions options;
  options.use_mmap_writes = false;
  std::unique_ptr<rocksdb::FSWritableFile> file;
  HOTROW_RETURN_IF_ERROR(
      FromRocks(file_system_->ReopenWritableFile(PathOf(name), options, &file, nullptr),
                "cannot open a file"));
  return file;
}

absl::Status Directory::Sync() const {
  std::unique_ptr<rocksdb::FSDirectory> directory;
  rocksdb::IOStatus status = file_system_->NewDirectory(path_, {}, &directory, nullptr);
  if (status.ok()) status = directory->Fsync({}, nullptr);
  return FromRocks(status, "cannot sync " + Quote(path_));
}

absl::StatusOr<std::unique_ptr<DirectoryLock>> DirectoryLock::Acquire(const Directory& directory) {
  HOTROW_ASSIGN_OR_RETURN(auto lock, FileLock::TryAcquire(directory.PathOf("LOCK")));
  if (lock != nullptr) return std::unique_ptr<DirectoryLock>(new DirectoryLock(std::move(lock)));
  return Error(absl::StatusCode::kFailedPrecondition,
               "directory {} is in use by another server or store: stop that one, or connect to it "
               "with hotrow://HOST:PORT",
               Quote(directory.path()));
}

}  // namespace hotrow::storage
