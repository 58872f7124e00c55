#ifndef HOTROW_CLIENT_CACHE_ROW_KEEPER_H_
#define HOTROW_CLIENT_CACHE_ROW_KEEPER_H_

#include <atomic>
#include <span>
#include <vector>

#include "client/cache/cache_device.h"
#include "client/cache/fill_guard.h"
#include "client/cache/freshness.h"
#include "client/session.h"

namespace hotrow::internal {

// A cache's one updater. It reads rows from the store and offers the device those that cannot take
// a key back in time, stamped with when their fetch began, and it takes out or reads again the rows
// that have changed. Thread-safe, and it holds no lock while it waits for the store.
class RowKeeper {
 public:
  using Stamp = CacheDevice::Stamp;
  using Demand = CacheDevice::Demand;

  // All three must outlive it.
  RowKeeper(std::span<const TableInfo> tables, CacheDevice& device, const Freshness& freshness,
            uint64_t cache_bytes);

  // To be taken before the device is asked for the keys that will be fetched.
  FillGuard::Start Begin() const { return {device_.published(), writes_.load()}; }

  // Fills the batches, none of them empty, with one read, and keeps what it may.
  absl::Status Fetch(std::span<const RowBatch> batches, Demand demand, FillGuard::Start& start,
                     const Session::Call& call);

  // The same, but a key gives zeros and is not found if its node is down or does not answer in
  // time. Returns how many do.
  absl::StatusOr<uint64_t> FetchOrMask(std::span<const RowBatch> batches, FillGuard::Start& start,
                                       const Session::Call& call);

  // Fetches any number of distinct keys of each table, only to keep them. `keys` has a list for
  // each of the tables, and is left with the keys that were not fetched.
  absl::Status Load(std::vector<std::vector<Key>>& keys, Demand demand, const Session::Call& call);

  // Reads the changed rows again that are held. Lookups go on hitting the old ones meanwhile. On
  // return none is left, and no fetch that was under way can bring one back.
  void Refresh(const ChangePage& page, const Session::Call& call);

  // The same, by taking the rows out.
  void Forget(uint32_t table, std::span<const Key> keys);
  void ForgetTable(uint32_t table);

  // Returns once all that has been kept shows.
  void Settle();

  absl::StatusOr<size_t> CountHeld(uint32_t table, std::span<const Key> keys);

  // The table's rows with lower stamps must not be served.
  Stamp expired_below(uint32_t table) const { return expired_below_[table]; }
  uint64_t refreshed() const { return refreshed_; }

 private:
  ReadPart PartFor(const RowBatch& batch) const;
  void KeepAll(std::span<const RowBatch> batches, Stamp stamp, Demand demand,
               FillGuard::Start& start);
  void Keep(const RowBatch& batch, Stamp stamp, Demand demand, FillGuard::Start start)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Invalidate(uint32_t table, std::span<const Key> keys) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ExpireAllRows(uint32_t table) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::span<const TableInfo> tables_;
  CacheDevice& device_;
  const Freshness& freshness_;
  std::vector<std::atomic<Stamp>> expired_below_;

  Mutex mutex_;
  FillGuard guard_ ABSL_GUARDED_BY(mutex_);
  uint64_t fills_ ABSL_GUARDED_BY(mutex_) = 0;
  std::atomic<uint64_t> writes_{0};  // Changed only under the mutex.
  std::atomic<uint64_t> refreshed_{0};
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_ROW_KEEPER_H_
