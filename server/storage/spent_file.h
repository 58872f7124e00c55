#ifndef HOTROW_SERVER_STORAGE_SPENT_FILE_H_
#define HOTROW_SERVER_STORAGE_SPENT_FILE_H_

#include <cstdint>
#include <memory>
#include <string_view>

#include "server/storage/directory.h"

namespace hotrow::storage {

// A file of the log that has been deleted, and whose space is given back piece by piece, just ahead
// of the log's growth. Appends then get pages of memory that were freed a moment ago. A virtual
// machine may hand pages that lie free for seconds to its host, and writing to those costs several
// times as much. Not thread-safe.
class SpentFile {
 public:
  // Deletes a file of `bytes`, and holds on to it in place of the one before, if it is large.
  absl::Status Delete(const Directory& directory, std::string_view name, uint64_t bytes);

  bool held() const { return file_ != nullptr; }
  // Gives back what the log has `grown` by since the deletion, and a little more. It may wait for
  // the disk, as Release may.
  void Shrink(uint64_t grown);
  void Release() { file_.reset(); }

 private:
  std::unique_ptr<rocksdb::FSWritableFile> file_;
  uint64_t first_bytes_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace hotrow::storage

#endif  // HOTROW_SERVER_STORAGE_SPENT_FILE_H_
