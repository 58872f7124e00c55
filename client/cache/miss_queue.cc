#include "client/cache/miss_queue.h"

#include <algorithm>

#include "common/duplicates.h"

namespace hotrow::internal {

void MissQueue::OnProbed(uint32_t table, const LookupCounts& counts, std::span<const Key> missed) {
  constexpr size_t kMostKeys = 128 * 1024;
  tally_.Add(counts);
  if (missed.empty()) return;
  tally_.masked.fetch_add(missed.size(), std::memory_order_relaxed);
  size_t waiting = key_count_;
  size_t taken = 0;
  do {
    taken = std::min(missed.size(), kMostKeys - waiting);
    if (taken == 0) return;
  } while (!key_count_.compare_exchange_weak(waiting, waiting + taken));
  missed_.Push({table, {missed.data(), missed.data() + taken}});
  thread_.Wake();
}

void MissQueue::OnPending() {
  pending_ = true;
  thread_.Wake();
}

bool MissQueue::Step() {
  constexpr auto kPollInterval = std::chrono::microseconds(100);  // A GPU signals nothing.
  if (pending_.exchange(false) || kernels_queued_) kernels_queued_ = device_.CollectMisses();
  if (!missed_.empty()) {
    Fill();
  } else if (kernels_queued_) {
    std::this_thread::sleep_for(kPollInterval);
  }
  return kernels_queued_;
}

void MissQueue::Fill() {
  constexpr Seconds kTimeout{1};  // Closing the cache or its store waits for it.
  std::vector<std::vector<Key>> keys(tables_);
  for (const auto& [table, more] : missed_.TakeAll()) {
    keys[table].insert(keys[table].end(), more.begin(), more.end());
    key_count_ -= more.size();
  }
  for (std::vector<Key>& list : keys) {
    std::erase_if(list, [&](Key key) { return freshness_.IsDown(key); });
    const DistinctKeys distinct(list);
    list.assign(distinct.keys().begin(), distinct.keys().end());
  }
  const absl::StatusOr<Session::Call> call = session_.Begin(kTimeout);
  if (call.ok()) keeper_.Load(keys, RowKeeper::Demand::Missed(), *call).IgnoreError();
}

}  // namespace hotrow::internal
