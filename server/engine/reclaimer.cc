#include "server/engine/reclaimer.h"

#include "common/logging.h"
#include "common/status.h"

namespace hotrow::engine {

Reclaimer::~Reclaimer() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    changed_.NotifyOne();
  }
  ssd_.CancelReclaiming();
  thread_.join();
}

void Reclaimer::Wake(std::optional<storage::Shard> vacated) {
  // Shards leave one after another, and one rewrite should serve for many.
  constexpr auto kQuietAfterMove = std::chrono::seconds(5);
  const MutexLock lock(mutex_);
  if (vacated) {
    vacated_.insert(*vacated);
    not_before_ = Deadline::After(kQuietAfterMove);
  }
  wanted_ = true;
  changed_.NotifyOne();
}

void Reclaimer::NoteErased(uint64_t bytes) {
  const MutexLock lock(mutex_);
  erased_bytes_ += bytes;
  wanted_ = true;
  changed_.NotifyOne();
}

void Reclaimer::Spare(storage::Shard shard) {
  const MutexLock lock(mutex_);
  vacated_.erase(shard);
}

void Reclaimer::Dispose(std::shared_ptr<const void> garbage) {
  const MutexLock lock(mutex_);
  garbage_.push_back(std::move(garbage));
  wanted_ = true;
  changed_.NotifyOne();
}

void Reclaimer::Run() {
  constexpr auto kPauseAfterFailure = std::chrono::seconds(2);
  const MutexLock lock(mutex_);
  while (!stopping_) {
    if (!wanted_) {
      changed_.Wait(mutex_);
      continue;
    }
    if (changed_.WaitUntil(mutex_, not_before_) || !not_before_.expired()) continue;
    wanted_ = false;
    const std::vector<storage::Shard> vacated(vacated_.begin(), vacated_.end());
    const uint64_t erased_bytes = erased_bytes_;
    auto garbage = std::exchange(garbage_, {});
    mutex_.Unlock();
    garbage.clear();
    const absl::StatusOr<bool> rewritten = ssd_.Reclaim(vacated, erased_bytes);
    if (!rewritten.ok() && !absl::IsAborted(rewritten.status())) {
      LogWarning(Message(rewritten.status()));
    }
    mutex_.Lock();
    // A corrupt file would stop compactions, and so writes, at every attempt.
    if (!rewritten.ok() && !absl::IsDataLoss(rewritten.status())) {
      wanted_ = true;
      not_before_ = Deadline::After(kPauseAfterFailure);
    }
    if (!rewritten.value_or(false)) continue;
    erased_bytes_ -= erased_bytes;
    for (const storage::Shard shard : vacated) vacated_.erase(shard);
  }
}

}  // namespace hotrow::engine
