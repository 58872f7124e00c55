#ifndef HOTROW_CLIENT_CACHE_ROW_KEEPER_H_
#define HOTROW_CLIENT_CACHE_ROW_KEEPER_H_

#include <atomic>
#include <span>
#include <vector>

#include "client/cache/cache_updater.h"
#include "client/cache/cached_tables.h"
#include "client/session.h"

namespace hotrow::internal {

// Reads a cache's rows from the store and offers them to its updater, stamped with when their fetch
// began. Thread-safe, and it holds no lock while it waits for the store.
class RowKeeper {
 public:
  using Stamp = CacheDevice::Stamp;
  using Demand = CacheDevice::Demand;

  // All three must outlive it.
  RowKeeper(const CachedTables& tables, CacheUpdater& updater, const Freshness& freshness)
      : tables_(tables), updater_(updater), freshness_(freshness) {}

  // Fills a lookup's batches, none of them empty, with one read, and keeps what it may.
  absl::Status Fetch(std::span<const RowBatch> batches, CacheUpdater::View& view,
                     const Session::Call& call);

  // The same, but a key gives zeros and is not found if its node is down or does not answer in
  // time. Returns how many do.
  absl::StatusOr<uint64_t> FetchOrMask(std::span<const RowBatch> batches, CacheUpdater::View& view,
                                       const Session::Call& call);

  // Fetches any number of distinct keys of each table, only to keep them. `keys` has a list for
  // each of the tables, and is left with the keys that were not fetched.
  absl::Status Load(std::vector<std::vector<Key>>& keys, Demand demand, const Session::Call& call) {
    return Load(keys, demand, /*are_held=*/false, call);
  }

  // Reads the changed rows again that are held. Lookups go on hitting the old ones meanwhile. On
  // return none is left, and no fetch that was under way can bring one back.
  void Refresh(const ChangePage& page, const Session::Call& call);

  CacheUpdater& updater() const { return updater_; }
  uint64_t refreshed() const { return refreshed_; }

 private:
  Stamp Now() const { return static_cast<Stamp>(freshness_.NowMs()); }
  // If given, `answered` gets a flag for each key of the batches.
  absl::Status Read(std::span<const RowBatch> batches, const Session::Call& call,
                    uint8_t* answered = nullptr) const;
  absl::StatusOr<uint64_t> FetchOrMaskUnanswered(std::span<const RowBatch> batches,
                                                 CacheUpdater::View& view,
                                                 const Session::Call& call);
  absl::Status Load(std::vector<std::vector<Key>>& keys, Demand demand, bool are_held,
                    const Session::Call& call);

  const CachedTables& tables_;
  CacheUpdater& updater_;
  const Freshness& freshness_;
  std::atomic<uint64_t> refreshed_{0};
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_ROW_KEEPER_H_
