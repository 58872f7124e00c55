#include "server/engine/lease_timers.h"

#include <algorithm>

namespace hotrow::engine {

void LeaseTimers::NoteServing(storage::Shard shard) {
  const MutexLock lock(mutex_);
  serving_since_ms_[IndexOf(shard)] = steady_clock_ms_();
}

void LeaseTimers::Note(const storage::LoggedLease& lease) {
  const MutexLock lock(mutex_);
  const uint64_t now_ms = steady_clock_ms_();
  std::erase_if(lapses_ms_, [&](const auto& timer) {
    return timer.first == lease.token || timer.second <= now_ms;
  });
  if (lease.end == LeaseEnd::kNone) lapses_ms_[lease.token] = now_ms + lease.terms.duration.count();
}

std::chrono::milliseconds LeaseTimers::Remaining(storage::Shard shard,
                                                 const storage::LoggedLease& lease) const {
  const MutexLock lock(mutex_);
  const uint64_t now_ms = steady_clock_ms_();
  uint64_t lapses_ms = now_ms;
  if (const auto timer = lapses_ms_.find(lease.token); timer != lapses_ms_.end()) {
    lapses_ms = std::max(lapses_ms, timer->second);
  }
  if (const std::optional<uint64_t> since_ms = serving_since_ms_[IndexOf(shard)]) {
    lapses_ms = std::max(lapses_ms, *since_ms + lease.terms.duration.count());
  }
  return std::chrono::milliseconds(lapses_ms - now_ms);
}

absl::Status LeaseTimers::Extend(uint64_t token, std::span<const storage::Shard> shards) {
  absl::Status status;
  LeaseBook::Ptr with_lease;
  for (const storage::Shard shard : shards) {
    LeaseBook::Ptr book = replicas_[IndexOf(shard)].leases();
    if (book->FindLost(token) != nullptr) return book->Loss(token);
    if (book->FindHeld(token) != nullptr) {
      with_lease = std::move(book);
    } else if (status.ok()) {
      status = book->Loss(token);
    }
  }
  if (with_lease != nullptr) Note(*with_lease->FindHeld(token));
  return status;
}

LeaseSurvey LeaseTimers::Survey(std::span<const storage::Shard> shards,
                                const TableRegistry& tables) const {
  LeaseSurvey survey;
  for (const storage::Shard shard : shards) {
    const LeaseBook::Ptr book = replicas_[IndexOf(shard)].leases();
    LeaseSurvey own = {.shards = 1, .highest_token = book->highest_token()};
    for (const storage::LeasePtr& lease : book->held()) {
      own.leases.push_back({lease->token, lease->terms, {}, Remaining(shard, *lease), 1});
      if (std::ranges::count(survey.leases, lease->token, &LeaseSurvey::Held::token) != 0) continue;
      for (const uint64_t generation : lease->generations) {
        const TablePtr table = tables.FindGeneration(generation);
        if (table != nullptr) own.leases.back().tables.push_back({table->info.name, generation});
      }
    }
    survey.Add(std::move(own));
  }
  return survey;
}

std::vector<storage::LeasePtr> LeaseTimers::LiveLeases(const std::vector<bool>& chosen) const {
  std::vector<storage::LeasePtr> live;
  for (uint32_t shard = 0; shard < chosen.size(); ++shard) {
    if (!chosen[shard]) continue;
    const LeaseBook::Ptr book = replicas_[shard].leases();
    for (const storage::LeasePtr& lease : book->held()) {
      if (std::ranges::count(live, lease->token, &storage::LoggedLease::token) == 0 &&
          Remaining(storage::Shard{shard}, *lease).count() != 0) {
        live.push_back(lease);
      }
    }
  }
  return live;
}

}  // namespace hotrow::engine
