#ifndef HOTROW_SERVER_STORAGE_LOG_END_H_
#define HOTROW_SERVER_STORAGE_LOG_END_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "server/storage/directory.h"

namespace hotrow::storage {

// A small file beside the log that says how far the log has come. It tells a log that has been cut
// from one whose last append a crash interrupted.
//
// It is overwritten after the log and never synced, so it may be behind but is never ahead. Each
// end is the number after that of the last record. For one thread at a time.
class LogEnd {
 public:
  LogEnd(Directory directory, uint64_t boot_id)
      : directory_(std::move(directory)), boot_id_(boot_id) {}

  // The end that no crash or loss of power can have taken back. 0 if the file is absent or damaged.
  absl::StatusOr<uint64_t> Read() const;

  // Makes the file anew, durably, for a log that is synced up to `end`. It must precede Advance.
  absl::Status Reset(uint64_t end);

  void Advance(uint64_t synced_end, uint64_t written_end);

 private:
  const Directory directory_;
  const uint64_t boot_id_;
  std::unique_ptr<rocksdb::FSRandomRWFile> file_;
};

}  // namespace hotrow::storage

#endif  // HOTROW_SERVER_STORAGE_LOG_END_H_
