#ifndef HOTROW_SERVER_ENGINE_TIERS_H_
#define HOTROW_SERVER_ENGINE_TIERS_H_

#include <atomic>
#include <memory>
#include <optional>
#include <span>

#include "absl/functional/function_ref.h"
#include "common/backend.h"
#include "common/mutex.h"
#include "common/row_cache/row_cache.h"
#include "common/thread_pool.h"
#include "server/engine/table_registry.h"
#include "server/engine/timed_rows.h"
#include "server/engine/write_buffer.h"
#include "server/storage/row_store.h"

namespace hotrow::engine {

// The committed rows, wherever they are. A key's row is the first that is found in the active write
// buffer, the frozen one, and RocksDB. The host tier holds copies of some of those rows.
//
// Each row is linearizable because a write changes the buffer and the host tier under one lock,
// which a reader takes before it looks anywhere but the host tier, and before it adds to it. The
// lock is never held across I/O.
//
// Reads are thread-safe. Apply and Freeze are the writer's, and Thaw the write-back thread's.
class Tiers {
 public:
  // A moment, from which on the buffers show for a while which rows have been written.
  struct Mark {
    uint64_t freezes = 0;
    uint64_t shard_erasures = 0;
  };
  using Visit = absl::FunctionRef<void(uint64_t hash, const void* row, storage::WriteTime time)>;

  // The references must outlive this.
  Tiers(RowCache& host_tier, storage::RowStore& ssd, ThreadPool& pool,
        std::unique_ptr<WriteBuffer> first, std::unique_ptr<WriteBuffer> second);

  // Ignores `part.table`. Adds to `hits`.
  absl::Status Read(const OpenTable& table, const ReadPart& part, Deadline deadline,
                    TierHits& hits);

  // Visits at most `limit` of a shard's rows from `first_hash` on, in order of hash, and returns
  // the hash to go on from unless it reached the shard's end. A visit may read `floats` of its row.
  absl::StatusOr<std::optional<uint64_t>> ScanShard(const OpenTable& table, storage::Shard shard,
                                                    uint64_t first_hash, size_t floats,
                                                    size_t limit, Deadline deadline, Visit visit);

  // Sets the rows and times of the distinct `rows.keys`, and returns a 1 for each that is stored.
  // The host tier has no times, and is left alone. If all were found, as they are given, after
  // `read_after`, it can mostly do without the SSD.
  absl::StatusOr<std::vector<uint8_t>> ReadTimed(const OpenTable& table, TimedRows& rows,
                                                 std::optional<Mark> read_after, Deadline deadline);
  Mark MarkNow() const;

  // Stores or erases the part's rows.
  void Apply(const OpenTable& table, const storage::LoggedPart& part);
  // About what the rows took on the SSD that tables with a ttl have lost since the last call.
  uint64_t TakeErasedBytes() { return erased_bytes_.exchange(0); }

  // Erases all rows of some shards, durably. The buffers must have none of them, and get none.
  absl::Status EraseShards(std::span<const storage::Shard> erased, uint32_t shards);

  bool ActiveBufferIsFull() const;
  bool IsWritingBack() const;
  uint64_t BufferedBytes() const;
  // The buffers keep their memory from one round to the next, until they are told to let it go.
  uint64_t BufferMemoryBytes() const;
  void ReleaseUnusedMemory();

  // Sets the active buffer aside for write-back. It does not change, and no other can be frozen,
  // until Thaw says that RocksDB has its rows.
  const WriteBuffer& Freeze();
  void Thaw();

 private:
  enum class Source : uint8_t { kNowhere, kBuffer, kSsd };

  // True unless a buffer that took writes since has come and gone, or shards have been erased.
  bool BuffersTellSince(Mark mark) const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return thaws_ <= mark.freezes && shard_erasures_ == mark.shard_erasures;
  }

  // Nothing if the key is in neither buffer.
  std::optional<WriteBuffer::Entry> FindBuffered(uint64_t generation, Key key) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  std::vector<WriteBuffer::Entry> SortedBuffered(uint64_t generation, storage::Shard shard,
                                                 uint64_t first_hash, size_t limit) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  absl::Status ReadRange(const OpenTable& table, const ReadPart& part, size_t begin, size_t end,
                         Deadline deadline, TierHits& hits);

  // Reads the full rows of distinct keys that the host tier lacks, and offers them to it.
  absl::Status ReadMisses(const OpenTable& table, std::span<const Key> keys, float* rows,
                          std::span<Source> sources, Deadline deadline);

  RowCache& host_tier_;
  storage::RowStore& ssd_;
  ThreadPool& pool_;
  std::atomic<uint64_t> erased_bytes_{0};

  mutable SharedMutex mutex_;
  std::unique_ptr<WriteBuffer> active_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<WriteBuffer> frozen_ ABSL_GUARDED_BY(mutex_);  // One of these two is null.
  std::unique_ptr<WriteBuffer> spare_ ABSL_GUARDED_BY(mutex_);
  uint64_t freezes_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t thaws_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t shard_erasures_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace hotrow::engine

#endif  // HOTROW_SERVER_ENGINE_TIERS_H_
