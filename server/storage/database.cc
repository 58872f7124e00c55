#include "server/storage/database.h"

#include <rocksdb/file_system.h>
#include <rocksdb/listener.h>

#include <atomic>
#include <thread>

#include "common/logging.h"
#include "common/status.h"
#include "server/storage/directory.h"
#include "server/storage/rocksdb_releases.h"

namespace hotrow::storage {

class Database::ErrorListener final : public rocksdb::EventListener {
 public:
  void OnBackgroundError(rocksdb::BackgroundErrorReason /*reason*/,
                         rocksdb::Status* error) override {
    Set(FromRocks(*error, "RocksDB cannot compact its files"));
    LogWarning(Message(Get()));
  }

  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason /*reason*/, rocksdb::Status /*error*/,
                            bool* auto_recovery) override {
    *auto_recovery = false;
  }

  void Set(absl::Status error) {
    NoteIfCorrupt(error);
    const MutexLock lock(mutex_);
    error_ = std::move(error);
  }

  void NoteIfCorrupt(const absl::Status& status) {
    if (!absl::IsDataLoss(status)) return;
    const MutexLock lock(mutex_);
    corruption_.Update(status);
  }

  absl::Status corruption() const {
    const MutexLock lock(mutex_);
    return corruption_;
  }

  absl::Status Get() const {
    const MutexLock lock(mutex_);
    return error_;
  }

 private:
  mutable Mutex mutex_;
  absl::Status error_ ABSL_GUARDED_BY(mutex_);
  absl::Status corruption_ ABSL_GUARDED_BY(mutex_);
};

class Database::MergeListener final : public rocksdb::EventListener {
 public:
  void OnCompactionCompleted(rocksdb::DB* /*db*/,
                             const rocksdb::CompactionJobInfo& /*info*/) override {
    may_have_left_files = true;
  }

  std::atomic<bool> may_have_left_files = false;
};

// When an ingestion cannot sync the manifest, RocksDB deletes the new file although the manifest
// may name it, and then could never be opened again. So the ingesting thread deletes no table file;
// one that is not in use goes at the next opening or compaction.
class Database::KeepingFileSystem final : public rocksdb::FileSystemWrapper {
 public:
  using FileSystemWrapper::FileSystemWrapper;

  const char* Name() const override { return "hotrow.KeepingFileSystem"; }

  rocksdb::IOStatus DeleteFile(const std::string& path, const rocksdb::IOOptions& options,
                               rocksdb::IODebugContext* debug) override {
    if (ingesting == std::this_thread::get_id() && path.ends_with(".sst")) {
      return rocksdb::IOStatus::OK();
    }
    return target()->DeleteFile(path, options, debug);
  }

  std::atomic<std::thread::id> ingesting;
};

absl::StatusOr<std::unique_ptr<Database>> Database::Open(
    std::string path, rocksdb::Options options,
    const std::shared_ptr<rocksdb::FileSystem>& file_system, Check check) {
  std::unique_ptr<Database> database(new Database());
  database->path_ = std::move(path);
  database->errors_ = std::make_shared<ErrorListener>();
  database->merges_ = std::make_shared<MergeListener>();
  database->file_system_ = std::make_shared<KeepingFileSystem>(file_system);
  database->env_ = rocksdb::NewCompositeEnv(database->file_system_);
  options.env = database->env_.get();
  options.listeners.push_back(database->errors_);
  options.listeners.push_back(database->merges_);
  options.max_bgerror_resume_count = 0;
  // Leaves the deletion of compacted files to RocksDB's threads, rather than to a lookup or an
  // ingestion that happens to be the last to let go of them.
  options.avoid_unnecessary_blocking_io = true;
  database->options_ = std::move(options);
  database->check_ = std::move(check);
  const MutexLock lock(database->change_mutex_);
  HOTROW_RETURN_IF_ERROR(database->Reopen());
  database->options_.create_if_missing = false;
  return database;
}

absl::Status Database::Use(absl::FunctionRef<absl::Status(rocksdb::DB&)> use) const {
  const ReaderLock lock(mutex_);
  absl::Status status = db_ != nullptr ? use(*db_) : unreadable_;
  if (!status.ok()) errors_->NoteIfCorrupt(status);
  return status;
}

void Database::Inspect(absl::FunctionRef<void(rocksdb::DB&)> use) const {
  const ReaderLock lock(mutex_);
  if (db_ != nullptr) use(*db_);
}

absl::Status Database::Ingest(const std::vector<std::string>& files) {
  const MutexLock lock(change_mutex_);
  if (must_reopen_) HOTROW_RETURN_IF_ERROR(Reopen());
  rocksdb::IngestExternalFileOptions options;
  options.move_files = true;
  options.write_global_seqno = false;
  file_system_->ingesting = std::this_thread::get_id();
  absl::Status status = Use([&](rocksdb::DB& db) {
    return FromRocks(db.IngestExternalFile(files, options), "cannot add rows to RocksDB");
  });
  file_system_->ingesting = std::thread::id();
  must_reopen_ = !status.ok();
  return status;
}

void Database::SetCompactionTrigger(int runs) {
  Inspect([&](rocksdb::DB& db) {
    if (!problem().ok() || db.GetOptions().level0_file_num_compaction_trigger == runs) return;
    db.SetOptions({{"level0_file_num_compaction_trigger", std::to_string(runs)}})
        .PermitUncheckedError();
  });
}

absl::Status Database::problem() const { return errors_->Get(); }

absl::Status Database::corruption() const { return errors_->corruption(); }

void Database::NoteCorruption(const absl::Status& status) { errors_->NoteIfCorrupt(status); }

void Database::MendIfDue() {
  if (problem().ok()) return;
  const MutexLock lock(change_mutex_);
  if (!next_mending_.expired()) return;
  mending_pause_ = std::min<std::chrono::seconds>(2 * mending_pause_, std::chrono::minutes(5));
  next_mending_ = Deadline::After(mending_pause_);
  Reopen().IgnoreError();  // It shows in problem().
}

void Database::DeleteMergedFiles() {
  if (!merges_->may_have_left_files.exchange(false)) return;
  const MutexLock lock(change_mutex_);
  // After an error the manifest may name files that RocksDB thinks unused. Reopening sorts it out.
  if (must_reopen_ || !problem().ok()) return;
  Inspect([&](rocksdb::DB& db) {
    uint64_t versions = 0;
    if (db.GetIntProperty("rocksdb.num-live-versions", &versions) && versions > 1) {
      merges_->may_have_left_files = true;  // They may still be in use.
    } else if (db.DisableFileDeletions().ok()) {
      EnableFileDeletions(db).PermitUncheckedError();  // This makes it look.
    }
  });
}

absl::Status Database::Reopen() {
  Inspect([](rocksdb::DB& db) { db.DisableManualCompaction(); });  // It holds the lock.
  const WriterLock lock(mutex_);
  db_.reset();
  must_reopen_ = true;
  const std::string doing = "cannot open " + Quote(path_);
  if (!options_.create_if_missing) {
    unreadable_ = FromRocks(OpenRocksDb(options_, path_, RocksDbAccess::kReadOnly, db_), doing);
    if (unreadable_.ok()) unreadable_ = check_(*db_);
    if (!unreadable_.ok()) {
      db_.reset();
      errors_->Set(unreadable_);
      return unreadable_;
    }
  }
  errors_->Set(absl::OkStatus());
  absl::Status status =
      FromRocks(OpenRocksDb(options_, path_, RocksDbAccess::kReadWrite, db_), doing);
  if (status.ok()) {
    must_reopen_ = false;
  } else {
    errors_->Set(status);  // The read-only one stays.
  }
  return status;
}

}  // namespace hotrow::storage
