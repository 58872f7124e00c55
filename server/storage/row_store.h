#ifndef HOTROW_SERVER_STORAGE_ROW_STORE_H_
#define HOTROW_SERVER_STORAGE_ROW_STORE_H_

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/storage/catalog_file.h"
#include "server/storage/data_block.h"
#include "server/storage/database.h"
#include "server/storage/directory.h"
#include "server/storage/dropped_tables.h"
#include "server/storage/parallel_reads.h"
#include "server/storage/rewrite_backoff.h"
#include "server/storage/rocksdb_options.h"
#include "server/storage/row_key.h"
#include "server/storage/scrubber.h"

namespace hotrow::storage {

struct RowStoreOptions {
  uint64_t memory_bytes = 0;    // The whole store's budget.
  size_t files_per_ingest = 1;  // The most.
  bool direct_io = true;        // Each where the system allows it.
  bool io_uring = true;
  BlockReader read_block = FindInDataBlock;  // Used only if it passes CheckBlockReader.
  bool scrub = false;                        // Whether to look for corrupt files in the background.
};

enum class Backlog { kNone, kGrowing, kExcessive };

// The SSD tier: full rows in RocksDB. They arrive only as sorted files, which are ingested
// atomically and durably. Thread-safe.
class RowStore {
 public:
  // Takes the next key, in ascending order, with its value or, to erase it, none. A row's
  // value is the full row, and then its write time if it has one.
  using Add = absl::FunctionRef<absl::Status(const RowKey&, std::optional<std::string_view>)>;

  // Creates the database if the catalog's epoch is 0.
  static absl::StatusOr<std::unique_ptr<RowStore>> Open(const Directory& directory,
                                                        const Catalog& catalog,
                                                        const RowStoreOptions& options);

  // Sets found[i], and where it is 1, the full row of keys[i] and, unless that is null, times[i].
  absl::Status Get(const TableInfo& table, std::span<const Key> keys, float* rows, uint8_t* found,
                   WriteTime* times, Deadline deadline);

  absl::StatusOr<std::optional<std::string>> GetState(const RowKey& key);

  // Visits a table's rows in one shard in order of hash, until `visit` returns false.
  absl::Status Scan(const TableInfo& table, Shard shard, uint64_t first_hash, Deadline deadline,
                    absl::FunctionRef<bool(uint64_t hash, const void* row, WriteTime time)> visit);

  // Keys looked up so far. A scan, which has to seek in every file, counts as a few hundred.
  uint64_t reads() const { return reads_done_; }

  // Has `fill` write each of `files` files, side by side and with keys apart, and adds all or none.
  // With them goes the erasure of all earlier rows of the `erased` shards.
  absl::Status Ingest(size_t files, absl::FunctionRef<absl::Status(size_t file, Add add)> fill,
                      std::span<const Shard> erased = {});
  size_t files_per_ingest() const { return builders_.width(); }

  // Restarts compactions if an error has stopped them, and deletes the files they have left.
  void Tidy();
  void SetPace(Pace pace);
  Backlog CompactionBacklog();
  // Whether files are being merged, or will be as soon as writes pause.
  bool IsCompacting();

  DroppedTables& dropped_tables() { return *dropped_tables_; }
  // Rewrites all files if dropped tables, the `vacated` shards, whose rows have been erased, and
  // `erased_bytes` of other rows take a good part of them. Returns whether it did. It may run for a
  // long time, on one thread at once. Aborted means "not now": it was cancelled, compactions have
  // stopped, or it has failed of late.
  absl::StatusOr<bool> Reclaim(std::span<const Shard> vacated, uint64_t erased_bytes);
  // A guess at what the rows take that the files both hold and erase.
  uint64_t ErasedBytes();
  void CancelReclaiming();

  uint64_t FilterAndIndexBytes();
  // What merging all the files of level 0 at once would take.
  uint64_t MergeBufferBytes();
  void SetBlockCacheBytes(uint64_t bytes);

  absl::Status problem() const { return database_->problem(); }
  absl::Status corruption() const { return database_->corruption(); }
  uint64_t FileBytes();
  std::string DescribeReads() const;

 private:
  RowStore(Directory directory, uint32_t shards, const RowStoreOptions& options)
      : directory_(std::move(directory)),
        shards_(shards),
        memory_bytes_(options.memory_bytes),
        reads_(options.io_uring, options.memory_bytes),
        builders_(options.files_per_ingest) {}

  absl::Status CheckIngestCount(rocksdb::DB& db);
  int RunsAllowed(Pace pace) const {
    return RunsBeforeCompaction(pace, files_per_ingest(), memory_bytes_);
  }
  absl::Status Rewrite(rocksdb::DB& db, uint64_t dead_bytes);
  std::optional<uint64_t> FreeBytes() const;
  uint64_t Property(const std::string& name);

  const Directory directory_;
  const uint32_t shards_;
  const uint64_t memory_bytes_;
  ParallelReads reads_;
  BlockReader read_block_ = nullptr;  // Null if it has failed its check.
  Mutex ingest_mutex_;
  ThreadPool builders_;
  std::atomic<uint64_t> ingests_{0};
  std::atomic<uint64_t> reads_done_{0};
  RewriteBackoff rewrite_backoff_;
  std::atomic<bool> reclaiming_cancelled_{false};
  std::atomic<Pace> pace_{Pace::kMixed};
  std::shared_ptr<DroppedTables> dropped_tables_ = std::make_shared<DroppedTables>();
  std::shared_ptr<rocksdb::Cache> block_cache_;
  std::unique_ptr<Database> database_;
  std::unique_ptr<Scrubber> scrubber_;  // Or null.
};

}  // namespace hotrow::storage

#endif  // HOTROW_SERVER_STORAGE_ROW_STORE_H_
