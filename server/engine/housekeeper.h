#ifndef HOTROW_SERVER_ENGINE_HOUSEKEEPER_H_
#define HOTROW_SERVER_ENGINE_HOUSEKEEPER_H_

#include <atomic>
#include <thread>

#include "common/mutex.h"
#include "common/row_cache/row_cache.h"
#include "common/stop_signal.h"
#include "server/engine/engine_options.h"
#include "server/engine/tiers.h"
#include "server/storage/row_store.h"

namespace hotrow::engine {

// Fits the store to what is being asked of it. It divides the memory budget, in which the host tier
// gets whatever the write buffers and RocksDB's cache do not need, and it sets the pace of
// compaction. A thread of its own looks again several times a second. Thread-safe.
class Housekeeper {
 public:
  // The references must outlive this.
  Housekeeper(const MemoryPlan& plan, RowCache& host_tier, Tiers& tiers, storage::RowStore& ssd);
  ~Housekeeper();

  // To be called after rows have been written. Takes memory from the host tier if the write buffers
  // have outgrown their share.
  void NoteWrite(uint64_t rows);
  void NoteLedgerBytes(uint64_t bytes);

 private:
  static constexpr auto kIdleAfter = std::chrono::seconds(2);

  void Run();
  void Look();
  void MeasureFiles();
  void DivideMemory(const MemoryPlan::Needs& needs) ABSL_EXCLUSIVE_LOCKS_REQUIRED(memory_mutex_);

  const MemoryPlan plan_;
  RowCache& host_tier_;
  Tiers& tiers_;
  storage::RowStore& ssd_;

  std::atomic<uint64_t> rows_written_{0};

  Mutex memory_mutex_;
  MemoryPlan::Needs needs_ ABSL_GUARDED_BY(memory_mutex_);

  // The thread's own.
  uint64_t rows_seen_ = 0;
  uint64_t reads_seen_ = 0;
  uint64_t file_bytes_seen_ = 0;
  double recent_rows_ = 0;
  double recent_reads_ = 0;
  Deadline idle_from_ = Deadline::After(kIdleAfter);

  StopSignal stop_;
  std::thread thread_;
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_HOUSEKEEPER_H_
