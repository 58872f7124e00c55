// Lets one thread keep many of RocksDB's reads in flight.
//
// A RocksDB lookup blocks on each block that it reads, and its MultiGet overlaps few of them. So a
// lookup is run with reads that are only noted and then fail. The noted read goes to io_uring. When
// it completes, its bytes usually hold the answer; if not, the lookup is run again and finds them
// waiting.

#ifndef HOTROW_SERVER_STORAGE_DEFERRED_READS_H_
#define HOTROW_SERVER_STORAGE_DEFERRED_READS_H_

#include <rocksdb/file_system.h>

#include <atomic>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

struct io_uring;

namespace hotrow::storage {

// `base`, with table files whose reads a ReadRing can defer, and with all direct I/O in whole
// pages.
std::shared_ptr<rocksdb::FileSystem> WithDeferrableReads(
    const std::shared_ptr<rocksdb::FileSystem>& base, bool direct_io);

// Whether the file at `path`, which is not empty, can be read with direct I/O.
bool AllowsDirectIo(const std::string& path);

// A batch of lookups, numbered from 0.
struct Lookups {
  size_t count = 0;
  // Asks RocksDB. Only a lookup's last run counts, so each must overwrite what an earlier one
  // wrote.
  absl::FunctionRef<absl::Status(size_t)> run;
  // Tries to finish a lookup from the block that its last run asked for.
  absl::FunctionRef<bool(size_t, std::string_view block)> finish;
};

// The memory that the deferred reads of all rings share. A lookup keeps each of its reads until it
// ends, and there are several, of filters and indexes too, when the block cache is short.
class ReadAllowance {
 public:
  explicit ReadAllowance(size_t bytes) : left_(bytes) {}

  bool Take(size_t bytes) {
    size_t left = left_.load(std::memory_order_relaxed);
    while (left >= bytes) {
      if (left_.compare_exchange_weak(left, left - bytes, std::memory_order_relaxed)) return true;
    }
    return false;
  }
  void GiveBack(size_t bytes) { left_.fetch_add(bytes, std::memory_order_relaxed); }

 private:
  std::atomic<size_t> left_;
};

// An io_uring and its buffers. One thread at a time.
class ReadRing {
 public:
  struct Attempt;

  // Null where the kernel or a sandbox does not allow io_uring.
  static std::unique_ptr<ReadRing> Create();
  ~ReadRing();

  // Returns the first error. A lookup that `allowance` has no room for waits for others of the
  // batch to end. If there are none, or it holds memory itself, it reads at once and waits.
  absl::Status Run(const Lookups& lookups, ReadAllowance& allowance);

 private:
  explicit ReadRing(std::unique_ptr<io_uring> ring);

  void Queue(Attempt& attempt);

  std::unique_ptr<io_uring> ring_;
  std::vector<Attempt> attempts_;
};

}  // namespace hotrow::storage

#endif  // HOTROW_SERVER_STORAGE_DEFERRED_READS_H_
