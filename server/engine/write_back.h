#ifndef HOTROW_SERVER_ENGINE_WRITE_BACK_H_
#define HOTROW_SERVER_ENGINE_WRITE_BACK_H_

#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "common/mutex.h"
#include "server/engine/tiers.h"
#include "server/storage/log.h"
#include "server/storage/row_store.h"

namespace hotrow::engine {

// A thread that moves a frozen write buffer to RocksDB as sorted files, and then trims the log.
//
// The files go in at once, and also hold the shards' ledgers and the log position as of the freeze.
// So RocksDB always shows the store exactly as it was after some record, and recovery replays the
// records after it. A write-back that fails is tried again until it succeeds. Thread-safe.
class WriteBack {
 public:
  struct Job {
    const WriteBuffer* buffer = nullptr;
    std::vector<std::string> ledgers;  // Encoded, by shard.
    uint64_t next_record = 0;
  };

  // The references must outlive this.
  WriteBack(Tiers& tiers, storage::RowStore& ssd, storage::Log& log);
  // Finishes an attempt that is under way, but starts none.
  ~WriteBack();

  // The first log record that RocksDB does not reflect.
  static absl::StatusOr<uint64_t> ReadLogPosition(storage::RowStore& ssd);

  // No other job may be unfinished.
  void Start(Job job);

  // Waits for the jobs started so far. If one is stuck on an error, tries it once more at once.
  absl::Status Wait(Deadline deadline);

  // Why the last attempt failed, if it did.
  absl::Status problem() const;

 private:
  void Run();
  void ReturnLogSpace() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AwaitCompaction() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Write(const Job& job);

  Tiers& tiers_;
  storage::RowStore& ssd_;
  storage::Log& log_;

  // The thread's, or that of the helper which builds its first file.
  storage::SpentFile spent_log_;
  uint64_t trimmed_log_bytes_ = 0;

  mutable Mutex mutex_;
  CondVar changed_;
  std::optional<Job> job_ ABSL_GUARDED_BY(mutex_);
  uint64_t jobs_finished_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t attempts_begun_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t attempts_ended_ ABSL_GUARDED_BY(mutex_) = 0;
  bool retry_now_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status problem_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_WRITE_BACK_H_
