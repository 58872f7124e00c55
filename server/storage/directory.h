#ifndef HOTROW_SERVER_STORAGE_DIRECTORY_H_
#define HOTROW_SERVER_STORAGE_DIRECTORY_H_

#include <rocksdb/file_system.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/file_lock.h"

namespace hotrow::storage {

// Converts an error of RocksDB or its file system. `doing` reads like "cannot write the log".
absl::Status FromRocks(const rocksdb::Status& status, std::string_view doing);

// The checksum of our own files: XXH3-64.
uint64_t Checksum(std::string_view bytes);

// A directory's files. All that a store reads and writes goes through one rocksdb::FileSystem, so
// that tests can put in one that fills up or loses power. What it creates is private, in the sense
// of common/private_mode.h. Thread-safe.
class Directory {
 public:
  Directory(std::shared_ptr<rocksdb::FileSystem> file_system, std::string path)
      : file_system_(std::move(file_system)), path_(std::move(path)) {}

  const std::shared_ptr<rocksdb::FileSystem>& file_system() const { return file_system_; }
  const std::string& path() const { return path_; }
  std::string PathOf(std::string_view name) const { return path_ + "/" + std::string(name); }
  Directory Child(std::string_view name) const { return {file_system_, PathOf(name)}; }

  // Creates the directory and any missing parents, durably. One that exists keeps its permissions.
  absl::Status Create() const;

  absl::StatusOr<std::vector<std::string>> List() const;
  absl::StatusOr<std::string> Read(std::string_view name) const;

  // After a crash or a loss of power the file is whole: as it was, or as given.
  absl::Status Replace(std::string_view name, std::string_view contents) const;

  absl::StatusOr<bool> Has(std::string_view name) const;

  // A file whose first line is the checksum of the rest. Different ones may be replaced at once.
  absl::StatusOr<std::string> ReadChecked(std::string_view name) const;
  absl::Status ReplaceChecked(std::string_view name, std::string_view contents) const;

  // A file that holds one number, with a checksum. An absent one holds 0.
  absl::StatusOr<uint64_t> ReadNumber(std::string_view name) const;
  absl::Status WriteNumber(std::string_view name, uint64_t number) const;

  absl::Status Rename(std::string_view from, std::string_view to) const;
  absl::Status Delete(std::string_view name) const;
  absl::StatusOr<std::unique_ptr<rocksdb::FSWritableFile>> OpenToAppend(
      std::string_view name) const;

  // Makes the names of the files durable.
  absl::Status Sync() const;

 private:
  absl::Status CreateAs(bool is_private) const;
  absl::Status ReplaceThrough(std::string_view draft, std::string_view name,
                              std::string_view contents) const;

  std::shared_ptr<rocksdb::FileSystem> file_system_;
  std::string path_;
};

// Keeps every other store, in this process or another, out of a directory.
class DirectoryLock {
 public:
  static absl::StatusOr<std::unique_ptr<DirectoryLock>> Acquire(const Directory& directory);

 private:
  explicit DirectoryLock(std::unique_ptr<FileLock> lock) : lock_(std::move(lock)) {}

  const std::unique_ptr<FileLock> lock_;
};

}  // namespace hotrow::storage

#endif  // HOTROW_SERVER_STORAGE_DIRECTORY_H_
