#ifndef HOTROW_COMMON_FILE_LOCK_H_
#define HOTROW_COMMON_FILE_LOCK_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"

namespace hotrow {

// An exclusive lock on a file, until it is destroyed or its process ends. Whatever else the process
// does with the file leaves it in place, and a forked child neither keeps it nor can release it. It
// also excludes, and is excluded by, the record locks of lockf and fcntl.
class FileLock {
 public:
  // Creates the file if it is absent. Null if another has the lock, in this process or any other.
  static absl::StatusOr<std::unique_ptr<FileLock>> TryAcquire(const std::string& path);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  FileLock() = default;

  UniqueFd fd_;  // Closed in a forked child.
};

}  // namespace hotrow

#endif  // HOTROW_COMMON_FILE_LOCK_H_
