#include "server/cluster/operations.h"

#include <algorithm>

#include "common/codec.h"
#include "common/status.h"
#include "server/cluster/backup.h"
#include "server/cluster/decisions.h"
#include "server/cluster/diagnosis.h"
#include "server/cluster/recovery.h"

namespace hotrow::cluster {
namespace {

constexpr auto kRefused = absl::StatusCode::kFailedPrecondition;

Layout EvenLayout(const ClusterMap& map) {
  const std::vector<Host> hosts = HostsOf(map);
  return hosts.empty() ? TargetsOf(map) : PlanLayout(TargetsOf(map), hosts, map.settings.replicas);
}

absl::Status NoSuchNode(std::string_view name) {
  return Error(absl::StatusCode::kNotFound, "the cluster has no node {}", Quote(name));
}

absl::Status MarkDraining(std::string_view name, bool draining, ClusterMap& map) {
  const auto node = map.nodes.find(name);
  if (node == map.nodes.end()) return NoSuchNode(name);
  node->second.draining = draining;
  const size_t left = HostsOf(map).size();
  // Replicas that follow the nodes are not drained down to a single copy.
  const uint32_t needed = map.settings.replicas_follow_nodes ? std::max(2U, map.settings.min_copies)
                                                             : map.settings.replicas;
  map.FitSettingsToNodes();
  if (!draining || left >= needed) return absl::OkStatus();
  for (const auto& [other, record] : map.nodes) {
    if (other == name || !record.draining) continue;
    return Error(kRefused,
                 "cannot drain node {}: too few nodes would be left; add a node first, or `hotrow "
                 "undrain {}`",
                 Quote(name), other);
  }
  return Error(kRefused, "cannot drain node {}: {}; add a node first", Quote(name),
               left == 0 ? "it has the last copy of every shard"
                         : fmt::format("shards have {} replicas, and only {} would have a node",
                                       needed, left));
}

absl::Status CheckLossIsAccepted(const Recovery& recovery, bool accept_loss) {
  const auto at_risk =
      std::count_if(recovery.shards.begin(), recovery.shards.end(),
                    [](const ShardRecovery& shard) { return shard.may_lose_writes; });
  if (at_risk == 0 || accept_loss) return absl::OkStatus();
  std::string silent;
  for (const std::string& name : recovery.silent_nodes)
    silent += (silent.empty() ? "" : ", ") + Quote(name);
  return Error(
      kRefused,
      "{} of the shards may lose acknowledged writes, so nothing was changed: {}run `hotrow "
      "recover --accept-loss` to go on from the longest logs",
      at_risk,
      silent.empty() ? ""
                     : fmt::format("start the nodes that do not answer ({}){}, or ", silent,
                                   recovery.rebuilds_map ? " at the addresses that they had" : ""));
}

std::string TableNamed(uint64_t generation, const ClusterMap& map) {
  const auto table = std::find_if(map.tables->begin(), map.tables->end(),
                                  [&](const TableInfo& t) { return t.generation == generation; });
  return table != map.tables->end() ? table->name : std::to_string(generation);
}

// The table in which two digests first differ, an empty name for the ledger, or nothing.
std::optional<std::string> FindDifference(const DigestReply& a, const DigestReply& b,
                                          const ClusterMap& map) {
  const auto [in_a, in_b] =
      std::mismatch(a.tables.begin(), a.tables.end(), b.tables.begin(), b.tables.end());
  const uint64_t generation = std::min(in_a != a.tables.end() ? in_a->generation : UINT64_MAX,
                                       in_b != b.tables.end() ? in_b->generation : UINT64_MAX);
  if (generation != UINT64_MAX) return TableNamed(generation, map);
  return a.ledger_checksum != b.ledger_checksum ? std::optional(std::string()) : std::nullopt;
}

}  // namespace

absl::Status Operations::Refresh() {
  absl::Status status = node_.joined ? keeper_.Refresh() : node_.etcd_problem;
  if (!node_.map_is_lost) return status;
  return Error(kRefused, "{}: run `hotrow recover` first", Message(status));
}

StoreStatus Operations::GetStatus() {
  const MutexLock lock(node_.mutex);
  if (node_.joined && node_.etcd_problem.ok()) keeper_.Refresh().IgnoreError();  // It shows below.
  const MapPtr map = node_.map;
  const Reports reports = SurveyNodes(node_, primary_, *map, {.with_store = true});
  const std::vector<ShardMove> moves =
      node_.Unlocked([&] { return MovesTowards(EvenLayout(*map), *map); });
  const bool is_even =
      std::all_of(moves.begin(), moves.end(), [](const ShardMove& m) { return m.started; });
  return Diagnose(node_, *map, reports, is_even);
}

absl::StatusOr<NodeView> Operations::View(ViewDetail detail) {
  const MutexLock lock(node_.mutex);
  NodeView view = {.reaches_etcd = node_.etcd_problem.ok(), .map_is_lost = node_.map_is_lost};
  if (!node_.joined)
    view.membership = absl::UnavailableError("the node has not joined its cluster");
  HOTROW_ASSIGN_OR_RETURN(view.store, StatusOfOwnStore(node_, detail.rows));
  if (!detail.cluster) return view;
  const MapPtr map = node_.map;
  const Reports reports = SurveyNodes(node_, primary_, *map, {});
  view.cluster = Diagnose(node_, *map, reports, /*is_even=*/true).cluster;
  return view;
}

// A node that restarts is waited for.
absl::Status Operations::CheckNodesAnswer(const ClusterMap& map) const {
  for (const auto& [name, record] : map.nodes) {
    const auto led = [&name = name](const ShardRecord& shard) {
      return shard.primary().node == name;
    };
    const bool is_needed =
        !record.draining || std::any_of(map.shards.begin(), map.shards.end(), led);
    if (!is_needed || node_.Silence(name) < node_.timers().lag_limit) continue;
    return Error(kRefused, "node {} does not answer: start it or `hotrow remove {}`, and try again",
                 Quote(name), name);
  }
  for (size_t shard = 0; shard < map.shards.size(); ++shard) {
    const std::vector<Member>& members = map.shards[shard].members;
    if (std::any_of(members.begin(), members.end(),
                    [&](const Member& m) { return map.IsCurrent(m); }))
      continue;
    return Error(kRefused, "shard {} is down: see `hotrow status`", shard);
  }
  return absl::OkStatus();
}

// A copy that meets a corrupt file is tried again and again, and would be waited for without end.
// While none is stuck, the nodes are only asked now and then.
StuckCopies Operations::FindStuckCopies() {
  StuckCopies stuck;
  if (node_.Now() < next_look_at_moves_ || std::ranges::all_of(node_.map->shards, IsInPlace)) {
    return stuck;
  }
  ClusterMap running = *node_.map;
  std::erase_if(running.nodes, [&](const auto& node) { return !node_.IsUp(node.first); });
  for (const auto& [name, report] : SurveyNodes(node_, primary_, running, {})) {
    for (const auto& [shard, cause] : report.reply.stuck_copies) {
      const bool sends =
          shard < running.shards.size() && running.shards[shard].primary().node == name;
      (sends ? stuck.by_shard[shard] : stuck.by_receiver[name]) = StuckCopy(name, {shard}, cause);
    }
  }
  if (stuck.by_shard.empty() && stuck.by_receiver.empty())
    next_look_at_moves_ = node_.Now() + kPatience;
  return stuck;
}

absl::StatusOr<std::vector<ShardMove>> Operations::Rebalance(const RebalanceStep& step) {
  const MutexLock lock(node_.mutex);
  HOTROW_RETURN_IF_ERROR(Refresh());
  const StuckCopies stuck = step.dry_run ? StuckCopies() : FindStuckCopies();
  ClusterMap planned = *node_.map;
  if (!step.draining.empty()) HOTROW_RETURN_IF_ERROR(MarkDraining(step.draining, true, planned));
  HOTROW_RETURN_IF_ERROR(CheckNodesAnswer(planned));
  const Layout layout = node_.Unlocked([&] { return EvenLayout(planned); });
  std::vector<ShardMove> moves = MovesTowards(layout, planned);
  if (step.dry_run) return moves;
  HOTROW_RETURN_IF_ERROR(keeper_.Update([&](ClusterMap& map) {
    // A plan for other nodes or targets waits for the next step.
    if (map.nodes != planned.nodes || TargetsOf(map) != TargetsOf(planned)) return false;
    moves = MovesTowards(layout, map);
    return StartMoves(moves, stuck, step.bytes_per_s, map);
  }));
  const auto can_go_on = [&](const ShardMove& m) { return stuck.Stopping(m) == nullptr; };
  if (moves.empty() || std::ranges::any_of(moves, can_go_on)) return moves;
  const Finding& finding = *stuck.Stopping(moves.front());
  return absl::DataLossError(finding.what + "; " + finding.remedy);
}

absl::Status Operations::SetDraining(std::string_view name, bool draining) {
  const MutexLock lock(node_.mutex);
  HOTROW_RETURN_IF_ERROR(Refresh());
  return keeper_.Update([&](ClusterMap& map) -> absl::StatusOr<bool> {
    HOTROW_RETURN_IF_ERROR(MarkDraining(name, draining, map));
    if (draining) HOTROW_RETURN_IF_ERROR(CheckNodesAnswer(map));
    return map.nodes != node_.map->nodes;
  });
}

absl::Status Operations::RemoveNode(std::string_view name) {
  const MutexLock lock(node_.mutex);
  HOTROW_RETURN_IF_ERROR(Refresh());
  return keeper_.Update([&](ClusterMap& map) -> absl::StatusOr<bool> {
    const auto node = map.nodes.find(name);
    if (node == map.nodes.end()) return NoSuchNode(name);
    for (size_t shard = 0; shard < map.shards.size(); ++shard) {
      ShardRecord& record = map.shards[shard];
      const Member* const member = record.FindMember(name);
      if (node_.IsUp(name) && (member != nullptr || record.Targets(name))) {
        if (node_.Silence(name) > 2 * kHeartbeat)
          return absl::UnavailableError("the node has only just fallen silent");
        return Error(kRefused, "node {} is running and has shards: `hotrow drain {}` first",
                     Quote(name), name);
      }
      const auto is_other = [&](const Member& m) {
        return m.node != name && map.IsCurrent(m) && node_.IsUp(m.node);
      };
      if (member != nullptr &&
          std::none_of(record.members.begin(), record.members.end(), is_other)) {
        return Error(kRefused,
                     "node {} has the last copy of shard {}: start it and drain it, or give up its "
                     "writes with `hotrow recover --accept-loss`",
                     Quote(name), shard);
      }
      if (member != nullptr)
        return Error(absl::StatusCode::kUnavailable, "shard {} has not failed over yet", shard);
      std::erase(record.target, name);
      if (record.target.empty()) record.target = {record.primary().node};
    }
    map.nodes.erase(node);
    map.FitSettingsToNodes();
    return true;
  });
}

absl::StatusOr<VerifiedStretch> Operations::Verify(uint32_t index, std::string_view from) {
  const MutexLock lock(node_.mutex);
  engine::RowCursor cursor;
  if (index >= node_.shards.size() || (!from.empty() && !Decoder(from).Read(cursor))) {
    return Invalid("there is no such place in shard {}", index);
  }
  if (!node_.joined) return node_.etcd_problem;
  const Shard shard{index};
  primary_.AwaitEarlierWrites();
  HOTROW_RETURN_IF_ERROR(
      primary_.Read({&shard, 1}, node_.Now() + kPatience, [] { return absl::OkStatus(); }));
  const Epoch since = node_.At(shard).term->since;
  WriteHold hold(node_, shard, since);
  HOTROW_RETURN_IF_ERROR(hold.AwaitQuiet());

  const MapPtr map = node_.map;
  const ShardRecord& record = (*map)[shard];
  const Digest digest = {
      {.shard = shard, .epoch = record.epoch}, node_.ReplicaOf(shard).applied, cursor};
  engine::Stretch stretch;
  HOTROW_ASSIGN_OR_RETURN(const DigestReply own, DigestStretch(node_, shard, cursor, stretch));
  VerifiedStretch result = {.rows = stretch.rows,
                            .copies = static_cast<uint32_t>(record.members.size())};
  for (const Member& member : std::span(record.members).subspan(1)) {
    const absl::StatusOr<DigestReply> theirs =
        node_.Ask<DigestReply>(member, digest, kSilenceLimit);
    if (!theirs.ok()) return Annotate(theirs.status(), "node " + Quote(member.node));
    if (theirs->tables_version != own.tables_version || node_.TermOf(shard, since) == nullptr) {
      return Error(absl::StatusCode::kUnavailable, "shard {} changed while it was compared", index);
    }
    if (const std::optional<std::string> table = FindDifference(own, *theirs, *map)) {
      result.mismatches.push_back({index, node_.self.node, member.node, *table});
    }
  }
  if (stretch.next && result.mismatches.empty()) result.next = std::string(BytesOf(*stretch.next));
  return result;
}

absl::StatusOr<Recovery> Operations::Recover(bool accept_loss, bool dry_run) {
  const MutexLock lock(node_.mutex);
  const absl::Status refreshed = Refresh();
  if (node_.map_is_lost) return RebuildMap(accept_loss, dry_run);
  HOTROW_RETURN_IF_ERROR(refreshed);
  const MapPtr surveyed = node_.map;
  const Reports reports = SurveyNodes(node_, primary_, *surveyed, {});
  Recovery recovery;
  HOTROW_RETURN_IF_ERROR(keeper_.Update([&](ClusterMap& map) -> absl::StatusOr<bool> {
    const auto is_current = [&](const auto& report) { return map.IsCurrent(report.second.member); };
    if (map.nodes != surveyed->nodes || !std::all_of(reports.begin(), reports.end(), is_current)) {
      return absl::UnavailableError("nodes are starting");
    }
    recovery = PlanRecovery(reports, /*rebuilding=*/false, map);
    if (dry_run) return false;
    HOTROW_RETURN_IF_ERROR(CheckLossIsAccepted(recovery, accept_loss));
    return !recovery.shards.empty();
  }));
  return recovery;
}

absl::StatusOr<Recovery> Operations::RebuildMap(bool accept_loss, bool dry_run) {
  HOTROW_ASSIGN_OR_RETURN(const MapPtr stored,
                          node_.Unlocked([&] { return node_.map_store.Load(); }));
  if (stored != nullptr && stored->id != node_.map->id) {
    return Error(
        kRefused,
        "another cluster has been created under this name: stop its nodes, delete the keys "
        "under /hotrow/{}/ in etcd, and try again",
        node_.settings.options.cluster);
  }
  // Any copy may know of more nodes, and a newer one of other addresses.
  Reports reports;
  MapCopies copies = {{node_.self.node, node_.map}};
  ClusterMap known = *node_.map;
  for (bool learned = true; learned;) {
    const auto asked = known.nodes;
    reports = SurveyNodes(node_, primary_, known, {.with_map = true});
    for (auto& [name, report] : reports) {
      MapPtr& theirs = report.reply.map;
      if (theirs != nullptr && theirs->shards.size() != known.shards.size()) theirs = nullptr;
      if (theirs == nullptr) continue;
      copies[name] = theirs;
      for (const auto& [other, record] : theirs->nodes) {
        const bool is_news = theirs->version > known.version && !reports.contains(other);
        if (is_news || !known.nodes.contains(other)) known.nodes[other] = record;
      }
      known.version = std::max(known.version, theirs->version);
    }
    learned = known.nodes != asked;
  }
  if (stored != nullptr && Continues(*node_.map, *stored, /*was_lost=*/true)) return Recovery{};

  HOTROW_ASSIGN_OR_RETURN(const History history, ChooseHistory(copies, stored));
  auto map = std::make_shared<ClusterMap>(*history.map);
  std::erase_if(reports, [&](const auto& report) { return !map->nodes.contains(report.first); });
  if (reports.empty()) return Error(kRefused, "none of the cluster's nodes answers");
  Recovery recovery = PlanRecovery(reports, /*rebuilding=*/true, *map, history.strays);
  if (dry_run) return recovery;
  if (!history.strays.empty() && !accept_loss) {
    return Error(kRefused,
                 "{}, so nothing was changed: run `hotrow recover --accept-loss` to go on from the "
                 "history that etcd has lost",
                 history.at_stake);
  }
  HOTROW_RETURN_IF_ERROR(CheckLossIsAccepted(recovery, accept_loss));
  for (const auto& [name, report] : reports) {
    map->nodes.at(name).incarnation = report.member.incarnation;
    map->nodes.at(name).run = report.reply.run;
  }
  // A node that does not answer may have an earlier rebuilding of the same copy. The clock puts
  // this one after that, and failing that, chance keeps them apart.
  const uint64_t now_us = node_.runtime.WallClockMicros();
  const uint64_t gap = kRebuildGap + node_.runtime.Random() % (kRebuildGap / 8);
  const auto far_beyond = [&](uint64_t used) { return std::max(used, now_us) + gap; };
  map->version = far_beyond(std::max(map->version, stored != nullptr ? stored->version : 0));
  map->tables_version = map->version;
  map->next_generation = far_beyond(map->next_generation);
  for (ShardRecord& record : map->shards) {
    record.epoch = record.primary_since = Epoch{far_beyond(NumberOf(record.epoch))};
  }
  if (!history.strays.empty()) {
    const auto by_epoch = [](const auto& a, const auto& b) { return a.epoch < b.epoch; };
    map->forked_below = std::min_element(map->shards.begin(), map->shards.end(), by_epoch)->epoch;
  }
  HOTROW_ASSIGN_OR_RETURN(const bool swapped,
                          node_.Unlocked([&] { return node_.map_store.Swap(stored.get(), *map); }));
  if (!swapped) return absl::UnavailableError("the map has just been changed");
  if (!history.strays.empty()) node_.runtime.Log(history.at_stake);
  if (node_.joined) HOTROW_RETURN_IF_ERROR(keeper_.Refresh());
  return recovery;
}

}  // namespace hotrow::cluster
