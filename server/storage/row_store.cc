#include "server/storage/row_store.h"

#include <rocksdb/sst_file_writer.h>
#include <rocksdb/version.h>

#include <bit>
#include <charconv>

#include "common/codec.h"
#include "common/counted.h"
#include "common/key_hash.h"
#include "common/logging.h"
#include "common/status.h"
#include "server/storage/block_check.h"
#include "server/storage/rocksdb_releases.h"

namespace hotrow::storage {
namespace {

// How many ingestions RocksDB must at least know of.
constexpr std::string_view kIngestCountName = "INGESTED";
constexpr std::string_view kIncomingPrefix = "incoming-";

// What is left of one may be a second link to an ingested file, which must not be written through.
absl::Status DeleteIncomingFiles(const Directory& directory) {
  HOTROW_ASSIGN_OR_RETURN(const std::vector<std::string> names, directory.List());
  for (const std::string& name : names) {
    if (name.starts_with(kIncomingPrefix)) HOTROW_RETURN_IF_ERROR(directory.Delete(name));
  }
  return absl::OkStatus();
}

absl::Status WrongRowSize(const TableInfo& table, size_t bytes) {
  return Error(absl::StatusCode::kDataLoss,
               "table {} is corrupt: a stored row has {} instead of {}", Quote(table.name),
               Counted(bytes, "byte"), FullRowFloats(table.spec) * sizeof(float));
}

// Nothing if the value is not a row of `row_bytes`, with or without a time.
std::optional<WriteTime> TimeOfValue(std::string_view value, size_t row_bytes) {
  WriteTime time = kUntimed;
  if (value.size() == row_bytes) return time;
  if (value.size() != row_bytes + sizeof time) return std::nullopt;
  memcpy(&time, value.data() + row_bytes, sizeof time);
  return time;
}

absl::Status ReadError(const TableInfo& table, const rocksdb::Status& status) {
  return FromRocks(status, "cannot read table " + Quote(table.name));
}

absl::Status ScanTimedOut(const TableInfo& table) {
  return Error(absl::StatusCode::kDeadlineExceeded, "the deadline passed while scanning table {}",
               Quote(table.name));
}

rocksdb::TablePropertiesCollection PropertiesOfFiles(Database& database) {
  rocksdb::TablePropertiesCollection files;
  database.Inspect(
      [&](rocksdb::DB& db) { db.GetPropertiesOfAllTables(&files).PermitUncheckedError(); });
  return files;
}

absl::Status WriteTableFile(const rocksdb::Options& options, const std::string& path,
                            std::span<const Shard> erased,
                            absl::FunctionRef<absl::Status(RowStore::Add add)> fill) {
  constexpr std::string_view kDoing = "cannot write rows back to the SSD";
  rocksdb::EnvOptions file_options(options);
  file_options.use_direct_writes = options.use_direct_io_for_flush_and_compaction;
  rocksdb::SstFileWriter writer(file_options, options, nullptr, /*invalidate_page_cache=*/false);
  HOTROW_RETURN_IF_ERROR(FromRocks(writer.Open(path), kDoing));
  for (const Shard shard : erased) {
    const RowKey begin(shard, 1, 0);
    const RowKey end(shard, UINT64_MAX, 0);
    HOTROW_RETURN_IF_ERROR(FromRocks(writer.DeleteRange(begin.slice(), end.slice()), kDoing));
  }
  HOTROW_RETURN_IF_ERROR(fill([&](const RowKey& key, std::optional<std::string_view> value) {
    return FromRocks(value ? writer.Put(key.slice(), *value) : writer.Delete(key.slice()), kDoing);
  }));
  return FromRocks(writer.Finish(), kDoing);
}

// Null if it cannot be trusted with the RocksDB that is linked.
BlockReader TrustedBlockReader(BlockReader read_block) {
  const absl::Status status =
      CheckBlockReader(read_block, MakeRocksDbOptions(MakeBlockCache(kMiB), kMiB, false));
  if (status.ok()) return read_block;
  LogWarning(fmt::format(
      "hotrow's block reader fails its check against RocksDB {}: {}. RocksDB will parse every "
      "block itself, which is correct but takes more CPU time",
      rocksdb::GetRocksVersionAsString(), Message(status)));
  return nullptr;
}

}  // namespace

absl::StatusOr<std::unique_ptr<RowStore>> RowStore::Open(const Directory& directory,
                                                         const Catalog& catalog,
                                                         const RowStoreOptions& options) {
  const bool create = catalog.epoch == 0;
  if (create) HOTROW_RETURN_IF_ERROR(directory.Create());
  HOTROW_RETURN_IF_ERROR(DeleteIncomingFiles(directory));
  const bool direct_io = options.direct_io && AllowsDirectIo(directory.PathOf("../CATALOG"));

  std::unique_ptr<RowStore> store(new RowStore(directory, catalog.shards, options));
  store->read_block_ = TrustedBlockReader(options.read_block);
  store->dropped_tables_->Update(catalog);
  store->block_cache_ = MakeBlockCache(options.memory_bytes);
  rocksdb::Options rocks = MakeRocksDbOptions(store->block_cache_, options.memory_bytes, direct_io);
  rocks.level0_file_num_compaction_trigger = store->RunsAllowed(Pace::kMixed);
  rocks.create_if_missing = create;
  rocks.compaction_filter_factory = store->dropped_tables_;
  HOTROW_ASSIGN_OR_RETURN(
      store->database_,
      Database::Open(directory.path(), std::move(rocks),
                     WithDeferrableReads(directory.file_system(), direct_io),
                     [self = store.get()](rocksdb::DB& db) { return self->CheckIngestCount(db); }));
  if (options.scrub) {
    store->scrubber_ = std::make_unique<Scrubber>(*store->database_, directory.file_system());
  }
  return store;
}

absl::Status RowStore::Get(const TableInfo& table, std::span<const Key> keys, float* rows,
                           uint8_t* found, WriteTime* times, Deadline deadline) {
  const size_t row_floats = FullRowFloats(table.spec);
  const rocksdb::ReadOptions options;
  reads_done_.fetch_add(keys.size(), std::memory_order_relaxed);
  const auto key_at = [&](size_t i) {
    const uint64_t hash = HashKey(keys[i]);
    return RowKey(Shard{ShardOfHash(hash, shards_)}, table.generation, hash);
  };
  const auto take = [&](size_t i, std::string_view value) {
    const std::optional<WriteTime> time = TimeOfValue(value, row_floats * sizeof(float));
    if (!time) return false;
    memcpy(rows + i * row_floats, value.data(), row_floats * sizeof(float));
    found[i] = 1;
    if (times != nullptr) times[i] = *time;
    return true;
  };
  // RocksDB reads files from newest to oldest, so a block that it asks for has the latest row if
  // any. It stops at a file that erases the shard, and with no snapshots to keep rows for, that
  // file has only newer ones.
  const auto finish = [&](size_t i, std::string_view block) {
    if (read_block_ == nullptr) return false;
    const std::optional<std::string_view> value = read_block_(block, key_at(i));
    return value && take(i, *value);
  };
  const auto get = [&](rocksdb::DB& db, size_t i) {
    const RowKey key = key_at(i);
    rocksdb::PinnableSlice value;
    const rocksdb::Status status = db.Get(options, db.DefaultColumnFamily(), key.slice(), &value);
    found[i] = 0;
    if (status.IsNotFound()) return absl::OkStatus();
    if (status.IsBusy()) return absl::InternalError("");  // A deferred read: this run is void.
    if (!status.ok()) return ReadError(table, status);
    return take(i, value.ToStringView()) ? absl::OkStatus() : WrongRowSize(table, value.size());
  };
  return database_->Use([&](rocksdb::DB& db) {
    return reads_.Run({keys.size(), [&](size_t i) { return get(db, i); }, finish}, deadline);
  });
}

absl::StatusOr<std::optional<std::string>> RowStore::GetState(const RowKey& key) {
  std::optional<std::string> value;
  HOTROW_RETURN_IF_ERROR(database_->Use([&](rocksdb::DB& db) {
    const rocksdb::Status status = db.Get({}, key.slice(), &value.emplace());
    if (!status.IsNotFound()) return FromRocks(status, "cannot read the store's state");
    value.reset();
    return absl::OkStatus();
  }));
  return value;
}

absl::Status RowStore::Scan(
    const TableInfo& table, Shard shard, uint64_t first_hash, Deadline deadline,
    absl::FunctionRef<bool(uint64_t hash, const void* row, WriteTime time)> visit) {
  constexpr size_t kRowsPerClockCheck = 256;
  constexpr size_t kKeysPerScan = 200;
  const RowKey end(shard, table.generation + 1, 0);
  const rocksdb::Slice end_slice = end.slice();
  rocksdb::ReadOptions options;
  options.iterate_upper_bound = &end_slice;
  options.fill_cache = false;
  // Direct reads of a block at a time are ten times slower. Each file has a buffer of this size.
  const uint64_t files = Property("rocksdb.num-files-at-level0") + 2;
  options.readahead_size = std::bit_floor(std::min(256 * kKiB, kMiB / files));
  const size_t row_bytes = FullRowFloats(table.spec) * sizeof(float);
  return database_->Use([&](rocksdb::DB& db) {
    if (deadline.expired()) return ScanTimedOut(table);
    const std::unique_ptr<rocksdb::Iterator> it(db.NewIterator(options));
    reads_done_.fetch_add(kKeysPerScan, std::memory_order_relaxed);
    size_t rows = 0;
    for (it->Seek(RowKey(shard, table.generation, first_hash).slice()); it->Valid(); it->Next()) {
      const std::optional<WriteTime> time = TimeOfValue(it->value().ToStringView(), row_bytes);
      if (it->key().size() != RowKey::kBytes || !time) {
        return WrongRowSize(table, it->value().size());
      }
      if (!visit(RowKey::HashOf(it->key()), it->value().data(), *time)) break;
      if (++rows % kRowsPerClockCheck == 0 && deadline.expired()) return ScanTimedOut(table);
    }
    return it->status().ok() ? absl::OkStatus() : ReadError(table, it->status());
  });
}

absl::Status RowStore::Ingest(size_t files,
                              absl::FunctionRef<absl::Status(size_t file, Add add)> fill,
                              std::span<const Shard> erased) {
  HOTROW_CHECK(erased.empty() || files == 1);  // The files' ranges must not overlap.
  const MutexLock lock(ingest_mutex_);
  const uint64_t count = ingests_ + 1;
  std::vector<std::string> paths;
  for (size_t file = 0; file < files; ++file) {
    paths.push_back(directory_.PathOf(fmt::format("{}{}.tmp", kIncomingPrefix, file)));
  }
  HOTROW_RETURN_IF_ERROR(DeleteIncomingFiles(directory_));
  absl::Status status = builders_.Run(files, [&](size_t file) {
    return WriteTableFile(database_->options(), paths[file], erased, [&](Add add) {
      HOTROW_RETURN_IF_ERROR(fill(file, add));
      return file + 1 < files ? absl::OkStatus() : add(RowKey::ForIngestCount(), BytesOf(count));
    });
  });
  if (status.ok()) status = database_->Ingest(paths);
  if (!status.ok()) {
    DeleteIncomingFiles(directory_).IgnoreError();
    return status;
  }
  ingests_ = count;
  directory_.WriteNumber(kIngestCountName, count).IgnoreError();  // An older count is still true.
  return absl::OkStatus();
}

absl::Status RowStore::CheckIngestCount(rocksdb::DB& db) {
  HOTROW_ASSIGN_OR_RETURN(const uint64_t at_least, directory_.ReadNumber(kIngestCountName));
  std::string value;
  const rocksdb::Status status = db.Get({}, RowKey::ForIngestCount().slice(), &value);
  if (!status.IsNotFound())
    HOTROW_RETURN_IF_ERROR(FromRocks(status, "cannot read the store's state"));
  uint64_t count = 0;
  Decoder(value).Read(count);
  if (count < at_least) {
    return Error(absl::StatusCode::kDataLoss,
                 "the MANIFEST in {} is corrupt: it has {} write-backs of {}; restore the "
                 "directory from a copy",
                 Quote(directory_.path()), count, at_least);
  }
  ingests_ = count;
  return absl::OkStatus();
}

void RowStore::Tidy() {
  database_->MendIfDue();
  database_->DeleteMergedFiles();
}

std::optional<uint64_t> RowStore::FreeBytes() const {
  uint64_t bytes = 0;
  if (directory_.file_system()->GetFreeSpace(directory_.path(), {}, &bytes, nullptr).ok()) {
    return bytes;
  }
  return std::nullopt;
}

void RowStore::SetPace(Pace pace) {
  // Unmerged files hold rows many times over, so they pile up only while there is room to spare.
  if (pace == Pace::kBulk && FreeBytes().value_or(UINT64_MAX) < 2 * FileBytes())
    pace = Pace::kMixed;
  database_->SetCompactionTrigger(RunsAllowed(pace));
  pace_ = pace;
}

Backlog RowStore::CompactionBacklog() {
  // If compaction cannot run, as on a full disk, waiting would only hide the error.
  if (Property("rocksdb.num-running-compactions") == 0) return Backlog::kNone;
  rocksdb::ColumnFamilyMetaData metadata;
  database_->Inspect([&](rocksdb::DB& db) { db.GetColumnFamilyMetaData(&metadata); });
  if (metadata.levels.empty()) return Backlog::kNone;
  const std::vector<rocksdb::SstFileMetaData>& files = metadata.levels[0].files;
  if (std::ssize(files) > 2 * RunsAllowed(Pace::kBulk)) {
    return Backlog::kExcessive;
  }
  const auto waiting = std::count_if(files.begin(), files.end(),
                                     [](const auto& file) { return !file.being_compacted; });
  return waiting > RunsAllowed(pace_) + 16 ? Backlog::kGrowing : Backlog::kNone;
}

bool RowStore::IsCompacting() {
  return Property("rocksdb.num-running-compactions") > 0 ||
         (problem().ok() && Property("rocksdb.num-files-at-level0") >
                                static_cast<uint64_t>(RunsAllowed(Pace::kIdle)));
}

absl::StatusOr<bool> RowStore::Reclaim(std::span<const Shard> vacated, uint64_t erased_bytes) {
  if (!problem().ok()) return absl::AbortedError("compactions have stopped");
  // Less than this goes in the course of ordinary compactions.
  const uint64_t worthwhile_bytes = std::max(FileBytes() / 8, kMiB);
  uint64_t dead_bytes = erased_bytes;
  HOTROW_RETURN_IF_ERROR(database_->Use([&](rocksdb::DB& db) {
    const auto measure = [&](Shard shard, DroppedTables::Range generations) {
      const RowKey begin(shard, generations.begin, 0);
      const RowKey end(shard, generations.end, 0);
      const rocksdb::Range range(begin.slice(), end.slice());
      uint64_t bytes = 0;
      db.GetApproximateSizes(&range, 1, &bytes).PermitUncheckedError();
      dead_bytes += bytes;
    };
    for (const DroppedTables::Range& generations : dropped_tables_->ranges()) {
      for (uint32_t shard = 0; shard < shards_; ++shard) measure(Shard{shard}, generations);
    }
    for (const Shard shard : vacated) measure(shard, {1, UINT64_MAX});
    return dead_bytes < worthwhile_bytes ? absl::OkStatus() : Rewrite(db, dead_bytes);
  }));
  return dead_bytes >= worthwhile_bytes;
}

absl::Status RowStore::Rewrite(rocksdb::DB& db, uint64_t dead_bytes) {
  using Clock = std::chrono::steady_clock;
  const RewriteBackoff::Prospects prospects = {FreeBytes().value_or(0), dead_bytes};
  if (reclaiming_cancelled_ || !rewrite_backoff_.Allows(prospects, Clock::now())) {
    return absl::AbortedError("the rewrite is put off");
  }
  rocksdb::CompactRangeOptions options;
  options.exclusive_manual_compaction = false;
  const rocksdb::Status status = db.CompactRange(options, nullptr, nullptr);
  if (status.IsManualCompactionPaused()) return absl::AbortedError("the rewrite was interrupted");
  if (status.ok()) {
    rewrite_backoff_.NoteSuccess();
  } else {
    rewrite_backoff_.NoteFailure(prospects, Clock::now());
  }
  return FromRocks(status, "cannot reclaim the space of dropped, moved and expired rows");
}

uint64_t RowStore::ErasedBytes() {
  uint64_t erasures = 0;
  uint64_t rows = 0;
  for (const auto& [name, properties] : PropertiesOfFiles(*database_)) {
    erasures += properties->num_deletions;
    rows += properties->num_entries - std::min(properties->num_entries, properties->num_deletions);
  }
  return std::min(erasures, rows) * (FileBytes() / std::max<uint64_t>(rows, 1));
}

void RowStore::CancelReclaiming() {
  reclaiming_cancelled_ = true;  // A reopening would forget the next line.
  database_->Inspect([](rocksdb::DB& db) { db.DisableManualCompaction(); });
}

uint64_t RowStore::FilterAndIndexBytes() {
  uint64_t bytes = 0;
  for (const auto& [name, properties] : PropertiesOfFiles(*database_)) {
    bytes += properties->filter_size + properties->index_size;
  }
  return bytes;
}

uint64_t RowStore::MergeBufferBytes() {
  return Property("rocksdb.num-files-at-level0") * database_->options().compaction_readahead_size;
}

void RowStore::SetBlockCacheBytes(uint64_t bytes) {
  block_cache_->SetCapacity(kBlockCacheBaseBytes + bytes);
}

uint64_t RowStore::FileBytes() { return Property("rocksdb.live-sst-files-size"); }

std::string RowStore::DescribeReads() const {
  return fmt::format(
      "{}, {}{}",
      database_->options().use_direct_io_for_flush_and_compaction ? "direct" : "buffered",
      reads_.uses_io_uring() ? "io_uring" : "threads",
      read_block_ == nullptr ? ", block reader off" : "");
}

uint64_t RowStore::Property(const std::string& name) {
  std::string text;
  database_->Inspect([&](rocksdb::DB& db) { db.GetProperty(name, &text); });
  uint64_t value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

}  // namespace hotrow::storage
