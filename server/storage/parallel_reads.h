#ifndef HOTROW_SERVER_STORAGE_PARALLEL_READS_H_
#define HOTROW_SERVER_STORAGE_PARALLEL_READS_H_

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/mutex.h"
#include "common/thread_pool.h"
#include "server/storage/deferred_reads.h"

namespace hotrow::storage {

// Runs a batch of RocksDB lookups so that their reads fill the device's queue: through io_uring, or
// where that is not allowed, on many sleeping threads. Thread-safe.
class ParallelReads {
 public:
  // `memory_bytes` is the store's budget.
  ParallelReads(bool use_io_uring, uint64_t memory_bytes);

  bool uses_io_uring() const { return threads_ == nullptr; }

  // As ReadRing::Run. Lookups may run on other threads.
  absl::Status Run(const Lookups& lookups, Deadline deadline);

 private:
  std::unique_ptr<ReadRing> TakeRing();

  ReadAllowance allowance_;
  std::unique_ptr<ThreadPool> threads_;

  Mutex mutex_;
  std::vector<std::unique_ptr<ReadRing>> idle_rings_ ABSL_GUARDED_BY(mutex_);
  size_t rings_to_make_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace hotrow::storage

#endif  // HOTROW_SERVER_STORAGE_PARALLEL_READS_H_
