#include "client/cache/miss_queue.h"

#include <algorithm>

#include "common/duplicates.h"

namespace hotrow::internal {

MissQueue::~MissQueue() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    woken_.NotifyAll();
  }
  if (thread_.joinable()) thread_.join();
}

void MissQueue::OnProbed(uint32_t table, const LookupCounts& counts, std::span<const Key> missed) {
  constexpr size_t kMostKeys = 128 * 1024;
  tally_.Add(counts);
  if (missed.empty()) return;
  tally_.masked.fetch_add(missed.size(), std::memory_order_relaxed);
  const MutexLock lock(mutex_);
  missed = missed.first(std::min(missed.size(), kMostKeys - key_count_));
  keys_[table].insert(keys_[table].end(), missed.begin(), missed.end());
  key_count_ += missed.size();
  Wake();
}

void MissQueue::OnPending() {
  const MutexLock lock(mutex_);
  pending_ = true;
  Wake();
}

void MissQueue::Wake() {
  if (!stopping_ && !thread_.joinable()) thread_ = std::thread([this] { Run(); });
  woken_.NotifyOne();
}

void MissQueue::Run() {
  constexpr auto kPollInterval = std::chrono::microseconds(100);  // A GPU signals nothing.
  bool kernels_queued = false;
  const MutexLock lock(mutex_);
  while (!stopping_) {
    if (key_count_ > 0) {
      auto keys = std::exchange(keys_, std::vector<std::vector<Key>>(keys_.size()));
      key_count_ = 0;
      mutex_.Unlock();
      Fill(keys);
      mutex_.Lock();
    } else if (kernels_queued) {
      woken_.WaitUntil(mutex_, Deadline::After(kPollInterval));
    } else if (!pending_) {
      woken_.Wait(mutex_);
    }
    if (std::exchange(pending_, false) || kernels_queued) {
      mutex_.Unlock();
      kernels_queued = device_.CollectMisses();
      mutex_.Lock();
    }
  }
}

void MissQueue::Fill(std::vector<std::vector<Key>>& keys) {
  constexpr Seconds kTimeout{1};  // Closing the cache or its store waits for it.
  for (std::vector<Key>& list : keys) {
    std::erase_if(list, [&](Key key) { return freshness_.IsDown(key); });
    const DistinctKeys distinct(list);
    list.assign(distinct.keys().begin(), distinct.keys().end());
  }
  const absl::StatusOr<Session::Call> call = session_.Begin(kTimeout);
  if (call.ok()) keeper_.Load(keys, RowKeeper::Demand::Missed(), *call).IgnoreError();
}

}  // namespace hotrow::internal
