#ifndef HOTROW_CLIENT_TRAIN_CACHED_ROWS_H_
#define HOTROW_CLIENT_TRAIN_CACHED_ROWS_H_

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "client/session.h"
#include "client/train/row_cache.h"
#include "client/train/row_reader.h"
#include "client/train/row_writer.h"

namespace hotrow::internal {

// Keeps a trainer's RowCache and the store in step: it reads the rows that are missing, and writes
// back those that have changed.
//
// Invariant: under the lease, a key's newest row is the cached one if there is one, or else the
// writer's, or else the store's. Without the lease others may write, so nothing cached is trusted.
//
// One thread calls it, and works on the side stream, except for the first four functions.
class CachedRows {
 public:
  static absl::StatusOr<std::unique_ptr<CachedRows>> Create(Session& session, RowCache& cache,
                                                            std::span<const TableInfo> tables,
                                                            uint64_t budget_bytes);

  RowCache& cache() const { return cache_; }
  absl::Status failure() const { return writer_.failure(); }
  void Fail(const absl::Status& why) { writer_.Fail(why); }
  void AddStats(TrainerStats& stats) const;

  // RowCache::Unpin must follow for each claim, even if this or the claim's own status fails.
  absl::Status Admit(Claims claims, Deadline deadline);
  absl::Status AddSpares(std::span<const uint64_t> counts, Deadline deadline);

  // Without the lease, Admit only makes room. This reads the claims' rows as they are now.
  absl::Status Read(Claims claims, Deadline deadline);
  // Forgets the unpinned rows, and reads the pinned ones under the lease that was just taken.
  absl::Status BeginLease(uint64_t lease, Deadline deadline);
  // No row may be dirty.
  void EndLease() { lease_ = 0; }

  // Ships some of the dirty rows from `from` on, unless the writer is busy, and returns where to go
  // on, or nothing after the last.
  absl::StatusOr<std::optional<RowId>> Publish(RowId from, Deadline deadline);
  // Returns once the store has acknowledged every row that was dirty.
  absl::Status Flush(Deadline deadline);

 private:
  CachedRows(Session& session, RowCache& cache, std::span<const TableInfo> tables,
             uint64_t budget_bytes);

  absl::Status Fill(std::span<const RowRef> rows, Deadline deadline);
  absl::StatusOr<std::optional<RowId>> ShipDirty(RowId from, Deadline deadline);

  RowCache& cache_;
  TrainDevice& device_ = cache_.device();
  const std::span<const TableInfo> tables_;
  uint64_t lease_ = 0;

  RowReader reader_;
  std::unique_ptr<Marker> filled_;

  std::atomic<uint64_t> hits_{0};
  std::atomic<uint64_t> misses_{0};
  RowWriter writer_;
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_TRAIN_CACHED_ROWS_H_
