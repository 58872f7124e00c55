#ifndef HOTROW_SERVER_STORAGE_DATABASE_H_
#define HOTROW_SERVER_STORAGE_DATABASE_H_

#include <rocksdb/db.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/mutex.h"

namespace hotrow::storage {

// A RocksDB that comes back from write errors, such as a full disk, by being opened anew.
//
// RocksDB's own recovery is kept off: in 7.8 the first ingestion after it takes file number 0 and
// aborts the process. Until a reopening succeeds the database can still be read.
//
// Thread-safe.
class Database {
 public:
  using Check = std::function<absl::Status(rocksdb::DB&)>;

  // Sets `options.env` from `file_system`. Before each opening for writing, `check` sees the
  // database read-only: RocksDB takes some damage to its manifest for the end of it, and would
  // delete the files that the rest named.
  static absl::StatusOr<std::unique_ptr<Database>> Open(
      std::string path, rocksdb::Options options,
      const std::shared_ptr<rocksdb::FileSystem>& file_system, Check check);

  const rocksdb::Options& options() const { return options_; }

  // The database stays open while `use` runs, which must not call this again.
  absl::Status Use(absl::FunctionRef<absl::Status(rocksdb::DB&)> use) const;

  // The same, for what can as well be left undone if the database is unreadable.
  void Inspect(absl::FunctionRef<void(rocksdb::DB&)> use) const;

  // Moves table files in, all or none. After an error they may or may not be there.
  absl::Status Ingest(const std::vector<std::string>& files);

  // Sets how many sorted runs start a compaction, if it can. It is cheap to repeat.
  void SetCompactionTrigger(int runs);

  // Reopens the database if compactions have stopped, less and less often.
  void MendIfDue();

  // If a lookup is using a merge's old files as it ends, RocksDB keeps them until the next merge,
  // which may never come. This deletes them once they are free. It is cheap to repeat.
  void DeleteMergedFiles();

  // The error that has stopped compactions, if one has.
  absl::Status problem() const;
  // The first DataLoss that a use, a compaction or a scrub has met. A reopening does not clear it.
  absl::Status corruption() const;
  void NoteCorruption(const absl::Status& status);

 private:
  class ErrorListener;
  class KeepingFileSystem;
  class MergeListener;

  Database() = default;

  absl::Status Reopen() ABSL_EXCLUSIVE_LOCKS_REQUIRED(change_mutex_);

  std::string path_;
  std::shared_ptr<ErrorListener> errors_;
  std::shared_ptr<MergeListener> merges_;
  std::shared_ptr<KeepingFileSystem> file_system_;
  std::unique_ptr<rocksdb::Env> env_;
  rocksdb::Options options_;

  Check check_;

  Mutex change_mutex_;
  bool must_reopen_ ABSL_GUARDED_BY(change_mutex_) = false;
  Deadline next_mending_ ABSL_GUARDED_BY(change_mutex_) = Deadline::After({});
  std::chrono::seconds mending_pause_ ABSL_GUARDED_BY(change_mutex_){2};

  mutable SharedMutex mutex_;
  std::unique_ptr<rocksdb::DB> db_ ABSL_GUARDED_BY(mutex_);  // Null if it cannot even be read.
  absl::Status unreadable_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow::storage

#endif  // HOTROW_SERVER_STORAGE_DATABASE_H_
