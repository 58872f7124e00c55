#ifndef HOTROW_CLIENT_CACHE_CACHE_UPDATER_H_
#define HOTROW_CLIENT_CACHE_CACHE_UPDATER_H_

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "client/cache/cache_device.h"
#include "client/cache/fill_guard.h"
#include "client/cache/freshness.h"
#include "client/cache/hand_over.h"
#include "client/cache/owned_batch.h"
#include "client/cache/veil.h"

namespace hotrow::internal {

// Makes every change to a cache's rows, one at a time, such that no key goes back in time and no
// lookup waits. Thread-safe.
//
// A fill is a batch of fetched rows. A lookup hands its own over to whoever makes the next change,
// if one is under way, or if there is a thread for that and they are few. Otherwise it stores them.
// Either way its caller is about to see the rows, so no older one may be found from then on:
//  - Of two overlapping fills that disagree on a key, the one noted second is refused for it.
//  - So is a fill for a key that was written since it began.
//  - A fill outdates a key if an older row may be cached or on its way in: the key is contested, or
//    was missed only because its row was hidden or being changed. Such a row is replaced or taken
//    out, and is veiled until it is.
//  - A round of changes announces the last fill number given out. One up to that number which
//    comes later is refused, so that it cannot land behind the removal of its rows.
class CacheUpdater {
 public:
  using Stamp = CacheDevice::Stamp;
  using Demand = CacheDevice::Demand;

  // What was over when a fetch began. Fills and writes are each numbered from 1.
  struct Start {
    uint64_t fills = 0;
    uint64_t writes = 0;
  };

  // What one lookup goes by.
  struct View {
    Start start;
    StampFloor floor;        // It points into memory of the thread, until that thread's next view.
    bool may_fall = false;   // Whether rows that the floor hides can become usable again.
    bool refetches = false;  // Whether `start` has been moved past the lookup's own fills.
    uint64_t own_fills = 0;  // All from `start` up to this number are its own.
    size_t cost = 0;         // Of all that it has fetched.
  };

  // The references must outlive it. If given, `wake` has another thread call CatchUp.
  CacheUpdater(size_t tables, CacheDevice& device, const Freshness& freshness, uint64_t cache_bytes,
               std::function<void()> wake = nullptr);

  // These four never wait for a change. The first two come before the device is asked for the keys
  // that will be fetched. Batches must not be empty, and `stamp` is from when their fetch began.
  Start Begin();
  View BeginLookup();
  void KeepLookedUp(std::span<const RowBatch> batches, Stamp stamp, View& view);
  // The floor of a view alone. It makes no call to the device.
  Freshness::Verdict Judge() const;
  // The table's rows with lower stamps must not be served.
  Stamp expired_below(uint32_t table) const { return expired_below_[table]; }

  // For rows that nobody has been given. Keys of a batch that `may_be_held` have no older row on
  // return.
  void Keep(std::span<const RowBatch> batches, Stamp stamp, Demand demand, Start start);

  // No fetch of the keys that is under way will be kept. Returns those that have a row.
  std::vector<Key> NoteChanged(uint32_t table, std::span<const Key> keys);
  void Remove(uint32_t table, std::span<const Key> keys);
  // Both of those.
  void Forget(uint32_t table, std::span<const Key> keys);
  void ForgetTable(uint32_t table);

  // Stores what has been handed over, if anything has.
  void CatchUp();
  // The same, but it also waits for what another thread has begun to store.
  void Drain();

  // The positions of the keys that have a row.
  absl::StatusOr<std::vector<size_t>> Held(uint32_t table, std::span<const Key> keys);
  uint64_t CountRows();

 private:
  friend class CacheUpdaterPeer;  // A test, which stops a lookup between Note and HandOn.

  struct Fill {
    uint64_t number = 0;
    Start start;
    Stamp stamp = 0;
    Demand demand = Demand::Missed();
    RowBatch batch;
    std::vector<uint8_t> refused;  // For each key.
    // For each key, a stamp below which the fill outdates its rows, or 0.
    std::vector<Stamp> outdates;

    std::optional<OwnedBatch> memory;  // Of `batch`, once that is no longer the one given.
    // For one that is handed over.
    std::vector<Key> veiled;
    size_t cost = 0;
  };

  // Numbers and judges the batches. Unless `storable` all of their rows are refused.
  std::vector<Fill> Note(std::span<const RowBatch> batches, Stamp stamp, Start start,
                         bool storable);
  void OutdateHidden(const View& view, Fill& fill) const;
  size_t CostOf(const RowBatch& batch) const;
  void HandOn(Fill fill, bool storable);

  // Runs `change` as the one updater, and then stores what was handed over meanwhile.
  void Change(absl::FunctionRef<void()> change);

  // These need the mutex.
  void RunRound(std::span<Fill> own);
  // Appends to `outdated` the keys that it outdates and does not replace, and leaves in its batch
  // the rows that are to be stored.
  void Sift(Fill& fill, std::vector<Key>& outdated);
  void Store(std::span<const Fill> fills);
  void Invalidate(uint32_t table, std::span<const Key> keys);

  // Every fill up to this number shows in the device, or never will.
  uint64_t SettledFills();

  CacheDevice& device_;
  const Freshness& freshness_;
  const std::function<void()> wake_;
  std::vector<std::atomic<Stamp>> expired_below_;
  FillGuard guard_;
  Veil veil_;

  std::atomic<uint64_t> fills_{0};
  std::atomic<uint64_t> last_unnoted_fill_{0};  // It counts as a rival for every key.
  HandOver<Fill> handed_over_;
  std::atomic<size_t> handed_over_cost_{0};
  std::atomic<size_t> veiled_keys_{0};

  std::mutex mutex_;  // Lookups only ever try it. The next three change only under it.
  std::atomic<uint64_t> writes_{0};
  std::atomic<uint64_t> admits_{0};
  std::atomic<uint64_t> announced_fills_{0};
  std::atomic<uint64_t> settled_fills_{0};
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_CACHE_UPDATER_H_
