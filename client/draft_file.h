#ifndef HOTROW_CLIENT_DRAFT_FILE_H_
#define HOTROW_CLIENT_DRAFT_FILE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/file_error.h"
#include "common/unique_fd.h"

namespace hotrow::internal {

// A name beside `path` that nobody else picks, on this machine or another.
std::string DraftNameFor(const std::string& path);

// What writing to `path` should replace: the path itself, or where its symbolic links lead.
std::string FollowLinks(const std::string& path);

// Makes the renames in the directory of `path` survive power loss.
absl::Status SyncParentOf(const std::string& path);

// A file that is written under another name, and then replaces its target whole. Without that it is
// removed. It has the permissions of the file that it replaces, and else is private. Errors name
// the target. Not thread-safe.
class DraftFile {
 public:
  // Fails if the target exists and is not a regular file.
  static absl::StatusOr<std::unique_ptr<DraftFile>> Create(const std::string& target);
  ~DraftFile();
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;

  // With its links followed.
  const std::string& target() const { return target_; }

  absl::Status Append(const void* data, size_t bytes);
  absl::Status Append(std::string_view text) { return Append(text.data(), text.size()); }
  absl::Status AppendAllOf(const DraftFile& other);
  // Fills in room that was left for a header.
  absl::Status OverwriteStart(std::string_view text) const;

  absl::Status Sync() const;
  // Syncs it, and renames it to its target, or to another name in the same directory.
  absl::Status Commit() { return CommitAs(target_); }
  absl::Status CommitAs(const std::string& path);

 private:
  DraftFile() = default;
  absl::Status WriteAt(uint64_t offset, const void* data, size_t bytes) const;

  std::string target_;
  std::string draft_;  // Empty unless that file is there.
  UniqueFd fd_;
  uint64_t size_ = 0;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_DRAFT_FILE_H_
