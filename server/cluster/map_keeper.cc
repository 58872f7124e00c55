#include "server/cluster/map_keeper.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"
#include "server/cluster/map_json.h"

namespace hotrow::cluster {
namespace {

void EndTerm(Shard shard, std::optional<Term>& term) {
  if (term && term->outcomes != nullptr) (*term->outcomes)[IndexOf(shard)] = Outcome::kUnknown;
  term.reset();
}

}  // namespace

bool Continues(const ClusterMap& known, const ClusterMap& stored, bool was_lost) {
  if (stored.id != known.id || stored.version < known.version || stored.abandoned) return false;
  if (IsRebuiltSince(known, stored)) return true;
  return !was_lost && std::all_of(stored.nodes.begin(), stored.nodes.end(), [&](const auto& node) {
    return stored.LastChangeBy(node.first) >= known.LastChangeBy(node.first);
  });
}

void RaiseEpoch(ShardRecord& record, bool new_term) {
  record.epoch = Next(record.epoch);
  if (new_term) record.primary_since = record.epoch;
}

void StampChanges(const ClusterMap& before, const std::string& author, ClusterMap& edited) {
  edited.version = before.version + 1;
  edited.last_changes[author] = edited.version;
  if (edited.tables != before.tables || edited.notes != before.notes)
    edited.tables_version = edited.version;
  for (size_t i = 0; i < edited.shards.size(); ++i) {
    ShardRecord& record = edited.shards[i];
    if (record == before.shards[i]) continue;
    record.epoch = std::max(record.epoch, Next(before.shards[i].epoch));
    if (record.primary() != before.shards[i].primary()) record.primary_since = record.epoch;
  }
}

absl::Status MapKeeper::Adopt(const MapPtr& map) {
  const auto outdated = [&] { return node_.joined && map->version <= node_.map->version; };
  if (!node_.Await(*node_.changed, node_.Now() + node_.timers().lag_limit,
                   [&] { return !node_.storing_tables || outdated(); })) {
    return absl::UnavailableError("the node is busy storing its tables");
  }
  if (outdated()) return absl::OkStatus();
  if (map->shards.size() != node_.shards.size()) return Invalid("the map has the wrong shards");
  if (map->tables_version != stored_tables_version_) {
    node_.storing_tables = true;
    // A map rebuilt from copies must know of every table that has rows.
    absl::Status stored = SaveCopy(map);
    if (stored.ok())
      stored = node_.Unlocked(
          [&] { return node_.store.AdoptTables(*map->tables, *map->notes, map->next_generation); });
    node_.storing_tables = false;
    node_.changed->NotifyAll();
    if (!stored.ok()) node_.unwell_until = node_.Now() + node_.timers().lag_limit;
    HOTROW_RETURN_IF_ERROR(stored);
    stored_tables_version_ = map->tables_version;
  }

  const MapPtr before = std::exchange(node_.map, map);
  const bool was_joined = std::exchange(node_.joined, true);
  if (before != nullptr && Continues(*before, *map, /*was_lost=*/true)) node_.map_is_lost = false;
  for (const auto& [name, record] : map->nodes) {
    if (name == node_.self.node || node_.peers.contains(name)) continue;
    node_.peers.emplace(name, Peer{.known_since = node_.Now(),
                                   .beats = node_.runtime.NewSignal(),
                                   .entries = node_.runtime.NewSignal()});
  }
  const bool was_current = was_joined && before->IsCurrent(node_.self);
  YieldToLaterRun();
  for (const Shard shard : node_.AllShards()) {
    FollowRecord(shard, was_joined ? &(*before)[shard] : nullptr);
  }
  if (was_current && !map->IsCurrent(node_.self)) {
    node_.runtime.Log(
        "this node has been removed from the cluster, or replaced by another of its "
        "name: it does no more work, and can be stopped");
  }
  node_.WakeAll();
  return absl::OkStatus();
}

// A copy of this node's directory was started while this node did not answer, and has its
// incarnation. Those that are drawn are odd, so the next is in no record.
void MapKeeper::YieldToLaterRun() {
  Member& self = node_.self;
  if (node_.map->IsCurrent(self) && node_.map->nodes.at(self.node).run > node_.run) {
    self.incarnation = Incarnation{static_cast<uint64_t>(self.incarnation) + 1};
  }
}

void MapKeeper::Offer(const MapPtr& map) {
  if (map->version == node_.map->version || !Continues(*node_.map, *map, node_.map_is_lost)) return;
  if (map->tables_version == stored_tables_version_ && !node_.storing_tables) {
    Adopt(map).IgnoreError();
  } else if (offered_ == nullptr || offered_->version < map->version) {
    offered_ = map;
    node_.chores->NotifyAll();
  }
}

// A map that cannot be stored is offered again, and shows in the entries that are refused.
void MapKeeper::AdoptOffered() {
  while (offered_ != nullptr && Adopt(std::exchange(offered_, nullptr)).ok()) {
  }
}

void MapKeeper::FollowRecord(Shard shard, const ShardRecord* before) {
  const ShardRecord& record = node_.RecordOf(shard);
  if (before != nullptr && *before == record) return;
  LocalShard& local = node_.At(shard);
  const Time now = node_.Now();
  const bool is_backup_anew = before == nullptr || before->FindMember(node_.self.node) == nullptr;
  if (is_backup_anew || before->primary_since != record.primary_since) local.primary_heard = now;
  if (local.term && (local.term->since != record.primary_since || record.primary() != node_.self)) {
    EndTerm(shard, local.term);
  }
  if (record.primary() != node_.self) return;
  if (!local.term) {
    local.term = {.since = record.primary_since, .map_version = node_.map->version, .staged = now};
  }

  // The swap that would have admitted any other joiner was for an older epoch, and cannot land now.
  std::vector<Follower> followers;
  for (const Member& member : std::span(record.members).subspan(1)) {
    const Follower* const known = local.term->FindFollower(member.node);
    followers.push_back(known != nullptr && known->member == member
                            ? *known
                            : Follower{.member = member, .since = record.epoch, .heard = now});
    followers.back().joining = false;
  }
  local.term->followers = std::move(followers);
}

absl::Status MapKeeper::Refresh() {
  const MapPtr known = node_.map;
  const absl::StatusOr<MapPtr> loaded = node_.Unlocked([&] { return node_.map_store.Load(); });
  if (!loaded.ok()) return NoteEtcd(loaded.status());
  const MapPtr& stored = *loaded;
  // What etcd said may be from before a recovery that this node has heard of meanwhile.
  if (known != node_.map && (stored == nullptr || stored->version < node_.map->version)) {
    return node_.etcd_problem;
  }
  node_.map_is_lost = stored == nullptr || !Continues(*known, *stored, node_.map_is_lost);
  if (node_.map_is_lost) {
    absl::Status lost =
        NoteEtcd(Error(absl::StatusCode::kUnavailable, "etcd has lost the map of cluster {}",
                       Quote(node_.settings.options.cluster)));
    if (stored != nullptr && stored->id == known->id) Abandon(*stored);
    return lost;
  }
  // An etcd that takes no writes lets no shard fail over, but its map is still the latest.
  NoteEtcd(node_.map_store.health().writes).IgnoreError();
  return Adopt(stored);
}

void MapKeeper::Abandon(const ClusterMap& stored) {
  if (stored.abandoned) return;
  ClusterMap marked = stored;
  marked.abandoned = true;
  ++marked.version;
  // It is tried again at the next look.
  node_.Unlocked([&] { return node_.map_store.Swap(&stored, marked); }).IgnoreError();
}

absl::Status MapKeeper::Update(Edit edit) {
  constexpr int kMostTries = 16;
  if (!node_.Await(*node_.changed, node_.Now() + kSilenceLimit, [&] { return !updating_; })) {
    return node_.etcd_problem.ok() ? absl::UnavailableError("etcd is slow") : node_.etcd_problem;
  }
  updating_ = true;
  const absl::Cleanup done = [&] {
    updating_ = false;
    node_.changed->NotifyAll();
  };
  for (int tries = 0; tries < kMostTries && !node_.stopping; ++tries) {
    const MapPtr before = node_.map;
    auto next = std::make_shared<ClusterMap>(*before);
    HOTROW_ASSIGN_OR_RETURN(const bool edited, edit(*next));
    if (!edited) return absl::OkStatus();
    StampChanges(*before, node_.self.node, *next);
    const absl::StatusOr<bool> swapped =
        node_.Unlocked([&] { return node_.map_store.Swap(before.get(), *next); });
    if (!swapped.ok()) return MarkOutcomeUnknown(NoteEtcd(swapped.status()));
    if (*swapped) return MarkOutcomeUnknown(Adopt(next));
    HOTROW_RETURN_IF_ERROR(Refresh());
  }
  return absl::UnavailableError("other nodes keep changing the map");
}

absl::Status MapKeeper::NoteEtcd(absl::Status status) {
  if (status.ok() != node_.etcd_problem.ok()) {
    node_.runtime.Log(status.ok() ? "etcd works again" : Message(status));
  }
  node_.etcd_problem = status;
  return status;
}

absl::Status MapKeeper::SaveCopy(const MapPtr& map) {
  if (map->version <= saved_version_) return absl::OkStatus();
  if (!node_.Await(*node_.changed, node_.Now() + node_.timers().lag_limit,
                   [&] { return !saving_; })) {
    return absl::UnavailableError("the node is busy storing its map");
  }
  if (map->version <= saved_version_) return absl::OkStatus();
  saving_ = true;
  absl::Status saved =
      node_.OnDisk([&] { return node_.store.WriteNote(kMapNote, EncodeMap(*map)); });
  saving_ = false;
  node_.changed->NotifyAll();
  if (saved.ok()) saved_version_ = map->version;
  return saved;
}

absl::StatusOr<MapPtr> MapKeeper::ReadCopy() {
  HOTROW_ASSIGN_OR_RETURN(const std::optional<std::string> text,
                          node_.Unlocked([&] { return node_.store.ReadNote(kMapNote); }));
  return text ? DecodeMap(*text) : MapPtr();
}

}  // namespace hotrow::cluster
