#include "server/storage/rocksdb_options.h"

#include <rocksdb/env.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>

#include <algorithm>

#include "common/thread_pool.h"
#include "hotrow/size.h"
#include "server/storage/page_blocks.h"

namespace hotrow::storage {

namespace {

constexpr uint64_t kLeastReadaheadBytes = 32 * kKiB;

// RocksDB's own logger aborts the process when it writes to a full disk. The errors that matter
// reach us through return values and a listener.
class NoInfoLog final : public rocksdb::Logger {
 public:
  NoInfoLog() : Logger(rocksdb::FATAL_LEVEL) {}
  using Logger::Logv;
  void Logv(const char* /*format*/, va_list /*arguments*/) override {}
};

}  // namespace

int RunsBeforeCompaction(Pace pace, size_t files_per_ingest, uint64_t memory_bytes) {
  if (pace == Pace::kIdle) return 3;
  if (pace == Pace::kMixed) return 4 + 4 * static_cast<int>(files_per_ingest);
  // A merge reads ahead in all of its files at once.
  return static_cast<int>(std::clamp<uint64_t>(memory_bytes / 8 / kLeastReadaheadBytes, 64, 256));
}

std::shared_ptr<rocksdb::Cache> MakeBlockCache(uint64_t memory_bytes) {
  rocksdb::LRUCacheOptions options;
  options.capacity = kBlockCacheBaseBytes;
  options.num_shard_bits = memory_bytes < kGiB ? 2 : 6;
  // The cache is for filters and indexes. Rows that are worth keeping go to the host tier.
  options.high_pri_pool_ratio = 0.95;
  return rocksdb::NewLRUCache(options);
}

rocksdb::Options MakeRocksDbOptions(std::shared_ptr<rocksdb::Cache> block_cache,
                                    uint64_t memory_bytes, bool direct_io) {
  rocksdb::BlockBasedTableOptions table;
  table.format_version = 5;
  table.checksum = rocksdb::kXXH3;
  table.block_size = kPageBytes;
  table.block_align = true;
  table.flush_block_policy_factory = MakePageBlockPolicy();
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  table.optimize_filters_for_memory = true;
  table.max_auto_readahead_size = 128 * kKiB;
  // Partitioned and charged to the cache, filters and indexes stay in the budget at any size.
  table.block_cache = std::move(block_cache);
  table.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
  table.partition_filters = true;
  table.metadata_block_size = 8 * kKiB;
  table.index_block_restart_interval = 4;
  table.cache_index_and_filter_blocks = true;
  table.cache_index_and_filter_blocks_with_high_priority = true;
  table.metadata_cache_options.top_level_index_pinning = rocksdb::PinningTier::kAll;
  table.metadata_cache_options.partition_pinning = rocksdb::PinningTier::kNone;

  rocksdb::Options options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.compression = rocksdb::kNoCompression;
  options.use_direct_io_for_flush_and_compaction = direct_io;  // For reads, see deferred_reads.cc.

  // Every write-back spans all shards, so leveled compaction would rewrite a whole level for each
  // few. Merging runs of like size rewrites a row far less often, for up to twice the space.
  options.compaction_style = rocksdb::kCompactionStyleUniversal;
  options.num_levels = 7;
  // These stall only the memtable, but RocksDB raises them to the trigger with a warning.
  options.level0_slowdown_writes_trigger = options.level0_stop_writes_trigger = 1 << 20;
  options.compaction_options_universal.size_ratio = 20;
  options.compaction_options_universal.min_merge_width = 3;
  options.compaction_options_universal.max_size_amplification_percent = 100;
  options.periodic_compaction_seconds = 0;
  options.ttl = 0;
  options.target_file_size_base = std::clamp(memory_bytes / 2, 64 * kMiB, kGiB);

  const auto affordable_jobs = std::max<uint64_t>(2, memory_bytes / (256 * kMiB));
  const auto jobs =
      static_cast<int>(std::clamp<uint64_t>(AvailableCores() / 2, 2, affordable_jobs));
  options.max_background_flushes = 1;
  options.max_background_compactions = jobs;
  options.max_subcompactions = std::max(1, jobs / 2);
  options.compaction_readahead_size =
      std::clamp(memory_bytes / 2048, kLeastReadaheadBytes, 2 * kMiB);
  options.writable_file_max_buffer_size = std::clamp(memory_bytes / 256, kMiB, 4 * kMiB);

  options.write_buffer_size = 64 * kKiB;  // Nothing goes through the memtable.
  options.allow_fallocate = false;
  options.max_manifest_file_size = 16 * kMiB;
  options.max_file_opening_threads = 4;
  options.info_log = std::make_shared<NoInfoLog>();
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  return options;
}

}  // namespace hotrow::storage
