#include "server/cluster/link.h"

#include <algorithm>

namespace hotrow::cluster {

Link::Link(NodeState& node, Primary& primary, std::string name)
    : node_(node), primary_(primary), name_(std::move(name)), peer_(node.peers.at(name_)) {
  beats_ = node_.runtime.Spawn([this] {
    const MutexLock lock(node_.mutex);
    while (Continues()) {
      const Time next = node_.Now() + kHeartbeat;
      Beat();
      node_.Await(*peer_.beats, next, [&] { return peer_.beat_now; });
    }
  });
  entries_ = node_.runtime.Spawn([this] {
    const MutexLock lock(node_.mutex);
    while (Continues()) SendEntries();
  });
}

bool Link::Continues() {
  ended_ |= node_.stopping || !node_.map->nodes.contains(name_);
  return !ended_;
}

// Null unless the term that sent a message for `record` goes on, with `member` following it.
Follower* Link::FollowerOf(const ShardEpoch& record, const Member& member) {
  std::optional<Term>& term = node_.At(record.shard).term;
  Follower* const follower =
      term && term->since <= record.epoch ? term->FindFollower(name_) : nullptr;
  return follower != nullptr && follower->member == member && follower->since <= record.epoch
             ? follower
             : nullptr;
}

void Link::Beat() {
  peer_.beat_now = false;
  std::vector<ShardEpoch> leases;
  for (const Shard shard : node_.AllShards()) {
    std::optional<Term>& term = node_.At(shard).term;
    if (term && term->FindFollower(name_) != nullptr) {
      leases.push_back({.shard = shard, .epoch = node_.RecordOf(shard).epoch});
    }
  }
  const bool is_behind =
      peer_.map_version < node_.map->version && node_.Silence(name_) < kSilenceLimit;
  const Time asked = node_.Now();
  const absl::StatusOr<Reply> reply = node_.Exchange(
      {name_}, {.body = Heartbeat{leases, is_behind ? node_.map : nullptr}}, 3 * kHeartbeat);
  const auto* const answer = reply.ok() ? std::get_if<HeartbeatReply>(&reply->body) : nullptr;
  if (answer == nullptr || answer->granted.size() != leases.size()) return;

  const bool was_up = node_.IsUp(name_);
  const bool could_lead = std::exchange(peer_.may_lead, answer->may_lead);
  peer_.answered = node_.Now();
  peer_.leaving = answer->leaving;
  peer_.corrupt = answer->corrupt;
  if (was_up != node_.IsUp(name_) || could_lead != peer_.may_lead) {
    node_.decide->NotifyAll();
    node_.chores->NotifyAll();
  }
  for (size_t i = 0; i < leases.size(); ++i) {
    Follower* const follower = FollowerOf(leases[i], reply->from.member);
    if (follower == nullptr || answer->granted[i] == 0) continue;
    follower->heard = node_.Now();
    follower->lease_until = asked + kLeaseUsed;
  }
  node_.changed->NotifyAll();
}

void Link::SendEntries() {
  // The next entry says that this one is committed, so a message of its own is for when none comes.
  const bool with_commits = node_.Now() >= next_commits_;
  if (with_commits) next_commits_ = node_.Now() + kTick;
  Member to;
  const Append append = GatherEntries(with_commits, to);
  if (append.entries.empty()) return node_.Wait(*peer_.entries, next_commits_);

  // A backup that stalls is still waited for while it grants leases: it is merely behind.
  const auto wanted = [&] { return node_.Silence(name_) < kLease; };
  const absl::StatusOr<AppendReply> reply =
      node_.Ask<AppendReply>(to, append, node_.timers().lag_limit, wanted);
  NoteVerdicts(append, to, reply);
  primary_.CommitReady();
  const auto logged = [](auto verdict) { return verdict == AppendReply::Verdict::kLogged; };
  if (!reply.ok() || std::none_of(reply->verdicts.begin(), reply->verdicts.end(), logged)) {
    node_.Pause(kTick / 4);
  }
}

Append Link::GatherEntries(bool with_commits, Member& to) {
  Append append;
  size_t bytes = 0;
  const size_t count = node_.shards.size();
  for (size_t seen = 0; seen < count; ++seen, first_shard_ = (first_shard_ + 1) % count) {
    const Shard shard{static_cast<uint32_t>(first_shard_)};
    LocalShard& local = node_.At(shard);
    const Follower* const follower = local.term ? local.term->FindFollower(name_) : nullptr;
    if (follower == nullptr || follower->failed || local.busy) continue;
    if (!node_.map->IsCurrent(follower->member)) continue;
    const engine::ReplicaState replica = node_.ReplicaOf(shard);
    const bool is_news = replica.has_pending() ? follower->logged != replica.last
                                               : with_commits && follower->logged &&
                                                     follower->committed != replica.applied;
    if (!is_news) continue;
    bytes += storage::ViewOf(replica.pending_writes).size();
    if (bytes > kMaxRequestBytes && !append.entries.empty()) break;
    to = follower->member;
    append.entries.push_back({{.shard = shard, .epoch = node_.RecordOf(shard).epoch},
                              replica.applied,
                              replica.last,
                              replica.pending_writes,
                              local.standing == Standing::kConfirmed});
  }
  return append;
}

void Link::NoteVerdicts(const Append& append, const Member& to,
                        const absl::StatusOr<AppendReply>& reply) {
  using Verdict = AppendReply::Verdict;
  if (absl::IsUnavailable(reply.status()) || absl::IsDeadlineExceeded(reply.status())) return;
  const bool whole = reply.ok() && reply->verdicts.size() == append.entries.size();
  for (size_t i = 0; i < append.entries.size(); ++i) {
    const Append::Entry& entry = append.entries[i];
    Follower* const follower = FollowerOf(entry.record, to);
    if (follower == nullptr) continue;
    LocalShard& local = node_.At(entry.record.shard);
    // An error shows nothing of the backup's log, so it is asked again.
    if (!whole && local.standing == Standing::kUnchecked) continue;
    if (!whole || reply->verdicts[i] == Verdict::kDoesNotFollow) {
      follower->failed = true;
      local.RaiseStanding(Standing::kCompared);
      node_.decide->NotifyAll();
    } else if (reply->verdicts[i] == Verdict::kAhead) {
      follower->ahead = true;
      node_.decide->NotifyAll();
    } else if (reply->verdicts[i] == Verdict::kLogged) {
      follower->logged = entry.position;
      follower->committed = entry.base;
      local.RaiseStanding(Standing::kCompared);
    }
  }
}

}  // namespace hotrow::cluster
