#ifndef HOTROW_SERVER_STORAGE_ROCKSDB_OPTIONS_H_
#define HOTROW_SERVER_STORAGE_ROCKSDB_OPTIONS_H_

#include <rocksdb/cache.h>
#include <rocksdb/options.h>

#include <memory>

namespace hotrow::storage {

// How eagerly files are merged. A lookup probes a filter in every sorted run, and a merge rewrites
// every row, so the right number of runs depends on which of the two there is more of.
enum class Pace {
  kIdle,   // Nothing is being written: merge, for the sake of lookups.
  kMixed,  // Both.
  kBulk,   // Hardly anything is read from the SSD: merge seldom, and many files at once.
};

// RocksDB counts each ingested file as a run, although those of one write-back do not overlap.
int RunsBeforeCompaction(Pace pace, size_t files_per_ingest, uint64_t memory_bytes);

// Comes on top of the cache's share of the budget. Without it a small store could not keep even one
// partition of each file's filter and index.
inline constexpr size_t kBlockCacheBaseBytes = 4 << 20;

std::shared_ptr<rocksdb::Cache> MakeBlockCache(uint64_t memory_bytes);

// RocksDB set up for sorted files ingested in bulk, and for point lookups that miss the host tier.
// `memory_bytes`, the store's budget, scales the buffers that compactions use.
rocksdb::Options MakeRocksDbOptions(std::shared_ptr<rocksdb::Cache> block_cache,
                                    uint64_t memory_bytes, bool direct_io);

}  // namespace hotrow::storage

#endif  // HOTROW_SERVER_STORAGE_ROCKSDB_OPTIONS_H_
