#include "server/cluster/membership.h"

#include <algorithm>

#include "common/status.h"
#include "server/cluster/decisions.h"

namespace hotrow::cluster {

absl::Status Membership::Prepare() {
  const NodeSettings& settings = node_.settings;
  HOTROW_ASSIGN_OR_RETURN(identity_, ReadIdentity(settings.options, [&](std::string_view note) {
                            return node_.Unlocked([&] { return node_.store.ReadNote(note); });
                          }));
  // What was logged without a sync is in the page cache for as long as the kernel runs.
  const bool complete = !identity_.is_member || identity_.synced ||
                        !settings.safeguards.renew_incarnation ||
                        (settings.boot_id != 0 && identity_.boot_id == settings.boot_id);
  identity_.boot_id = settings.boot_id;
  identity_.synced = settings.durability == Durability::kSync;
  ++identity_.run;
  if (identity_.member.incarnation == Incarnation{} || !complete) Renew();
  if (!complete) {
    node_.runtime.Log(
        "the machine has restarted, and the log was not synced: this node must catch "
        "up before it can serve");
  }
  node_.self = identity_.member;
  node_.run = identity_.run;
  if (!identity_.is_member) return absl::OkStatus();
  if (!std::exchange(identity_.complete_at_stop, false)) node_.DoubtReplicas();
  node_.leases_unknown_until = node_.Now() + kLease;
  copy_ = keeper_.ReadCopy().value_or(nullptr);  // Any other node's will do as well.
  if (copy_ != nullptr && copy_->id != identity_.cluster_id) copy_ = nullptr;
  return absl::OkStatus();
}

void Membership::Renew() {
  identity_.member.incarnation = Incarnation{node_.runtime.Random() >> 1 | 1};
  node_.self = identity_.member;
}

absl::Status Membership::Join() {
  for (;;) {
    if (node_.stopping) return absl::UnavailableError("the node is stopping");
    HOTROW_ASSIGN_OR_RETURN(const MapPtr stored,
                            node_.Unlocked([&] { return node_.map_store.Load(); }));
    const bool went_back =
        stored != nullptr && stored->id == identity_.cluster_id &&
        (copy_ != nullptr ? !Continues(*copy_, *stored, node_.map_is_lost) : stored->abandoned);
    if (identity_.is_member && went_back) keeper_.Abandon(*stored);
    if (identity_.is_member && (stored == nullptr || went_back)) return WaitForRecovery();

    HOTROW_RETURN_IF_ERROR(Admit(stored.get()));
    const auto next =
        std::make_shared<ClusterMap>(stored != nullptr ? Registered(*stored) : Found());
    // The disk comes first, so that it never counts fewer runs than the map does.
    identity_.cluster_id = next->id;
    HOTROW_RETURN_IF_ERROR(Save(identity_.is_member ? engine::kNodeNote : kJoiningNote));
    run_may_be_in_map_ = true;
    HOTROW_ASSIGN_OR_RETURN(const bool swapped, node_.Unlocked([&] {
      return node_.map_store.Swap(stored.get(), *next);
    }));
    if (!swapped) continue;
    if (!identity_.is_member) HOTROW_RETURN_IF_ERROR(Save(engine::kNodeNote));
    identity_.is_member = true;
    node_.map_is_lost = false;
    node_.etcd_problem = absl::OkStatus();
    return keeper_.Adopt(next);
  }
}

absl::Status Membership::WaitForRecovery() {
  node_.etcd_problem = Error(absl::StatusCode::kUnavailable, "etcd has lost the map of cluster {}",
                             Quote(identity_.cluster));
  if (node_.map_is_lost) return node_.etcd_problem;
  if (copy_ == nullptr) {
    return Error(absl::StatusCode::kFailedPrecondition,
                 "{}, and this node has no copy: start the others and run `hotrow recover` first",
                 Message(node_.etcd_problem));
  }
  HOTROW_RETURN_IF_ERROR(Save(engine::kNodeNote));
  auto own = std::make_shared<ClusterMap>(*copy_);
  own->nodes[identity_.member.node].address = node_.settings.address;
  node_.map = std::move(own);
  run_may_be_in_map_ = true;
  node_.map_is_lost = true;
  return node_.etcd_problem;
}

absl::Status Membership::Admit(const ClusterMap* map) {
  const std::vector<Shard> shards = node_.AllShards();
  const auto is_vacant = [&](Shard shard) { return node_.ReplicaOf(shard).is_vacant(); };
  const Applicant applicant = {
      identity_, node_.store.shards(),
      !node_.store.tables().empty() || !std::all_of(shards.begin(), shards.end(), is_vacant),
      /*is_running=*/node_.map_is_lost};
  // Whether a copy of this directory is running was asked before it was opened. By now this node
  // may be answering at its address itself.
  NodeSettings settings = node_.settings;
  settings.has_address_to_itself |= map != nullptr && map->IsCurrent(identity_.member);
  return node_.Unlocked([&] { return CheckAdmission(settings, applicant, map, node_.transport); });
}

NodeRecord Membership::OwnRecord() const {
  const ClusterOptions& options = node_.settings.options;
  return {node_.settings.address, options.zone, options.weight, identity_.member.incarnation,
          identity_.run};
}

ClusterMap Membership::Found() {
  const ClusterOptions& options = node_.settings.options;
  ClusterMap map = {.id = node_.runtime.Random() >> 1 | 1,
                    .version = 1,
                    .settings = SettingsOfNewCluster(node_.settings, node_.store.shards()),
                    .tables_version = 1,
                    .next_generation = node_.store.next_generation(),
                    .tables = std::make_shared<std::vector<TableInfo>>(node_.store.tables()),
                    .notes = node_.store.catalog_notes()};
  map.nodes[options.node] = OwnRecord();
  for (const Shard shard : node_.AllShards()) {
    const Epoch epoch = Next(node_.ReplicaOf(shard).last.epoch);
    map.shards.push_back({.epoch = epoch,
                          .primary_since = epoch,
                          .members = {identity_.member},
                          .target = {options.node}});
  }
  return map;
}

ClusterMap Membership::Registered(const ClusterMap& map) {
  ClusterMap next = map;
  const auto [place, is_new] = next.nodes.try_emplace(identity_.member.node);
  const bool is_old_copy = map.IsCurrent(identity_.member) &&
                           (place->second.run >= identity_.run + (run_may_be_in_map_ ? 1 : 0) ||
                            LacksCommittedEntries(node_.store, identity_.member, map));
  if (is_old_copy) {
    node_.runtime.Log(
        "the directory is an old copy of this node's: it must catch up before it can serve");
  }
  // The map counts the runs of the current incarnation only, so no other can be told from a copy.
  if (is_old_copy || (identity_.is_member && !map.IsCurrent(identity_.member))) Renew();
  const bool draining = place->second.draining;
  place->second = OwnRecord();
  place->second.draining = draining;
  next.FitSettingsToNodes();

  // This run knows nothing of what the last one had sent or proposed, so it starts a new term. So
  // do the primaries that it follows, whose markers show whether it has all that it should.
  for (ShardRecord& record : next.shards) {
    const Member* const member = record.FindMember(identity_.member.node);
    if (member != nullptr && *member == identity_.member) RaiseEpoch(record, /*new_term=*/true);
  }
  // While there are no rows, moves cost nothing.
  if (is_new && next.tables->empty() && next.notes->stages.empty()) {
    const Layout layout = PlanLayout(TargetsOf(next), HostsOf(next), next.settings.replicas);
    for (size_t i = 0; i < layout.size(); ++i) next.shards[i].target = layout[i];
  }
  StampChanges(map, identity_.member.node, next);
  return next;
}

absl::Status Membership::Save(std::string_view note) {
  const std::string text = EncodeIdentity(identity_);
  return node_.Unlocked([&] { return node_.store.WriteNote(note, text); });
}

absl::Status Membership::NoteCleanStop() {
  identity_.synced = true;
  identity_.complete_at_stop = node_.ReplicasAreConfirmed();
  return Save(engine::kNodeNote);
}

}  // namespace hotrow::cluster
