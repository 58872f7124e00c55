#ifndef HOTROW_SERVER_STORAGE_LOG_H_
#define HOTROW_SERVER_STORAGE_LOG_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/mutex.h"
#include "server/storage/directory.h"
#include "server/storage/log_end.h"
#include "server/storage/log_segment.h"
#include "server/storage/spent_file.h"

namespace hotrow::storage {

// A number that changes when the machine restarts, and with it the page cache is lost.
uint64_t CurrentBootId();

// The write-ahead log: records numbered from 1 without gaps, in a series of files.
//
// A file is only ever appended to. After a failed append or a restart a new one begins, and
// whatever the old one holds from the new one's first number on is void.
//
// Trim, bytes and problem may be called from any thread; the rest from one at a time.
class Log {
 public:
  using Replay = absl::FunctionRef<absl::Status(std::string_view payload)>;
  // Is told which acknowledged records are gone, before the log is changed to do without them.
  using AcceptLoss = absl::FunctionRef<absl::Status(const std::string& loss)>;

  Log(Directory directory, bool sync, uint64_t boot_id)
      : directory_(std::move(directory)),
        sync_(sync),
        boot_id_(boot_id),
        end_(directory_, boot_id) {}

  // Starts an empty log, or hands the records from `first_wanted` on to `replay`. Meanwhile
  // next_record() is the number after that of the record in hand.
  absl::Status Create();
  absl::Status Recover(uint64_t first_wanted, Replay replay, AcceptLoss accept_loss);

  uint64_t next_record() const { return next_record_; }

  // `record` is kRecordHeaderBytes of room and then the payload. The error of a record that may
  // yet be replayed is marked as of unknown outcome.
  absl::Status Append(std::string& record);

  // Makes all records so far durable. Once it has failed, it does so until they have been trimmed.
  absl::Status Sync();

  // Ends the current file, so that its records can be trimmed. If that fails, Append tries again.
  void Rotate();

  // Deletes the files that hold only records below `first_needed`. `spent` may hold on to the last.
  void Trim(uint64_t first_needed, SpentFile& spent);

  uint64_t bytes() const;
  // Why the last append failed, if it did and no new file could be started since.
  absl::Status problem() const;

 private:
  // Where replaying has stopped.
  struct Stop {
    size_t segments_kept = 0;
    std::string damage;  // Empty if a crash or a loss of power explains it.
    std::string place;
    bool is_early = false;  // Whether anything follows.
  };

  absl::StatusOr<Stop> ReplaySegments(const std::vector<uint64_t>& segments, Replay replay);
  absl::Status StartAppending();
  absl::Status StartSegment();
  absl::Status WriteRecord(std::string& record);

  const Directory directory_;
  const bool sync_;
  const uint64_t boot_id_;

  uint64_t next_record_ = 1;
  uint64_t synced_end_ = 1;  // The records below it are on the disk.
  uint64_t segment_start_ = 1;
  uint64_t unsyncable_segment_ = 0;
  LogEnd end_;
  std::unique_ptr<rocksdb::FSWritableFile> file_;  // Null if a new file must be started.

  mutable Mutex mutex_;
  std::map<uint64_t, uint64_t> segment_bytes_ ABSL_GUARDED_BY(mutex_);  // By first record.
  absl::Status problem_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow::storage

#endif  // HOTROW_SERVER_STORAGE_LOG_H_
