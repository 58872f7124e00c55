#include "server/cluster/fork.h"

#include <algorithm>

#include "common/status.h"
#include "server/cluster/map_keeper.h"
#include "server/storage/notes_json.h"

namespace hotrow::cluster {
namespace {

// Whether `map` lacks the last change that `node` made to `other`. It may have removed the node
// since, so then only a later version shows that. A removed node that waits for a recovery has put
// its address into its own copy, without an incarnation.
bool LacksChange(const ClusterMap& map, const ClusterMap& other, std::string_view node) {
  const auto record = map.nodes.find(node);
  const bool has_node = record != map.nodes.end() && record->second.incarnation != Incarnation{};
  return other.LastChangeBy(node) > (has_node ? map.LastChangeBy(node) : map.version);
}

// Never true of two maps of which one has come from the other.
bool HaveDiverged(const ClusterMap& a, const ClusterMap& b) {
  const auto lacks_any = [](const ClusterMap& map, const ClusterMap& other) {
    return std::any_of(other.nodes.begin(), other.nodes.end(),
                       [&](const auto& node) { return LacksChange(map, other, node.first); });
  };
  return lacks_any(a, b) && lacks_any(b, a);
}

std::string QuoteAll(const NodeNames& names) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : ", ") + Quote(name);
  return text;
}

bool HoldsTable(const ClusterMap& map, const TableInfo& table) {
  return std::ranges::any_of(storage::WithStaged(*map.tables, *map.notes), [&](const auto* held) {
    const TableInfo& other = *held;
    return other.generation == table.generation && other.name == table.name &&
           other.spec.dim == table.spec.dim && other.spec.dtype == table.spec.dtype &&
           other.spec.optimizer == table.spec.optimizer && other.spec.seed == table.spec.seed;
  });
}

// A map that a recovery has made comes first, as it does everywhere. Then comes one that etcd's is
// no part of, since that is the one that etcd has lost.
bool Prevails(const ClusterMap& a, const ClusterMap& b, const MapPtr& stored) {
  if (IsRebuiltSince(b, a) || IsRebuiltSince(a, b)) return a.version > b.version;
  return stored != nullptr && HaveDiverged(a, *stored) && !HaveDiverged(b, *stored);
}

absl::StatusOr<MapPtr> PrevailingCopy(const MapCopies& copies, const MapPtr& stored) {
  MapPtr best;
  for (const auto& [name, copy] : copies) {
    const auto beats = [&copy = copy, &stored](const auto& other) {
      return HaveDiverged(*copy, *other.second) && Prevails(*other.second, *copy, stored);
    };
    if (std::any_of(copies.begin(), copies.end(), beats)) continue;
    if (best == nullptr || copy->version > best->version) best = copy;
  }
  if (best == nullptr) best = copies.begin()->second;
  NodeNames these;
  NodeNames those;
  for (const auto& [name, copy] : copies) {
    const bool is_rival = HaveDiverged(*best, *copy) && !Prevails(*best, *copy, stored);
    (is_rival ? those : these).insert(name);
  }
  if (those.empty()) return best;
  return Error(absl::StatusCode::kFailedPrecondition,
               "the cluster has two histories, one on {} and one on {}, and nothing shows which is "
               "the true one, so nothing was changed: stop the nodes of the one to give up, run "
               "`hotrow recover --accept-loss`, and start them on new directories",
               QuoteAll(these), QuoteAll(those));
}

}  // namespace

absl::StatusOr<History> ChooseHistory(const MapCopies& copies, const MapPtr& stored) {
  History history;
  HOTROW_ASSIGN_OR_RETURN(history.map, PrevailingCopy(copies, stored));
  const ClusterMap& kept = *history.map;
  NodeNames lost_tables;
  const auto give_up = [&](const ClusterMap& other) {
    for (const auto& [name, node] : other.nodes) {
      if (LacksChange(kept, other, name)) history.strays.insert(name);
    }
    for (const TableInfo& table : *other.tables) {
      if (!HoldsTable(kept, table)) lost_tables.insert(table.name);
    }
  };
  // This shows a stray that does not answer, or that had not saved its copy.
  if (stored != nullptr && HaveDiverged(kept, *stored)) give_up(*stored);
  for (const auto& [name, copy] : copies) {
    if (!HaveDiverged(kept, *copy)) continue;
    history.strays.insert(name);
    give_up(*copy);
    // A store cannot take back a table that it has dropped, or one whose number it has used.
    for (const TableInfo& table : *kept.tables) {
      if (table.generation >= copy->next_generation || HoldsTable(*copy, table)) continue;
      return Error(absl::StatusCode::kFailedPrecondition,
                   "node {} has gone on from an old map, and its tables cannot be reconciled with "
                   "table {}, so nothing was changed: stop it, run `hotrow recover --accept-loss`, "
                   "and start it on a new directory",
                   Quote(name), Quote(table.name));
    }
  }
  if (history.strays.empty()) return history;
  // A stray lacks rows of these, or has discarded them.
  if (!kept.notes->stages.empty()) {
    auto notes = std::make_shared<CatalogNotes>(*kept.notes);
    notes->stages.clear();
    auto map = std::make_shared<ClusterMap>(kept);
    map->notes = std::move(notes);
    history.map = std::move(map);
  }
  history.at_stake = fmt::format(
      "the cluster has two histories, since {} went on from an old map; what was written there "
      "since{} cannot be kept",
      QuoteAll(history.strays),
      lost_tables.empty() ? "" : fmt::format(", and the tables {},", QuoteAll(lost_tables)));
  return history;
}

}  // namespace hotrow::cluster
