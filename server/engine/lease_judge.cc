#include "server/engine/lease_judge.h"

#include <algorithm>

#include "common/status.h"

namespace hotrow::engine {

absl::Status LeaseJudge::AdmitRows(const TableInfo& table, uint64_t token,
                                   const std::vector<bool>& shards,
                                   std::vector<LeaseEvent>& events) const {
  for (uint32_t shard = 0; shard < shards.size(); ++shard) {
    if (!shards[shard]) continue;
    const LeaseBook& book = BookOf(shard);
    if (token != 0) {
      const storage::LoggedLease* const own = book.FindHeld(token);
      if (own == nullptr) return Annotate(book.Loss(token), "table " + Quote(table.name));
      if (Covers(*own, table.generation)) continue;
      return Error(absl::StatusCode::kFailedPrecondition,
                   "the write lease of job {} is not for table {}", Quote(own->terms.job),
                   Quote(table.name));
    }
    const storage::LoggedLease* const holder = book.HolderOf(table.generation);
    if (holder == nullptr) continue;
    if (!HasLapsed(shard, *holder)) return LeaseRefusal(table, holder->terms);
    AddLapse(shard, holder->token, events);
  }
  return absl::OkStatus();
}

// A change is logged even where it changes nothing, since only a commit shows that this node still
// leads the shard.
absl::Status LeaseJudge::AdmitChange(const storage::LeasePtr& lease,
                                     std::span<const TablePtr> tables,
                                     const std::vector<bool>& shards,
                                     std::vector<LeaseEvent>& events) const {
  // Each lease adds at most 2^32. A token that is made up must not use up the rest.
  constexpr uint64_t kLongestLeap = uint64_t{1} << 48;
  for (uint32_t shard = 0; shard < shards.size(); ++shard) {
    if (!shards[shard]) continue;
    const LeaseBook& book = BookOf(shard);
    if (book.FindHeld(lease->token) != nullptr) continue;
    if (lease->token - std::min(lease->token, book.highest_token()) > kLongestLeap) {
      return Invalid("{} is not the token of a lease in this store", lease->token);
    }
    if (lease->end == LeaseEnd::kNone)
      HOTROW_RETURN_IF_ERROR(MakeWay(shard, *lease, tables, events));
  }
  events.push_back({lease, shards});
  return absl::OkStatus();
}

void LeaseJudge::Accept(std::span<const LeaseEvent> events) {
  for (const LeaseEvent& event : events) {
    for (uint32_t shard = 0; shard < event.touches_shard.size(); ++shard) {
      if (!event.touches_shard[shard]) continue;
      LeaseBook::Ptr book = BookOf(shard).With(event.lease);
      changed_[shard] = std::move(book);
    }
    timers_.Note(*event.lease);
  }
}

const LeaseBook& LeaseJudge::BookOf(uint32_t shard) const {
  const auto found = changed_.find(shard);
  return found != changed_.end() ? *found->second : *replicas_[shard].ledger().leases();
}

bool LeaseJudge::HasLapsed(uint32_t shard, const storage::LoggedLease& lease) const {
  return timers_.Remaining(storage::Shard{shard}, lease).count() == 0;
}

absl::Status LeaseJudge::MakeWay(uint32_t shard, const storage::LoggedLease& lease,
                                 std::span<const TablePtr> tables,
                                 std::vector<LeaseEvent>& events) const {
  const LeaseBook& book = BookOf(shard);
  // A request that was held up must not bring a lease back: others may have written since.
  if (book.FindLost(lease.token) != nullptr) return book.Loss(lease.token);
  if (book.MayHaveForgotten(lease.token)) return absl::AbortedError("the lease's token is too old");

  std::vector<const storage::LoggedLease*> staying;
  size_t table_count = tables.size();
  for (const storage::LeasePtr& other : book.held()) {
    const auto shared = std::ranges::find_if(
        tables, [&](const TablePtr& table) { return Covers(*other, table->info.generation); });
    if (shared == tables.end()) {
      staying.push_back(other.get());
      table_count += other->generations.size();
    } else if (other->terms.job == lease.terms.job && other->token < lease.token) {
      AddLoss(shard, other->token, LeaseEnd::kFenced, lease.terms, events);
    } else if (HasLapsed(shard, *other)) {
      AddLoss(shard, other->token, LeaseEnd::kLapsed, lease.terms, events);
    } else {
      return LeaseRefusal((*shared)->info, other->terms);
    }
  }

  size_t lease_count = staying.size() + 1;
  const auto fits = [&] {
    return lease_count <= LeaseBook::kMostHeld && table_count <= LeaseBook::kMostTables;
  };
  for (const storage::LoggedLease* const other : staying) {
    if (fits() || !HasLapsed(shard, *other)) continue;
    AddLoss(shard, other->token, LeaseEnd::kLapsed, lease.terms, events);
    --lease_count;
    table_count -= other->generations.size();
  }
  if (fits()) return absl::OkStatus();
  return Error(absl::StatusCode::kResourceExhausted,
               "the store has its limit of {} write leases: `hotrow lease list` shows them",
               LeaseBook::kMostHeld);
}

// What is left in other shards would let the holder write there, and come to life at a restart.
void LeaseJudge::AddLapse(uint32_t shard, uint64_t token, std::vector<LeaseEvent>& events) const {
  if (!is_lone_) return AddLoss(shard, token, LeaseEnd::kLapsed, {}, events);
  if (std::ranges::count(events, token, [](const auto& e) { return e.lease->token; }) != 0) return;
  for (uint32_t other = 0; other < replicas_.size(); ++other) {
    if (BookOf(other).FindHeld(token) != nullptr)
      AddLoss(other, token, LeaseEnd::kLapsed, {}, events);
  }
}

void LeaseJudge::AddLoss(uint32_t shard, uint64_t token, LeaseEnd end, const LeaseTerms& successor,
                         std::vector<LeaseEvent>& events) const {
  auto event = std::ranges::find(events, token, [](const auto& e) { return e.lease->token; });
  if (event == events.end()) {
    event = events.insert(
        event, {std::make_shared<storage::LoggedLease>(storage::LoggedLease{token, end, successor}),
                std::vector<bool>(replicas_.size())});
  }
  event->touches_shard[shard] = true;
}

}  // namespace hotrow::engine
