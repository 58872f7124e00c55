#ifndef HOTROW_CLIENT_CACHE_MISS_QUEUE_H_
#define HOTROW_CLIENT_CACHE_MISS_QUEUE_H_

#include <atomic>
#include <vector>

#include "client/cache/background_thread.h"
#include "client/cache/hand_over.h"
#include "client/cache/row_keeper.h"

namespace hotrow::internal {

// What a cache has counted. Thread-safe.
struct Tally {
  void Add(const LookupCounts& counts) {
    hits.fetch_add(counts.hits, std::memory_order_relaxed);
    if (counts.misses != 0) misses.fetch_add(counts.misses, std::memory_order_relaxed);
    if (counts.stale != 0) stale.fetch_add(counts.stale, std::memory_order_relaxed);
  }

  std::atomic<uint64_t> hits{0};
  std::atomic<uint64_t> misses{0};
  std::atomic<uint64_t> stale{0};
  std::atomic<uint64_t> masked{0};
};

// Fetches, on a thread of its own, the keys that lookups did not wait for. A key is dropped if the
// queue is full, its node is down or its fetch fails; it comes back when it is missed again.
// Thread-safe and lock-free.
class MissQueue final : public MissListener {
 public:
  // The references must outlive it. Its destructor waits for the fetch under way.
  MissQueue(Session& session, size_t tables, CacheDevice& device, RowKeeper& keeper,
            const Freshness& freshness, Tally& tally)
      : session_(session),
        tables_(tables),
        device_(device),
        keeper_(keeper),
        freshness_(freshness),
        tally_(tally) {}

  void OnProbed(uint32_t table, const LookupCounts& counts, std::span<const Key> missed) override;
  void OnPending() override;

 private:
  struct Missed {
    uint32_t table;
    std::vector<Key> keys;
  };

  bool Step();
  void Fill();

  Session& session_;
  const size_t tables_;
  CacheDevice& device_;
  RowKeeper& keeper_;
  const Freshness& freshness_;
  Tally& tally_;

  HandOver<Missed> missed_;
  std::atomic<size_t> key_count_{0};
  std::atomic<bool> pending_{false};
  bool kernels_queued_ = false;  // For the thread.
  BackgroundThread thread_{[this] { return Step(); }};
};

}  // namespace hotrow::internal

#endif  // HOTROW_CLIENT_CACHE_MISS_QUEUE_H_
